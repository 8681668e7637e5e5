"""Load steps: the fixed resizes and padding that are applied to an image right after decoding."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pipelines.core import DataError, FieldSpec
from pipelines.core.arrays import Array, get_array_module, get_height_width
from pipelines.core.geometry import Method, Size
from pipelines.core.resizing import resize

# The class names, attributes and `str` of these steps are written into an export's signature.


class LoadStep(ABC):
    """An operation with no randomness that is applied to every image after decoding."""

    @abstractmethod
    def __call__(self, image: Array, spec: FieldSpec) -> Array:
        """Apply the step to a [height, width, channels] array, or to a tensor during export."""


class Resizing(LoadStep):
    """A load step that resizes an image to a size that depends only on the image's own size."""

    method: Method

    @abstractmethod
    def compute_size(self, sizes: Array) -> Array:
        """Return the size after the resize for each of [..., 2] heights and widths."""

    def __call__(self, image: Array, spec: FieldSpec) -> Array:
        """Resize one [height, width, channels] image to the size that `compute_size` gives."""
        # A field such as a super-resolution target stays `spec.scale` times the input's size.
        size = self.compute_size(get_height_width(image) // spec.scale) * spec.scale
        if isinstance(image, np.ndarray) and tuple(size.tolist()) == image.shape[:2]:
            return image
        return resize(image, size, spec.get_resize_method(self.method))


@dataclass(frozen=True)
class Resize(Resizing):
    """A load step that resizes every image to one height and width, whatever its aspect ratio."""

    size: Size
    method: Method = "antialias"

    def compute_size(self, sizes: Array) -> Array:
        """Return the fixed output height and width for each input size."""
        # The result is NumPy even for a tensor, so that a user's `fit` has a static shape.
        return np.full(tuple(sizes.shape), self.size, np.int32)

    def __str__(self) -> str:
        """Describe this step for `preview` and export.json."""
        return f"{self.method} resize to {self.size[0]}x{self.size[1]}"


@dataclass(frozen=True)
class ResizeKeepingAspect(Resizing):
    """A load step that resizes one side to `amount` pixels, or scales both sides by `amount`.

    If `amount` is a height and a width, "shorter" makes the image cover that size, and "longer"
    makes it fit within that size. An array that would exceed `max_pixels` raises a `DataError`.
    """

    side: Literal["shorter", "longer", "both"]
    amount: float | Size
    method: Method
    max_pixels: int

    def compute_size(self, sizes: Array) -> Array:
        """Return the output height and width for each input size, keeping its aspect ratio."""
        ops = get_array_module(sizes)
        if self.side == "both":
            scaled = ops.asarray(sizes, np.float64) * self.amount
            new_sizes = ops.asarray(scaled, sizes.dtype.name)
        else:
            target_height, target_width = np.broadcast_to(self.amount, 2).tolist()
            matching_height = sizes * target_height // sizes[..., :1]
            matching_width = sizes * target_width // sizes[..., 1:]
            if self.side == "shorter":
                new_sizes = ops.maximum(matching_height, matching_width)
            else:
                new_sizes = ops.minimum(matching_height, matching_width)
        return ops.maximum(new_sizes, np.int32(1))

    def __call__(self, image: Array, spec: FieldSpec) -> Array:
        """Resize one image. Raise a `DataError` if the result would have too many pixels."""
        is_array = isinstance(image, np.ndarray)
        if is_array and self.compute_size(get_height_width(image)).prod() > self.max_pixels:
            cause = (
                f"after resizing, the image would be over {self.max_pixels:,} pixels "
                "(dataset.max_pixels)."
            )
            raise DataError(cause, kind="over a limit")
        return super().__call__(image, spec)

    def __str__(self) -> str:
        """Describe this step for `preview` and export.json."""
        if isinstance(self.amount, tuple):
            height, width = self.amount
            verb = "cover" if self.side == "shorter" else "fit within"
            return f"{self.method} resize to {verb} {height}x{width}"
        if self.side == "both":
            return f"{self.method} resize of both sides by {self.amount}"
        return f"{self.method} resize of the {self.side} side to {self.amount}"


@dataclass(frozen=True)
class Pad(LoadStep):
    """A load step that pads the height and width to at least `side`, with the value `level`.

    Opposite edges get equal padding, so the result may be one pixel larger than `side`.
    """

    side: int
    level: int

    def __call__(self, image: Array, spec: FieldSpec) -> Array:
        """Pad one image evenly on all sides, until its height and width are at least `side`."""
        ops = get_array_module(image)
        margins = ops.maximum((self.side - get_height_width(image) + 1) // 2, np.int32(0))
        padding = [(margins[0], margins[0]), (margins[1], margins[1]), (0, 0)]
        return ops.pad(image, padding, "constant", constant_values=self.level)

    def __str__(self) -> str:
        """Describe this step for `preview` and export.json."""
        return f"pad to at least {self.side}"
