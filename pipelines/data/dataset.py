"""`Dataset`, the base class of the built-in datasets and of a user's own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np

from pipelines.core import FieldSpec, Frame, Kind, Schema, Size, UserError
from pipelines.core.arrays import Array
from pipelines.core.geometry import Method
from pipelines.data.adapter import DatasetParts, build_parts, get_standard_settings
from pipelines.data.bands import choose_bands
from pipelines.data.geometry import Geometry
from pipelines.data.index import FileIndex
from pipelines.data.load_steps import LoadStep
from pipelines.data.reader import Reader
from pipelines.data.settings import DatasetSettings, to_size
from pipelines.data.source import FittedImage, Source, to_sources
from pipelines.data.splits.predefined import Splitter
from pipelines.io.decoding import File
from pipelines.io.stored import StoredImage

if TYPE_CHECKING:
    from pipelines.transforms import Transform

Fields = Mapping[str, Kind | FieldSpec]


@dataclass(frozen=True, kw_only=True)
class Dataset(DatasetSettings):
    """A dataset's settings, and the methods that define how its images are read and resized.

    A subclass declares its `fields` and implements `read`. To change how images are resized, it
    overrides `preprocessing`, `fit` or `frame`.
    """

    # Whether the test split is used as val, unless val_fraction holds out a part of train.
    validates_on_test: ClassVar[bool] = False
    # Whether, with init_from, the earlier run's classes keep their indices and new ones follow.
    grows_classes: ClassVar[bool] = False
    # Whether the frame is the whole image resized, or a crop from its centre.
    anchor: ClassVar[Literal["whole", "centre"]] = "whole"
    # Files in the root that are copied into a run, so that it can predict without the data.
    asset_files: ClassVar[tuple[str, ...]] = ()

    # Not a user setting: when a model is scored on other data, this is the dataset that it was
    # trained on, whose load steps and frame then apply.
    model_dataset: DatasetSettings | None = None

    @property
    def fields(self) -> Fields:
        """The spec of each field of an example, by name. A `Kind` alone means its default spec."""
        raise UserError(f"{type(self).__name__} must declare its `fields`.")

    def read(self, root: Path) -> dict[str, Source]:
        """Return a `Source` of examples for train, and for val and test if the data has them."""
        reader = self.build_reader()
        index = FileIndex(root)
        examples = reader.list_examples(index, Splitter(index))
        return to_sources(examples, reader, self.loading_parts.images)

    def preprocessing(self) -> Sequence[LoadStep]:
        """Return the load steps: the fixed operations, such as a resize, that follow decoding.

        Training, preview, predict and export all apply the same steps.
        """
        return ()

    def fit(self, image: Array) -> Array:
        """Apply the load steps to a [height, width, channels] image of the first image field.

        The image is a NumPy array, or a tensor during export.
        """
        images = self.loading_parts.images
        return images.geometry.apply_steps(image, images.input_spec)

    def decode_and_fit(self, image: File | StoredImage | np.ndarray, field: str = "") -> np.ndarray:
        """Decode an image from a path, bytes or pixels, and return it after the load steps.

        Call this in a `Source`'s `load`. `field` defaults to the first image field.
        """
        pixels = self.loading_parts.images.decode(image, field)
        return FittedImage.from_pixels(
            self.loading_parts.images.fit(pixels, field), pixels.shape[:2]
        )

    def frame(self, first_size: Callable[[], Size]) -> Frame | None:
        """Return the frame: the model's input size, and how an image is fitted into it.

        `first_size()` gives the height and width of the first training image. Return None to pad
        each batch to its largest image.
        """
        size = self.requested_size or first_size()
        return Frame(size=size, anchor=self.anchor, method=self.resize_method)

    # The members below are for the built-in datasets, and are not part of the public API.

    def build_reader(self) -> Reader:
        """Build the reader that lists and loads a built-in dataset's examples."""
        raise UserError(f"{type(self).__name__} must have a `read` method.")

    def build_geometry(self) -> Geometry:
        """Build the geometry from this dataset's load steps and frame."""
        return Geometry(steps=tuple(self.preprocessing()), choose_frame=self.frame)

    def locate_root(self) -> Path | None:
        """Return the root to read the data from, or None to use the built-in sample."""
        return self.root

    def update_schema(self, schema: Schema) -> Schema:
        """Return the schema with what only the dataset knows, such as that flips are forbidden."""
        return schema

    def build_degradations(self) -> dict[str, "Transform"]:
        """Return the transforms that make inputs from clean images. Validation applies them too."""
        return {}

    def with_trained_bands(self, schema: Schema) -> Self:
        """Return the dataset set up to decode files as the run with this schema did.

        Raise an error if dataset.bands or dataset.window differs from the run's.
        """
        trained = schema.raster
        if trained is None:
            return self

        requested = choose_bands(get_standard_settings(self), trained.form)
        if (requested.bands, requested.window) != (trained.bands, trained.window):
            raise UserError("A trained run's dataset.bands and dataset.window cannot change.")
        return replace(self, raster=trained)

    @cached_property
    def loading_parts(self) -> DatasetParts:
        """The dataset's settings, reader and image loader, which are all that other code uses."""
        return build_parts(self)

    @property
    def requested_size(self) -> Size | None:
        """dataset.size as a height and a width, or None if it is unset or a subclass's own."""
        size = get_standard_settings(self).size
        return to_size(size) if size else None

    @property
    def resize_method(self) -> Method:
        """The interpolation method that dataset.resize_filter and dataset.compat select."""
        if self.resize_filter == "bicubic":
            return "bicubic"
        return "bilinear_tf1" if self.compat == "tf1" else "antialias"
