"""A small built-in sample for every dataset, written once to the cache in its real format."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from pipelines import datasets
from pipelines.core import UserError
from pipelines.io import cache_folder, storage
from pipelines.preparing.samples import (
    boxes,
    dense,
    faces,
    glyphs,
    instances,
    photographs,
    satellite,
)
from pipelines.preparing.writer import DatasetWriter

# A run resumes only on the data that it started with, so the bytes that these functions write must
# not change. Nor may their names, from which the samples' folders in the cache are named.
WRITERS: dict[type[datasets.Dataset], Callable[[DatasetWriter], None]] = {
    datasets.Cifar: photographs.write_cifar,
    datasets.ImageList: photographs.write_class_folders,
    datasets.ImageFolder: photographs.write_class_folders,
    datasets.ImageShards: photographs.write_shards,
    datasets.Satellite: satellite.write_satellite,
    datasets.ImageMasks: dense.write_masks,
    datasets.ImageBoxes: boxes.write_boxes,
    datasets.ImageInstances: instances.write_instances,
    datasets.Degraded: dense.write_clean,
    datasets.EdofPairs: photographs.write_pairs,
    datasets.AnimeFaces: faces.write_faces,
    datasets.AnimeTags: faces.write_tagged_faces,
    datasets.Landmarks: faces.write_landmarks,
    datasets.Fonts: glyphs.write_fonts,
}
FORMAT = 2


def get_sample_root(dataset: datasets.Dataset) -> Path:
    """Return the root of a dataset's built-in sample, which is written to the cache on first use.

    Raise a `UserError` if the dataset has no sample.
    """
    if isinstance(dataset, datasets.ImageTable):
        field = dataset.label_field
        return _write_once(f"{field}_contest", partial(faces.write_table, field=field))
    if isinstance(dataset, datasets.ImagePairs):
        scale = dataset.scale
        return _write_once(f"pairs_x{scale}", partial(dense.write_parallel_folders, scale=scale))

    for dataset_class, write in WRITERS.items():
        if isinstance(dataset, dataset_class):
            return _write_once(write.__name__.removeprefix("write_"), write)
    raise UserError(f"{type(dataset).__name__} has no built-in sample. Set dataset.root.")


def _write_once(name: str, write: Callable[[DatasetWriter], None]) -> Path:
    """Return the cache folder of a named sample, after filling it with `write` if necessary."""
    key = f"{storage.compute_digest([FORMAT])}-{name}"
    return cache_folder.get_or_build_entry(
        "samples", key, lambda folder: write(DatasetWriter(folder))
    )
