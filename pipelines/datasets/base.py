"""What a dataset is, and the options that all of them take."""

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from pipelines.core import Crop, Example, Fraction, Schema, UserError
from pipelines.core.arrays import Array
from pipelines.core.fields import FieldSpec, Kind, NormalizationName
from pipelines.core.fields.base import IMAGE_KINDS
from pipelines.core.geometry import Frame, Method, Size
from pipelines.core.names import some
from pipelines.core.raster import USUAL_COLOURS, Form, Raster
from pipelines.core.runtime import on_host
from pipelines.datasets.examples import Examples
from pipelines.datasets.load_steps import LoadStep, Resizing
from pipelines.datasets.source import Source, as_source
from pipelines.io import roots
from pipelines.io.decoding import Decoder, File
from pipelines.io.folders import EXTENSIONS
from pipelines.io.images import MAX_PIXELS, MAX_RECORD_BYTES
from pipelines.io.stored import Stored

if TYPE_CHECKING:
    from pipelines.transforms import Transform

Level = Annotated[int, Field(ge=0, le=255)]
Fields = Mapping[str, Kind | FieldSpec]
Side = PositiveInt | tuple[PositiveInt, PositiveInt]
latest = threading.local()  # `sides`, of the first image field before its load steps


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """conf/dataset/_common.yaml explains the options."""

    # Its customary test files are `val`, unless val_fraction holds out a part of train.
    validates_on_test: ClassVar[bool] = False
    # With init_from, the earlier run's classes keep their slots and new ones follow.
    grows_classes: ClassVar[bool] = False
    # Whether its frame takes the whole image, or is cut from the centre.
    anchor: ClassVar[Literal["whole", "centre"]] = "whole"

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
    num_classes: PositiveInt | None = None
    resize_filter: Literal["bilinear", "bicubic"] = "bilinear"
    compat: Literal["tf1"] | None = None
    exif: bool = True
    background: tuple[Level, Level, Level] = (255, 255, 255)
    bands: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    colour_bands: tuple[PositiveInt, PositiveInt, PositiveInt] | None = None
    window: tuple[float, float] | None = None
    white_level: PositiveInt | None = None
    max_pixels: PositiveInt = MAX_PIXELS
    max_record_bytes: PositiveInt = MAX_RECORD_BYTES
    raster: Raster | None = None  # no setting: it is found in the data, or comes from a run

    @property
    def fields(self) -> Fields:
        """Each field's spec. A Kind alone stands for its default spec."""
        raise UserError(f"{type(self).__name__} must declare its `fields`.")

    def read(self, root: Path) -> dict[str, Source]:
        """`train`, and `val` and `test` where the data has them."""
        table = self.list_examples(root)
        parts = {split: table.take(table.rows_of(split)) for split in dict.fromkeys(table.splits)}
        return {split: as_source(part, self.load_example) for split, part in parts.items()}

    def list_examples(self, root: Path) -> Examples:
        """A built-in dataset has this and `load_example` in place of `read`."""
        raise UserError(f"{type(self).__name__} must have a `read` method.")

    def load_example(self, examples: Examples, row: int) -> Example:
        return {"image": self.decode_and_fit(self.encoded_image(examples, row))}

    def encoded_image(self, examples: Examples, row: int) -> File:
        """An example's first image, apart from any label that shares its record."""
        return examples.file(row)

    def locate(self) -> Path | None:
        """The user's data, or None for the built-in sample."""
        return self.root

    def local_folder(self, place: str | Path) -> Path:
        """A user's own `read` may open files in any way, so it gets an archive unpacked."""
        return roots.local_folder(place, () if self.redefines("read") else EXTENSIONS)

    def redefines(self, *names: str) -> bool:
        """Whether a user's subclass has its own method or setting of any of these names."""
        theirs = map(vars, users_classes(type(self)))
        return any(n in own or n in own.get("__annotations__", ()) for own in theirs for n in names)

    def preprocessing(self) -> Sequence[LoadStep]:
        """The load steps, which loading, preview, predict and export all follow."""
        return ()

    def fit(self, image: Array) -> Array:
        """The load steps on the first image field: an array or, to export, a tensor."""
        return self._stepped(image, self.first_image)

    def decode_and_fit(self, image: File | Stored | np.ndarray, field: str = "") -> np.ndarray:
        """For a `load`: a file, its bytes or its pixels, through the load steps."""
        spec = self.specs[field] if field else self.first_image
        pixels = self.decode(image, spec)
        if spec is self.first_image:
            latest.sides = pixels.shape[:2]
        if not self.has_own_fit:
            return np.asarray(self._stepped(pixels, spec))
        with on_host() if "tensorflow" in sys.modules else nullcontext():
            return np.asarray(self.fit(pixels))

    def decode(self, image: File | Stored | np.ndarray, spec: FieldSpec) -> np.ndarray:
        return image if isinstance(image, np.ndarray) else self.decoder_for(spec).decode(image)

    def decoder_for(self, spec: FieldSpec) -> Decoder:
        if spec.kind is Kind.MASK:  # which is a picture, whatever the images are
            picture = replace(self.decoder, raster=None, takes_pictures=True)
            return replace(
                picture, channels=spec.channels or 1, white_level=self.white_level or 65535
            )
        is_usual = spec.raster or spec.channels == self.channels
        return self.decoder if is_usual else replace(self.decoder, channels=spec.channels or 1)

    def frame(self, first_size: Callable[[], Size]) -> Frame | None:
        """None pads each batch to its largest image."""
        return Frame(size=self.asked_size or first_size(), anchor=self.anchor, method=self.resizing)

    def fitted_to(self, table: Examples) -> Self:
        """With the settings that are left to the data."""
        return self

    def for_evaluation(self) -> "Dataset":
        """One that loads an image exactly as `predict` does."""
        return self

    def for_scenes(self, use: Literal["patches", "scoring"]) -> Self:
        """One that loads a scene's tiles with the margin that this use needs."""
        return self

    def with_ids_of(self, table: Examples, field: str, trained: tuple[str, ...]) -> Examples:
        """A mask's ids must mean what they did in training."""
        own = table.classes.get(field, self.specs[field].classes)
        if own != trained[: len(own)]:
            raise UserError(f"This {field} has the classes {some(own)}; the run, {some(trained)}.")
        return table

    def training_crop(self) -> Crop | None:
        """Used where the preset has no crop."""
        return None

    def training_frame(self, frame: Frame) -> Frame:
        return frame

    def evaluation_frame(self, frame: Frame) -> Frame | None:
        """None takes whole images."""
        return frame

    def own_transforms(self) -> dict[str, "Transform"]:
        """Part of the data: drawn afresh in training, and by each example's name elsewhere."""
        return {}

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
        return {
            k: v.with_defaults(self.channels, self.normalization, self.raster)
            for k, v in given.items()
        }

    @cached_property
    def first_image(self) -> FieldSpec:
        return next(spec for spec in self.specs.values() if spec.kind in IMAGE_KINDS)

    @cached_property
    def asked_size(self) -> Size | None:
        """A user's class may mean something else by a `size` of its own."""
        is_theirs = self.redefines("size") and self.anchor == "whole"
        return as_size(self.size) if self.size and not is_theirs else None

    @cached_property
    def late_resize(self) -> Resizing | None:
        """A load step that is left to the frame, which then resamples only its window, once."""
        return None

    @property
    def has_own_fit(self) -> bool:
        return type(self).fit is not Dataset.fit

    @cached_property
    def decoder(self) -> Decoder:
        if (is_chosen := self.band_settings != (None, None)) and (self.white_level or self.compat):
            raise UserError("dataset.white_level and compat exclude dataset.bands and window.")
        return Decoder(
            *(self.channels, self.exif, self.background, self.max_pixels, self.max_record_bytes),
            tf1=self.compat == "tf1",
            white_level=self.white_level or (65535 if self.compat else None),
            raster=self.raster,
            takes_pictures=not is_chosen,
        )

    @property
    def band_settings(self) -> tuple[tuple[int, ...] | None, tuple[float, float] | None]:
        """A user's class may mean something else by `bands` or a `window` of its own."""
        bands, window = (
            None if self.redefines(k) else getattr(self, k) for k in ("bands", "window")
        )
        return bands, window

    def raster_for(self, form: Form, nodata: float | None = None) -> Raster:
        """What its settings make of such files."""
        (bands, window), every = self.band_settings, range(1, form.bands + 1)
        if not set(bands := bands or tuple(every)) <= set(every) or len(set(bands)) < len(bands):
            raise UserError(f"dataset.bands must name each once, from 1. The images have {form}.")
        if window and window[0] >= window[1]:
            raise UserError("dataset.window is [LOW,HIGH], not a level and a width.")
        usual = USUAL_COLOURS.get(form.bands, ())
        first = bands[:3] if len(bands) > 2 else bands[:1] + bands[-1:] * 2
        colours = self.colour_bands or (
            usual if bands[3:] and usual and {*usual} <= {*bands} else first
        )
        if not {*colours} <= {*bands}:
            raise UserError(f"dataset.colour_bands must be among the bands {some(bands, 20)}.")
        return Raster(form=form, bands=bands, colours=colours, window=window, nodata=nodata)

    def as_trained(self, schema: Schema) -> Self:
        """Reading its files as a run did."""
        raster = schema.raster
        own = self.raster_for(raster.form) if raster else None
        if own and raster and (own.bands, own.window) != (raster.bands, raster.window):
            raise UserError("A trained run's dataset.bands and dataset.window cannot change.")
        return replace(self, raster=raster) if raster else self

    @property
    def resizing(self) -> Method:
        if self.resize_filter == "bicubic":
            return "bicubic"
        return "bilinear_tf1" if self.compat == "tf1" else "antialias"

    def _stepped(self, image: Array, spec: FieldSpec) -> Array:
        for step in self.preprocessing():
            image = step(image, spec)
        return image


@dataclass(frozen=True, kw_only=True)
class PatchDataset(Dataset):
    """For dense prediction: it trains on patches, and validates on whole images."""

    anchor = "centre"

    size: Side = 32
    whole_images: bool = True

    def evaluation_frame(self, frame: Frame) -> Frame | None:
        return None if self.whole_images else frame


def users_classes(kind: type) -> list[type]:
    return [each for each in kind.__mro__ if not each.__module__.startswith("pipelines.")]


def as_size(side: int | Size) -> Size:
    return (side, side) if isinstance(side, int) else side


def with_margin(size: Size, larger: Size, usual: Size) -> Size:
    """What a dataset loads for a crop of `size`, if it loads `larger` for one of the `usual`."""
    height, width = (round(a * b / c) for a, b, c in zip(size, larger, usual, strict=True))
    return height, width
