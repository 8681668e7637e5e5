"""Builds the parts of a `Dataset`: its settings, reader, decoder and geometry.

This is the only module that looks at which methods a user's subclass defines.
"""

import dataclasses
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

from pipelines.core import FieldSpec, Kind, UserError
from pipelines.data.geometry import Geometry
from pipelines.data.images import ImageLoader
from pipelines.data.reader import Reader
from pipelines.data.settings import DatasetSettings
from pipelines.data.source import SourceReader
from pipelines.io.decoding import Decoder

if TYPE_CHECKING:
    from pipelines.data.dataset import Dataset

# A user's subclass may define settings with these names and give them its own meaning.
REDEFINABLE_SETTINGS = ("bands", "window", "nodata", "leave_out")


@dataclass(frozen=True)
class DatasetParts:
    """The parts of a dataset, which the rest of the code uses in place of its methods."""

    settings: DatasetSettings
    reader: Reader
    images: ImageLoader  # holds the decoder and the geometry


def build_parts(dataset: "Dataset") -> DatasetParts:
    """Build a dataset's parts, using the `read`, `fit` and `frame` of a user's subclass."""
    settings = get_standard_settings(dataset)
    user_defined = _find_user_defined_names(type(dataset))

    reader = SourceReader(dataset) if "read" in user_defined else dataset.build_reader()
    geometry = _apply_user_methods(dataset.build_geometry(), dataset, user_defined)
    if dataset.model_dataset:
        model_geometry = cast("Dataset", dataset.model_dataset).loading_parts.images.geometry
        geometry = replace(model_geometry, may_decode_reduced=False)

    specs = {}
    for name, declared in dataset.fields.items():
        spec = FieldSpec(declared) if isinstance(declared, Kind) else declared
        specs[name] = spec.with_defaults(dataset.channels, dataset.normalization, dataset.raster)

    return DatasetParts(settings, reader, ImageLoader(specs, _build_decoder(settings), geometry))


def get_standard_settings(dataset: "Dataset") -> DatasetSettings:
    """Return a dataset's common settings, with None for those that a user's class redefines."""
    values = {
        field.name: getattr(dataset, field.name) for field in dataclasses.fields(DatasetSettings)
    }

    redefinable_names = set(REDEFINABLE_SETTINGS)
    # `size` can be redefined too, unless the frame is a centre crop. There, a subclass that defines
    # `size` only changes its default.
    if dataset.anchor == "whole":
        redefinable_names.add("size")

    for name in redefinable_names & _find_user_defined_names(type(dataset)):
        values[name] = None
    return DatasetSettings(**values)


def find_user_classes(cls: type) -> list[type]:
    """Return a class and its base classes, except for `object` and the classes of this package."""
    return [base for base in cls.__mro__[:-1] if not base.__module__.startswith("pipelines.")]


def _find_user_defined_names(cls: type) -> set[str]:
    """Return the names of the methods and settings that user code defines in a dataset class."""
    names: set[str] = set()
    for base in find_user_classes(cls):
        names.update(vars(base))
        names.update(vars(base).get("__annotations__", {}))
    return names


def _apply_user_methods(geometry: Geometry, dataset: "Dataset", user_defined: set[str]) -> Geometry:
    """Return the geometry with a user's `fit`, and without the shortcuts that user code forbids."""
    if "fit" in user_defined:
        geometry = replace(geometry, custom_fit=dataset.fit)
    if "size" not in user_defined:
        geometry = replace(geometry, required_size=dataset.requested_size)
    # A user's `read` has one `load` for all splits, and a user's `fit` expects full-size images.
    if "read" in user_defined or "fit" in user_defined:
        geometry = replace(geometry, may_decode_reduced=False)
    # A user's frame may depend on the size of the resized image.
    if "frame" in user_defined:
        geometry = replace(geometry, may_defer_resize=False)
    return geometry


def _build_decoder(settings: DatasetSettings) -> Decoder:
    """Build the image decoder that the settings describe. Raise an error if they conflict."""
    selects_bands = settings.bands is not None or settings.window is not None
    if selects_bands and (settings.white_level or settings.compat):
        raise UserError(
            "dataset.white_level and dataset.compat cannot be combined with dataset.bands or "
            "dataset.window. Use only one of the two groups."
        )

    white_level = settings.white_level
    if not white_level:
        white_level = 65535 if settings.compat else None

    return Decoder(
        channels=settings.channels,
        exif=settings.exif,
        background=settings.background,
        max_pixels=settings.max_pixels,
        max_bytes=settings.max_record_bytes,
        tf1=settings.compat == "tf1",
        white_level=white_level,
        raster=settings.raster,
        takes_pictures=not selects_bands,
        nodata=settings.nodata,
    )
