"""The fixed steps between decoding and the frame. Each takes an array or, to export, a tensor."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pipelines.core import DataError, FieldSpec
from pipelines.core.arrays import Array, numpy_for, sides_of
from pipelines.core.geometry import Method, Size
from pipelines.core.resizing import resize


class LoadStep(ABC):
    @abstractmethod
    def __call__(self, image: Array, spec: FieldSpec) -> Array: ...


class Resizing(LoadStep):
    method: Method

    @abstractmethod
    def size_for(self, sides: Array) -> Array:
        """From [..., 2] heights and widths."""

    def __call__(self, image: Array, spec: FieldSpec) -> Array:
        size = self.size_for(sides_of(image) // spec.scale) * spec.scale
        if isinstance(image, np.ndarray) and tuple(size.tolist()) == image.shape[:2]:
            return image
        return resize(image, size, spec.resizing(self.method))


@dataclass(frozen=True)
class Resize(Resizing):
    size: Size
    method: Method = "antialias"

    def size_for(self, sides: Array) -> Array:
        # Not a tensor of the sides' own, so that a user's `fit` knows the shape in a graph.
        return np.full(tuple(sides.shape), self.size, np.int32)

    def __str__(self) -> str:
        return f"{self.method} resize to {self.size[0]}x{self.size[1]}"


@dataclass(frozen=True)
class ResizeKeepingAspect(Resizing):
    """One side to `amount` pixels, or both by that factor.

    Against a height and a width, the shorter side is the one that falls further short of its own.
    """

    side: Literal["shorter", "longer", "both"]
    amount: float | Size
    method: Method
    max_pixels: int

    def size_for(self, sides: Array) -> Array:
        ops = numpy_for(sides)
        if self.side == "both":
            sides = ops.asarray(ops.asarray(sides, np.float64) * self.amount, sides.dtype.name)
        else:
            height, width = np.broadcast_to(self.amount, 2).tolist()
            by_each = sides * height // sides[..., :1], sides * width // sides[..., 1:]
            sides = (ops.maximum if self.side == "shorter" else ops.minimum)(*by_each)
        return ops.maximum(sides, np.int32(1))

    def __call__(self, image: Array, spec: FieldSpec) -> Array:
        is_array = isinstance(image, np.ndarray)
        if is_array and self.size_for(sides_of(image)).prod() > self.max_pixels:
            cause = f"resized, it is over {self.max_pixels:,} pixels (dataset.max_pixels)."
            raise DataError(cause, kind="over a limit")
        return super().__call__(image, spec)

    def __str__(self) -> str:
        if isinstance(self.amount, tuple):
            how = "cover" if self.side == "shorter" else "fit within"
            return "{} resize to {} {}x{}".format(self.method, how, *self.amount)
        what = "both sides by" if self.side == "both" else f"the {self.side} side to"
        return f"{self.method} resize of {what} {self.amount}"


@dataclass(frozen=True)
class Pad(LoadStep):
    """Equally at both ends, so an odd shortfall gives one pixel more."""

    side: int
    level: int

    def __call__(self, image: Array, spec: FieldSpec) -> Array:
        ops = numpy_for(image)
        ends = ops.maximum((self.side - sides_of(image) + 1) // 2, np.int32(0))
        borders = [(ends[0], ends[0]), (ends[1], ends[1]), (0, 0)]
        return ops.pad(image, borders, "constant", constant_values=self.level)

    def __str__(self) -> str:
        return f"pad to at least {self.side}"
