"""What one field of a batch is. Every stage asks a field's spec how to treat it."""

from dataclasses import KW_ONLY, dataclass, replace
from enum import StrEnum
from typing import Literal

NormalizationName = Literal["signed", "unit", "vgg", "imagenet", "standardize", "raw"]


class Kind(StrEnum):
    INPUT = "input"  # an image that every transform reaches
    TARGET = "target"  # an image spared noise and erasing
    MASK = "mask"  # an image that only geometry reaches
    POINTS = "points"  # [count, 2], x then y, where 0 and 1 are the image's edges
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

    @property
    def holds_ids(self) -> bool:
        return self.dtype == "int32"

    @property
    def warps_by_nearest(self) -> bool:
        default = "nearest" if self.kind is Kind.MASK else "bilinear"
        return (self.interpolation or default) == "nearest"

    def with_defaults(self, channels: int, normalization: NormalizationName) -> "FieldSpec":
        if self.kind not in IMAGE_KINDS:
            return replace(self, dtype="int32") if self.kind is Kind.LABEL else self
        if self.holds_ids:
            return replace(self, channels=1, interpolation="nearest", normalization=None)
        own = self.normalization or normalization
        return replace(self, channels=self.channels or channels, normalization=own)


PLAIN_IMAGE = FieldSpec(Kind.INPUT)
