"""The fixed steps between decoding and the frame. Each takes an array or, to export, a tensor."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from pipelines.core.errors import DataError
from pipelines.core.fields import FieldSpec
from pipelines.core.schema import Size
from pipelines.transforms.resizing import Method, Pixels, method_for, resize


class LoadStep(ABC):
    @abstractmethod
    def __call__(self, image: Pixels, spec: FieldSpec) -> Pixels: ...


class Resizing(LoadStep):
    method: Method

    @abstractmethod
    def size_for(self, sides: Any) -> Any:
        """From [..., 2] heights and widths, as an array or a tensor."""

    def __call__(self, image: Pixels, spec: FieldSpec) -> Pixels:
        is_array = isinstance(image, np.ndarray)
        sides = np.array(image.shape[:2]) if is_array else tf.shape(image)[:2]
        size = self.size_for(sides // spec.scale) * spec.scale
        if is_array and (size == sides).all():
            return image
        return resize(image, size, method_for(spec, self.method))


@dataclass(frozen=True)
class Resize(Resizing):
    size: Size
    method: Method = "antialias"

    def size_for(self, sides: Any) -> Any:
        # Not a tensor of the sides' own, so that a user's `fit` knows the shape in a graph.
        return np.broadcast_to(np.array(self.size, np.int32), sides.shape)

    def __str__(self) -> str:
        return f"{self.method} resize to {self.size[0]}x{self.size[1]}"


@dataclass(frozen=True)
class ResizeKeepingAspect(Resizing):
    """One side to `amount` pixels, or both by that factor."""

    side: Literal["shorter", "longer", "both"]
    amount: float
    method: Method
    max_pixels: int

    def size_for(self, sides: Any) -> Any:
        # An eager op takes a hundred times as long as NumPy's.
        ops = np if isinstance(sides, np.ndarray) else tf.experimental.numpy
        if self.side == "both":
            sides = ops.asarray(ops.asarray(sides, np.float64) * self.amount, sides.dtype.name)
        else:
            side = (ops.min if self.side == "shorter" else ops.max)(sides, axis=-1, keepdims=True)
            sides = sides * int(self.amount) // side
        return ops.maximum(sides, np.int32(1))

    def __call__(self, image: Pixels, spec: FieldSpec) -> Pixels:
        is_array = isinstance(image, np.ndarray)
        if is_array and self.size_for(np.array(image.shape[:2])).prod() > self.max_pixels:
            cause = f"resized, it is over {self.max_pixels:,} pixels (dataset.max_pixels)."
            raise DataError(cause, kind="over a limit")
        return super().__call__(image, spec)

    def __str__(self) -> str:
        what = "both sides by" if self.side == "both" else f"the {self.side} side to"
        return f"{self.method} resize of {what} {self.amount}"


@dataclass(frozen=True)
class Pad(LoadStep):
    """Equally at both ends, so an odd shortfall gives one pixel more."""

    side: int
    level: int

    def __call__(self, image: Pixels, spec: FieldSpec) -> Pixels:
        ops, sides = (np, image.shape) if isinstance(image, np.ndarray) else (tf, tf.shape(image))
        ends: list[Any] = [ops.maximum(0, (self.side - sides[axis] + 1) // 2) for axis in (0, 1)]
        return ops.pad(image, [(end, end) for end in (*ends, 0)], constant_values=self.level)

    def __str__(self) -> str:
        return f"pad to at least {self.side}"
