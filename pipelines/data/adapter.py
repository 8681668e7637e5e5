"""From a `Dataset` to its four parts. Only this module looks at what a user's subclass defines."""

import dataclasses
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pipelines.core import FieldSpec, Kind, UserError
from pipelines.data.geometry import Geometry
from pipelines.data.images import ImageLoader
from pipelines.data.reader import Reader
from pipelines.data.settings import DatasetSettings
from pipelines.data.source import SourceReader
from pipelines.io.decoding import Decoder

if TYPE_CHECKING:
    from pipelines.data.dataset import Dataset

# A user's subclass may have its own settings by these names.
REUSABLE_NAMES = ("bands", "window", "nodata", "leave_out")


@dataclass(frozen=True)
class DatasetParts:
    settings: DatasetSettings
    reader: Reader
    images: ImageLoader  # the decoder and the geometry


def adapt(dataset: "Dataset") -> DatasetParts:
    """Build the parts, with a user's own `read`, `fit` and `frame` in their places."""
    settings, user_defined = standard_settings(dataset), _user_defined_names(type(dataset))
    reader = SourceReader(dataset) if "read" in user_defined else dataset.build_reader()
    geometry = _with_user_methods(dataset.build_geometry(), dataset, user_defined)
    specs = {}
    for name, declared in dataset.fields.items():
        spec = FieldSpec(declared) if isinstance(declared, Kind) else declared
        specs[name] = spec.with_defaults(dataset.channels, dataset.normalization, dataset.raster)
    return DatasetParts(settings, reader, ImageLoader(specs, _build_decoder(settings), geometry))


def standard_settings(dataset: "Dataset") -> DatasetSettings:
    """Return the common settings, without those to which a user's class gives its own meaning."""
    values = {
        field.name: getattr(dataset, field.name) for field in dataclasses.fields(DatasetSettings)
    }
    # In a subclass of a dataset that cuts its frame from the centre, `size` is a new default.
    reusable = {*REUSABLE_NAMES, "size"} if dataset.anchor == "whole" else {*REUSABLE_NAMES}
    for name in reusable & _user_defined_names(type(dataset)):
        values[name] = None
    return DatasetSettings(**values)


def user_classes(cls: type) -> list[type]:
    """Return the class and its bases, without those of this package and without `object`."""
    return [base for base in cls.__mro__[:-1] if not base.__module__.startswith("pipelines.")]


def _user_defined_names(cls: type) -> set[str]:
    names = set()
    for base in user_classes(cls):
        names |= vars(base).keys() | vars(base).get("__annotations__", {}).keys()
    return names


def _with_user_methods(geometry: Geometry, dataset: "Dataset", user_defined: set[str]) -> Geometry:
    if "fit" in user_defined:
        geometry = replace(geometry, custom_fit=dataset.fit)
    if "size" not in user_defined:
        geometry = replace(geometry, required_size=dataset.requested_size)
    # A user's `read` has one `load` for every split, and its `fit` expects whole images.
    if user_defined & {"read", "fit"}:
        geometry = replace(geometry, may_decode_reduced=False)
    # A user's frame may depend on the size of the resized image.
    if "frame" in user_defined:
        geometry = replace(geometry, may_defer_resize=False)
    return geometry


def _build_decoder(settings: DatasetSettings) -> Decoder:
    chooses_bands = settings.bands is not None or settings.window is not None
    if chooses_bands and (settings.white_level or settings.compat):
        raise UserError("dataset.white_level and compat exclude dataset.bands and window.")
    return Decoder(
        channels=settings.channels,
        exif=settings.exif,
        background=settings.background,
        max_pixels=settings.max_pixels,
        max_bytes=settings.max_record_bytes,
        tf1=settings.compat == "tf1",
        white_level=settings.white_level or (65535 if settings.compat else None),
        raster=settings.raster,
        takes_pictures=not chooses_bands,
        nodata=settings.nodata,
    )
