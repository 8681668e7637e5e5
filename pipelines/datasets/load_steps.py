"""The fixed steps between decoding and the frame. Each takes an array or, to export, a tensor."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from pipelines.core.errors import DataError
from pipelines.core.fields import FieldSpec
from pipelines.core.schema import Size, scaled
from pipelines.transforms.resizing import Method, Pixels, method_for, resize


class LoadStep(ABC):
    @abstractmethod
    def __call__(self, image: Pixels, spec: FieldSpec) -> Pixels: ...


@dataclass(frozen=True)
class Resize(LoadStep):
    size: Size
    method: Method = "bilinear"

    def __call__(self, image: Pixels, spec: FieldSpec) -> Pixels:
        size = scaled(self.size, spec.scale)
        if isinstance(image, np.ndarray) and image.shape[:2] == size:
            return image
        return resize(image, size, method_for(spec, self.method))

    def __str__(self) -> str:
        return f"{self.method} resize to {self.size[0]}x{self.size[1]}"


@dataclass(frozen=True)
class ResizeKeepingAspect(LoadStep):
    """One side to `amount` pixels, or both by that factor."""

    side: Literal["shorter", "longer", "both"]
    amount: float
    method: Method
    max_pixels: int

    def __call__(self, image: Pixels, spec: FieldSpec) -> Pixels:
        # An eager op takes a hundred times as long as NumPy's.
        ops = np if isinstance(image, np.ndarray) else tf.experimental.numpy
        sides = (np.array(image.shape[:2]) if ops is np else tf.shape(image)[:2]) // spec.scale
        if self.side == "both":
            sides = ops.asarray(ops.asarray(sides, np.float64) * self.amount, sides.dtype.name)
        else:
            side = ops.min(sides) if self.side == "shorter" else ops.max(sides)
            sides = sides * int(self.amount) // side
        if ops is np and sides.prod() > self.max_pixels:
            cause = f"resized, it is over {self.max_pixels:,} pixels (dataset.max_pixels)."
            raise DataError(cause, kind="over a limit")
        sides = ops.maximum(sides, np.int32(1)) * spec.scale
        return resize(image, sides, method_for(spec, self.method))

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
