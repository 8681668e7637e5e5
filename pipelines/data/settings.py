"""The settings that all datasets have in common."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from pipelines.core import Fraction, Size
from pipelines.core.fields import NormalizationName
from pipelines.core.raster import Raster
from pipelines.io.images import MAX_PIXELS, MAX_RECORD_BYTES

Level = Annotated[int, Field(ge=0, le=255)]  # an 8-bit pixel value
Side = PositiveInt | tuple[PositiveInt, PositiveInt]  # the side of a square, or height and width


@dataclass(frozen=True, kw_only=True)
class DatasetSettings:
    """The settings that all datasets have. conf/dataset/_common.yaml explains each of them."""

    root: Path | None = None
    size: Side | None = None
    channels: Literal[1, 3] = 3
    normalization: NormalizationName = "signed"
    limit: PositiveInt | None = None
    val_fraction: Fraction | None = None
    folds: Annotated[int, Field(ge=2)] | None = None
    fold: NonNegativeInt = 0
    group_column: str | None = None
    on_overlap: Literal["error", "drop"] = "error"
    similar_classes: Literal["merge", "keep"] | None = None
    leave_out: str | tuple[str, ...] | None = None
    num_classes: PositiveInt | None = None
    resize_filter: Literal["bilinear", "bicubic"] = "bilinear"
    compat: Literal["tf1"] | None = None
    exif: bool = True
    background: tuple[Level, Level, Level] = (255, 255, 255)
    bands: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    colour_bands: tuple[PositiveInt, PositiveInt, PositiveInt] | None = None
    window: tuple[float, float] | None = None
    nodata: float | Literal["none"] | None = None
    white_level: PositiveInt | None = None
    max_pixels: PositiveInt = MAX_PIXELS
    max_record_bytes: PositiveInt = MAX_RECORD_BYTES
    raster: Raster | None = None  # Not a user setting: it is detected, or comes from a run.


def to_size(size: int | Size) -> Size:
    """Return a size as a height and a width. A single number is the side of a square."""
    return (size, size) if isinstance(size, int) else size
