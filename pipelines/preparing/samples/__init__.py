"""Small built-in data for every dataset, written once to the cache in its real format."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from pipelines import datasets
from pipelines.core import UserError
from pipelines.io import cache_folder, storage
from pipelines.preparing.samples import boxes, dense, faces, glyphs, photographs, satellite
from pipelines.preparing.writer import DatasetWriter

# A run resumes only on the data it began with, so what these write must stay as it is.
WRITERS: dict[type[datasets.Dataset], Callable[[DatasetWriter], None]] = {
    datasets.Cifar: photographs.write_cifar,
    datasets.ImageList: photographs.write_class_folders,
    datasets.ImageFolder: photographs.write_class_folders,
    datasets.ImageShards: photographs.write_shards,
    datasets.Satellite: satellite.write_satellite,
    datasets.ImageMasks: dense.write_masks,
    datasets.ImageBoxes: boxes.write_boxes,
    datasets.Degraded: dense.write_clean,
    datasets.EdofPairs: photographs.write_pairs,
    datasets.AnimeFaces: faces.write_faces,
    datasets.AnimeTags: faces.write_tagged_faces,
    datasets.Landmarks: faces.write_landmarks,
    datasets.Fonts: glyphs.write_fonts,
}
FORMAT = 2


def sample_for(dataset: datasets.Dataset) -> Path:
    write = next((w for kind, w in WRITERS.items() if isinstance(dataset, kind)), None)
    if isinstance(dataset, datasets.ImageTable):
        field = dataset.label_field
        return _written(f"{field}_contest", partial(faces.write_table, field=field))
    if isinstance(dataset, datasets.ImagePairs):
        scale = dataset.scale
        return _written(f"pairs_x{scale}", partial(dense.write_parallel_folders, scale=scale))
    if write is None:
        raise UserError(f"{type(dataset).__name__} has no built-in sample. Set dataset.root.")
    return _written(write.__name__.removeprefix("write_"), write)


def _written(name: str, write: Callable[[DatasetWriter], None]) -> Path:
    key = f"{storage.digest([FORMAT])}-{name}"
    return cache_folder.cached("samples", key, lambda folder: write(DatasetWriter(folder)))
