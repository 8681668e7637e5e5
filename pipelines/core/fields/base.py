"""What a field is, and what every field can do."""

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
    INPUT = "input"  # an image that every transform reaches
    TARGET = "target"  # an image spared noise and erasing
    MASK = "mask"  # an image that only geometry reaches
    POINTS = "points"  # [count, 2], x then y, where 0 and 1 are the image's edges
    BOXES = "boxes"  # [count, 4], as two such points: the top left and the bottom right
    BOX_LABELS = "box_labels"  # [count], each box's class or -1
    LABEL = "label"  # a class, as an integer
    ONE_HOT = "one_hot"  # a class, as a float vector
    VALUE = "value"  # numbers that no transform touches
    TEXT = "text"


IMAGE_KINDS = (Kind.INPUT, Kind.TARGET, Kind.MASK)


@dataclass(frozen=True)
class FieldSpec:
    """What is left as None follows the dataset's settings."""

    kind: Kind
    _: KW_ONLY
    # An int32 image holds ids: one channel, never blended, recoloured or normalized.
    dtype: Literal["float32", "int32"] = "float32"
    channels: int | None = None
    scale: int = 1  # its size, in multiples of the frame's
    # None resizes as the dataset does, and warps a mask by nearest.
    interpolation: Literal["bilinear", "nearest"] | None = None
    fill: int = 0  # what padding and warps bring in
    normalization: NormalizationName | None = None
    classes: tuple[str, ...] = ()  # the names of its ids, or of a vector's entries
    # What a network learns values less, where float32 could not hold them whole.
    offset: tuple[float, ...] = ()
    # The import path of a `Field` subclass, for numbers that move with the image in their own way.
    field_class: str | None = None
    raster: Raster | None = None  # which the data sets, for images that are no 8-bit pictures

    @property
    def pixel_type(self) -> type:
        """Of an image, until it is normalized."""
        return np.float32 if self.raster else np.uint8

    @property
    def padding(self) -> float:
        return np.nan if self.raster else self.fill

    @property
    def holds_ids(self) -> bool:
        return self.dtype == "int32"

    @property
    def warps_by_nearest(self) -> bool:
        default = "nearest" if self.kind is Kind.MASK else "bilinear"
        return (self.interpolation or default) == "nearest"

    def resizing(self, usual: Method) -> Method:
        return "nearest" if self.interpolation == "nearest" else usual

    def with_defaults(
        self, channels: int, normalization: NormalizationName, raster: Raster | None = None
    ) -> "FieldSpec":
        if self.kind not in IMAGE_KINDS:
            are_classes = self.kind in (Kind.LABEL, Kind.BOX_LABELS)
            return replace(self, dtype="int32") if are_classes else self
        if self.holds_ids:
            return replace(self, channels=1, interpolation="nearest", normalization=None)
        own = self.normalization or normalization
        if raster and self.kind is not Kind.MASK:
            return replace(self, channels=len(raster.bands), normalization=own, raster=raster)
        return replace(self, channels=self.channels or channels, normalization=own)


Resample = Callable[[Array, Array, FieldSpec], Array]  # of a batch of images, under its matrices


@dataclass(frozen=True)
class Field:
    """Numbers that geometry leaves alone. Sizes are at the frame's scale."""

    name: str
    spec: FieldSpec
    fixed_shape: tuple[int, ...] = ()

    @property
    def stored_type(self) -> type:
        return np.float32

    @property
    def row_padding(self) -> float | None:
        """The value of the unused rows at the end, if examples differ in their count of rows."""
        return None

    @property
    def may_mix(self) -> bool:
        return False

    @property
    def may_mirror(self) -> bool:
        return True

    def shape(self, size: Sequence[Array]) -> tuple[Array, ...]:
        """Of one example's value, as it is stored. The sides may be arrays, one an example."""
        return self.fixed_shape

    def checked(self, value: Array) -> Array:
        """What a dataset's `load` gave, as it is stored."""
        if value.shape not in (self.fixed_shape, (np.prod(self.fixed_shape),)):
            raise not_as_declared(f"{self.name} is {value.shape}, not {self.fixed_shape}.")
        return value.reshape(self.fixed_shape)

    def batched(self, values: Sequence[np.ndarray], view: View) -> np.ndarray:
        return np.array(values, self.stored_type)

    def warped(self, values: Array, matrices: Array, size: Size, resample: Resample) -> Array:
        """A batch of tensors, under [count, 2, 3] matrices of x and y in the frame's pixels."""
        return values

    def mirrored(self, values: Array, flipped: Array, widths: Array | None) -> Array:
        """The examples that are `flipped`. `widths` are the real ones, where a batch is padded."""
        return values

    def draw_on(self, picture: PIL.Image.Image, value: np.ndarray, colour: str = "") -> None:
        """For a field that has no picture of its own."""


def not_as_declared(cause: str) -> DataError:
    return DataError(cause, kind="not as declared")
