"""What a dataset is, and the options that all of them take."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from pipelines.core.errors import UserError
from pipelines.core.fields import IMAGE_KINDS, FieldSpec, Kind, NormalizationName
from pipelines.core.schema import Schema, Size
from pipelines.core.settings import Fraction
from pipelines.datasets.load_steps import LoadStep, Resizing
from pipelines.datasets.source import Source
from pipelines.formats.folders import EXTENSIONS
from pipelines.formats.images import MAX_PIXELS, MAX_RECORD_BYTES, Decoder, File
from pipelines.system import roots
from pipelines.system.arrays import on_host
from pipelines.transforms.base import Transform
from pipelines.transforms.framing import Crop, Frame
from pipelines.transforms.resizing import Method, Pixels

Level = Annotated[int, Field(ge=0, le=255)]
Fields = Mapping[str, Kind | FieldSpec]
Side = PositiveInt | tuple[PositiveInt, PositiveInt]


@dataclass(frozen=True, kw_only=True)
class Dataset(ABC):
    """conf/dataset/_common.yaml explains the options."""

    # Its customary test files are `val`, unless val_fraction holds out a part of train.
    validates_on_test: ClassVar[bool] = False
    # With init_from, the earlier run's classes keep their slots and new ones follow.
    grows_classes: ClassVar[bool] = False

    root: Path | None = None
    channels: Literal[1, 3] = 3
    normalization: NormalizationName = "signed"
    limit: PositiveInt | None = None
    val_fraction: Fraction | None = None
    folds: Annotated[int, Field(ge=2)] | None = None
    fold: NonNegativeInt = 0
    group_column: str | None = None
    num_classes: PositiveInt | None = None
    compat: Literal["tf1"] | None = None
    antialias: bool = False
    reading_rules: Literal[1, 2] = 1
    exif: bool = True
    background: tuple[Level, Level, Level] = (255, 255, 255)
    white_level: PositiveInt | None = None
    max_pixels: PositiveInt = MAX_PIXELS
    max_record_bytes: PositiveInt = MAX_RECORD_BYTES

    @property
    def fields(self) -> Fields:
        """Each field's spec. A Kind alone stands for its default spec."""
        raise UserError(f"{type(self).__name__} must declare its `fields`.")

    @abstractmethod
    def read(self, root: Path) -> dict[str, Source]:
        """`train`, and `val` and `test` where the data has them."""

    def locate(self) -> Path | None:
        """The user's data, or None for the built-in sample."""
        return self.root

    def local_folder(self, place: str | Path) -> Path:
        """A user's own `read` may open files in any way, so it gets an archive unpacked."""
        return roots.local_folder(
            place, () if self._is_overridden("read", "read_lists") else EXTENSIONS
        )

    def _is_overridden(self, *methods: str) -> bool:
        """Whether a user's subclass has its own."""
        theirs = [
            each for each in type(self).__mro__ if not each.__module__.startswith("pipelines.")
        ]
        return any(method in vars(each) for each in theirs for method in methods)

    def preprocessing(self) -> Sequence[LoadStep]:
        """The load steps, which loading, preview, predict and export all follow."""
        return ()

    def fit(self, image: Pixels) -> Pixels:
        """The load steps on the first image field: an array or, to export, a tensor."""
        return self._stepped(image, self.first_image)

    def decode_and_fit(self, image: File | np.ndarray, field: str = "") -> np.ndarray:
        """For a `load`: a file, its bytes or its pixels, through the load steps."""
        spec = self.specs[field] if field else self.first_image
        pixels = self.decode(image, spec)
        if not self.has_own_fit:
            return np.asarray(self._stepped(pixels, spec))
        with on_host():
            return np.asarray(self.fit(pixels))

    def decode(self, image: File | np.ndarray, spec: FieldSpec) -> np.ndarray:
        decoder = self.decoder
        if spec.channels != decoder.channels:
            decoder = replace(decoder, channels=spec.channels or 1)
        if isinstance(image, np.ndarray):
            return image
        return decoder.decode(image)

    def frame(self, first_size: Callable[[], Size]) -> Frame | None:
        """None pads each batch to its largest image."""
        return Frame(size=first_size(), anchor="whole")

    def training_crop(self) -> Crop | None:
        """Used where the preset has no crop."""
        return None

    def training_frame(self, frame: Frame) -> Frame:
        return frame

    def evaluation_frame(self, frame: Frame) -> Frame | None:
        """None takes whole images."""
        return frame

    def own_transforms(self) -> dict[str, Transform]:
        """Part of the data, so every preset has them in training."""
        return {}

    def for_evaluation(self, source: Source) -> Source:
        """A place to do once, and always alike, what `own_transforms` draws afresh."""
        return source

    def assets(self, root: Path) -> list[Path]:
        """Files that a run keeps a copy of, to be usable without the data."""
        return []

    def declared_classes(self, root: Path) -> list[str] | None:
        """The classes in their order, if the data states them."""
        return None

    def update_schema(self, schema: Schema) -> Schema:
        """A place to declare what the data cannot bear."""
        return schema

    @cached_property
    def specs(self) -> dict[str, FieldSpec]:
        given = {k: FieldSpec(v) if isinstance(v, Kind) else v for k, v in self.fields.items()}
        return {k: v.with_defaults(self.channels, self.normalization) for k, v in given.items()}

    @cached_property
    def first_image(self) -> FieldSpec:
        return next(spec for spec in self.specs.values() if spec.kind in IMAGE_KINDS)

    @cached_property
    def late_resize(self) -> Resizing | None:
        """A load step that is left to the frame, which then resamples only its window, once."""
        return None

    @property
    def has_own_fit(self) -> bool:
        return type(self).fit is not Dataset.fit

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
        if self.compat == "tf1":
            return "bilinear_tf1"
        return "antialias" if self.antialias else "bilinear"

    def _stepped(self, image: Pixels, spec: FieldSpec) -> Pixels:
        for step in self.preprocessing():
            image = step(image, spec)
        return image


def as_size(side: int | Size) -> Size:
    return (side, side) if isinstance(side, int) else side
