"""`FieldSpec`, which declares a field, and `Field`, the base class that handles its values."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from enum import StrEnum
from typing import Literal

import numpy as np
import PIL.Image

from pipelines.core.arrays import Array
from pipelines.core.errors import DataError
from pipelines.core.geometry import Method, Size, View
from pipelines.core.raster import Raster

NormalizationName = Literal["signed", "unit", "vgg", "imagenet", "standardize", "raw"]


class Kind(StrEnum):
    """What a field holds, which decides the transforms that apply to it."""

    INPUT = "input"  # an image to which every transform applies
    TARGET = "target"  # an image that gets no noise and no erasing
    MASK = "mask"  # an image that gets geometric transforms only
    INSTANCES = "instances"  # an image in which 0 is the background, and N is the Nth box's object
    POINTS = "points"  # [count, 2], as x y in normalized coordinates (0 to 1)
    BOXES = "boxes"  # [count, 4], as x0 y0 x1 y1 in normalized coordinates (0 to 1)
    BOX_LABELS = "box_labels"  # [count], each box's class index, or -1 for no box
    LABEL = "label"  # a class index
    ONE_HOT = "one_hot"  # a class, as a one-hot float vector
    VALUE = "value"  # numbers that no transform changes
    TEXT = "text"


IMAGE_KINDS = (Kind.INPUT, Kind.TARGET, Kind.MASK, Kind.INSTANCES)


@dataclass(frozen=True)
class FieldSpec:
    """The declaration of one field. An attribute that is None follows the dataset's settings."""

    kind: Kind
    _: KW_ONLY
    # An int32 image holds class ids. It has one channel, and is never interpolated, recoloured or
    # normalized.
    dtype: Literal["float32", "int32"] = "float32"
    channels: int | None = None
    scale: int = 1  # the image's size, as a multiple of the frame (the model's input size)
    # With None, the image is resized by the dataset's method, and a mask is warped by nearest.
    interpolation: Literal["bilinear", "nearest"] | None = None
    fill: int = 0  # the value of pixels that padding or a warp adds
    normalization: NormalizationName | None = None
    classes: tuple[str, ...] = ()  # the names of a mask's ids, or of a vector's entries
    # Subtracted from regression targets that are too large for float32, such as timestamps.
    offset: tuple[float, ...] = ()
    # The import path of a `Field` subclass, for numbers that move with the image in their own way.
    field_class: str | None = None
    raster: Raster | None = None  # set from the data, for images that are not 8-bit grey or RGB

    @property
    def pixel_type(self) -> type:
        """The dtype of an image's pixels before normalization."""
        if self.kind is Kind.INSTANCES:
            return np.int32
        return np.float32 if self.raster else np.uint8

    @property
    def padding(self) -> float:
        """The value with which an image is padded: `fill`, or NaN (missing) for a raster."""
        return np.nan if self.raster else self.fill

    @property
    def holds_ids(self) -> bool:
        """Whether the values are integer class ids."""
        return self.dtype == "int32"

    @property
    def warps_by_nearest(self) -> bool:
        """Whether warps take the nearest pixel, as they do for a mask by default."""
        if self.interpolation:
            return self.interpolation == "nearest"
        return self.kind is Kind.MASK

    def get_resize_method(self, default: Method) -> Method:
        """Return this field's resize method: "nearest" if it declares that, or else `default`."""
        return "nearest" if self.interpolation == "nearest" else default

    def with_defaults(
        self, channels: int, normalization: NormalizationName, raster: Raster | None = None
    ) -> "FieldSpec":
        """Return this spec, completed from its kind and from the dataset's settings."""
        if self.kind in (Kind.LABEL, Kind.BOX_LABELS):
            return replace(self, dtype="int32")
        if self.kind not in IMAGE_KINDS:
            return self
        if self.holds_ids or self.kind is Kind.INSTANCES:
            return replace(
                self, dtype="int32", channels=1, interpolation="nearest", normalization=None
            )

        spec = replace(self, normalization=self.normalization or normalization)
        if raster and self.kind is not Kind.MASK:
            return replace(spec, channels=len(raster.bands), raster=raster)
        return replace(spec, channels=self.channels or channels)


# A function that warps a batch of images, given the images, their matrices and their spec.
Resampler = Callable[[Array, Array, FieldSpec], Array]


@dataclass(frozen=True)
class Field:
    """The handler of one field's values. This base class is for numbers that geometry leaves alone.

    A subclass overrides `collate`, `warp` and `flip`, so that its values move with the image.
    Sizes are at the frame's scale, before they are multiplied by `spec.scale`.
    """

    name: str
    spec: FieldSpec
    fixed_shape: tuple[int, ...] = ()  # the shape of one example's value, unless it is an image

    @property
    def stored_type(self) -> type:
        """The dtype of the values in the cache, and in a batch before it is augmented."""
        return np.float32

    @property
    def row_padding(self) -> float | None:
        """The value of the unused rows at the end, or None if every example uses all its rows."""
        return None

    @property
    def can_mix(self) -> bool:
        """Whether MixUp or CutMix can be used on examples that have this field."""
        return False

    @property
    def can_flip(self) -> bool:
        """Whether examples that have this field can be flipped horizontally."""
        return True

    def get_shape(self, size: Sequence[Array]) -> tuple[Array, ...]:
        """Return the stored shape of one example's value, given the example's height and width.

        The height and width may be arrays, with one entry for each example.
        """
        return self.fixed_shape

    def validate(self, value: Array) -> Array:
        """Return a value from a dataset's `load` in the form in which it is stored.

        Raise a `DataError` if the value does not match the field's declaration.
        """
        flat_shape = (np.prod(self.fixed_shape),)
        if value.shape not in (self.fixed_shape, flat_shape):
            raise make_mismatch_error(
                f"{self.name} has the shape {value.shape}, not {self.fixed_shape}."
            )
        return value.reshape(self.fixed_shape)

    def collate(self, values: Sequence[np.ndarray], view: View) -> np.ndarray:
        """Stack the examples' values into one array, fitted into the frame as `view` says."""
        return np.array(values, self.stored_type)

    def warp(self, values: Array, matrices: Array, size: Size, resample: Resampler) -> Array:
        """Apply an affine matrix to each example in a batch of tensors.

        `matrices` is [batch, 2, 3], and acts on x and y in the pixels of a frame of this `size`.
        """
        return values

    def flip(self, values: Array, is_flipped: Array, widths: Array | None) -> Array:
        """Horizontally flip the examples of a batch for which `is_flipped`, a [batch] mask, is set.

        In a padded batch, `widths` is each image's width without the padding.
        """
        return values

    def draw_on(self, picture: PIL.Image.Image, value: np.ndarray, colour: str = "") -> None:
        """Draw one example's value on a picture of its image. By default, draw nothing."""


def make_mismatch_error(cause: str) -> DataError:
    """Return the error for an example that does not match the declaration of its fields."""
    return DataError(cause, kind="not as declared")
