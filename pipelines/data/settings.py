"""The settings that every dataset takes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from pipelines.core import Fraction, Size
from pipelines.core.fields import NormalizationName
from pipelines.core.raster import Raster
from pipelines.io.images import MAX_PIXELS, MAX_RECORD_BYTES

Level = Annotated[int, Field(ge=0, le=255)]
Side = PositiveInt | tuple[PositiveInt, PositiveInt]


@dataclass(frozen=True, kw_only=True)
class DatasetSettings:
    """The settings of every dataset, which conf/dataset/_common.yaml explains."""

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
    raster: Raster | None = None  # This is found in the data or comes from a run. Nobody sets it.


def as_size(side: int | Size) -> Size:
    """Return a height and a width, from one side or from both."""
    return (side, side) if isinstance(side, int) else side
