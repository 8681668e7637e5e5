"""The base class of all datasets, which users subclass too."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np

from pipelines.core import FieldSpec, Frame, Kind, Schema, Size, UserError
from pipelines.core.arrays import Array
from pipelines.core.geometry import Method
from pipelines.data.adapter import DatasetParts, adapt, standard_settings
from pipelines.data.bands import choose_bands
from pipelines.data.geometry import Geometry
from pipelines.data.index import FileIndex
from pipelines.data.load_steps import LoadStep
from pipelines.data.reader import Reader
from pipelines.data.settings import DatasetSettings, as_size
from pipelines.data.source import FittedImage, Source, to_sources
from pipelines.data.splits.stated import Splitter
from pipelines.io.decoding import File
from pipelines.io.stored import Stored

if TYPE_CHECKING:
    from pipelines.transforms import Transform

Fields = Mapping[str, Kind | FieldSpec]


@dataclass(frozen=True, kw_only=True)
class Dataset(DatasetSettings):
    """A dataset's settings, and the methods that say how its data is read and resized."""

    # The customary test files are `val`, unless val_fraction holds out a part of train.
    validates_on_test: ClassVar[bool] = False
    # With init_from, the earlier run's classes keep their indices and new classes follow them.
    grows_classes: ClassVar[bool] = False
    # Whether the frame takes the whole image, or is cut from its centre.
    anchor: ClassVar[Literal["whole", "centre"]] = "whole"
    # Files in the root of which a run keeps a copy, so that it can predict without the data.
    asset_files: ClassVar[tuple[str, ...]] = ()

    @property
    def fields(self) -> Fields:
        """Each field's spec. A Kind alone stands for its default spec."""
        raise UserError(f"{type(self).__name__} must declare its `fields`.")

    def read(self, root: Path) -> dict[str, Source]:
        """Return a Source for `train`, and for `val` and `test` where the data has them."""
        reader, index = self.build_reader(), FileIndex(root)
        return to_sources(reader.list_examples(index, Splitter(index)), reader, self.adapted.images)

    def preprocessing(self) -> Sequence[LoadStep]:
        """Return the load steps, which loading, preview, predict and export all follow."""
        return ()

    def fit(self, image: Array) -> Array:
        """Apply the load steps to the first image field: an array or, to export, a tensor."""
        images = self.adapted.images
        return images.geometry.apply_steps(image, images.input_spec)

    def decode_and_fit(self, image: File | Stored | np.ndarray, field: str = "") -> np.ndarray:
        """Decode a file, its bytes or its pixels, and apply the load steps. Call it in `load`."""
        pixels = self.adapted.images.decode(image, field)
        return FittedImage.of(self.adapted.images.fit(pixels, field), pixels.shape[:2])

    def frame(self, first_size: Callable[[], Size]) -> Frame | None:
        """Return the way to the model's input size. None pads each batch to its largest image."""
        size = self.requested_size or first_size()
        return Frame(size=size, anchor=self.anchor, method=self.resize_method)

    # The members below are for the built-in datasets, and are not part of the public surface.

    def build_reader(self) -> Reader:
        raise UserError(f"{type(self).__name__} must have a `read` method.")

    def build_geometry(self) -> Geometry:
        return Geometry(steps=tuple(self.preprocessing()), choose_frame=self.frame)

    def locate(self) -> Path | None:
        """Return the user's root, or None for the built-in sample."""
        return self.root

    def update_schema(self, schema: Schema) -> Schema:
        """Add what only the dataset knows, such as that its images must not be mirrored."""
        return schema

    def degradations(self) -> dict[str, "Transform"]:
        """Return the transforms that make the inputs, which validation therefore gets too."""
        return {}

    def as_trained(self, schema: Schema) -> Self:
        """Return a copy that decodes its files as the run with this schema did."""
        if (trained := schema.raster) is None:
            return self
        chosen = choose_bands(standard_settings(self), trained.form)
        if (chosen.bands, chosen.window) != (trained.bands, trained.window):
            raise UserError("A trained run's dataset.bands and dataset.window cannot change.")
        return replace(self, raster=trained)

    @cached_property
    def adapted(self) -> DatasetParts:
        """The reader, the decoder and the geometry, which are all that other code uses."""
        return adapt(self)

    @property
    def requested_size(self) -> Size | None:
        size = standard_settings(self).size
        return as_size(size) if size else None

    @property
    def resize_method(self) -> Method:
        if self.resize_filter == "bicubic":
            return "bicubic"
        return "bilinear_tf1" if self.compat == "tf1" else "antialias"
