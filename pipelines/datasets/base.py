"""What a dataset is, and the options that all of them take."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field, PositiveInt

from pipelines.datasets.source import Source
from pipelines.formats.images import MAX_PIXELS, MAX_RECORD_BYTES, Decoder
from pipelines.schema import Kind, NormalizationName, Schema, Size
from pipelines.settings import Fraction
from pipelines.transforms.framing import Crop, Frame
from pipelines.transforms.resizing import Method, Pixels

Level = Annotated[int, Field(ge=0, le=255)]
Side = PositiveInt | tuple[PositiveInt, PositiveInt]


@dataclass(frozen=True, kw_only=True)
class Dataset(ABC):
    """conf/dataset/_common.yaml explains the options."""

    fields: ClassVar[dict[str, Kind]]
    # Its customary test files are `val`, unless val_fraction holds out a part of train.
    validates_on_test: ClassVar[bool] = False
    # With init_from, the earlier run's classes keep their slots and new ones follow.
    grows_classes: ClassVar[bool] = False

    root: Path | None = None
    channels: Literal[1, 3] = 3
    normalization: NormalizationName = "signed"
    limit: PositiveInt | None = None
    val_fraction: Fraction | None = None
    num_classes: PositiveInt | None = None
    compat: Literal["tf1"] | None = None
    exif: bool = True
    background: tuple[Level, Level, Level] = (255, 255, 255)
    white_level: PositiveInt | None = None
    max_pixels: PositiveInt = MAX_PIXELS
    max_record_bytes: PositiveInt = MAX_RECORD_BYTES

    @abstractmethod
    def read(self, root: Path) -> dict[str, Source]:
        """`train`, and `val` and `test` where the data has them."""

    def locate(self) -> Path | None:
        """The user's data, or None for the built-in sample."""
        return self.root

    def fit(self, image: Pixels) -> Pixels:
        """The fixed load steps on one uint8 image.

        Your `load` calls it with an array. Predict and export call it with a tensor.
        """
        return image

    def load_steps(self) -> str:
        """For people: what happens to an image before it is framed."""
        return "decode"

    def frame(self, first_size: Callable[[], Size]) -> Frame | None:
        """None pads each batch to its largest image."""
        return Frame(size=first_size(), anchor="whole")

    def training_crop(self) -> Crop | None:
        """Used where the preset has no crop."""
        return None

    def training_frame(self, frame: Frame) -> Frame:
        return frame

    def keepsakes(self, root: Path) -> list[Path]:
        """Files that a run keeps a copy of, to be usable without the data."""
        return []

    def declared_classes(self, root: Path) -> list[str] | None:
        """The classes in their order, if the data states them."""
        return None

    def described(self, schema: Schema) -> Schema:
        """A place to declare what the data cannot bear."""
        return schema

    @cached_property
    def decoder(self) -> Decoder:
        return Decoder(
            channels=self.channels,
            exif=self.exif,
            background=self.background,
            white_level=self.white_level,
            max_pixels=self.max_pixels,
            max_bytes=self.max_record_bytes,
            tf1=self.compat == "tf1",
        )

    @property
    def bilinear(self) -> Method:
        return "bilinear_tf1" if self.compat == "tf1" else "bilinear"


def as_size(side: int | Size) -> Size:
    return (side, side) if isinstance(side, int) else side
