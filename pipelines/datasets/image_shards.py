"""The image_shards dataset: images and classes in ImageNet-style TFRecords or WebDataset tars."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar, cast

import numpy as np

from pipelines.core import DataError, Kind
from pipelines.core.names import disambiguate_names
from pipelines.data.annotations.base import AnnotationColumn
from pipelines.data.examples import (
    Examples,
    Records,
    read_first_valid,
    to_object_array,
    to_utf8_column,
)
from pipelines.data.families import CroppedPhotographs
from pipelines.data.index import FileIndex
from pipelines.data.labels.classes import is_number
from pipelines.data.layouts import shards
from pipelines.data.reader import Reader
from pipelines.data.splits.predefined import Splitter
from pipelines.io import webdataset
from pipelines.io.decoding import File
from pipelines.io.text import read_lines
from pipelines.io.tf_example import ExampleFeatures
from pipelines.io.tfrecords import RecordFile

# The default feature names in a TFRecord.
IMAGE_KEY = "image/encoded"
LABEL_KEY = "image/class/label"
NAME_KEY = "image/filename"

CLASS_NAMES_FILE = "classes.txt"  # An optional file in the root, with one class name on each line.


@dataclass(frozen=True, kw_only=True)
class ImageShards(CroppedPhotographs):
    """Images with classes, from ImageNet-style TFRecords or WebDataset tar files."""

    fields: ClassVar = {"image": Kind.INPUT, "label": Kind.LABEL, "path": Kind.TEXT}

    image_key: str | None = None
    label_key: str | None = None

    def build_reader(self) -> Reader:
        """Return the reader of TFRecord or tar shards."""
        return ShardsReader(self)


class MissingLabels(AnnotationColumn):
    """A column that says whether each record lacks its label, which makes it a bad record."""


@dataclass(frozen=True)
class ShardsReader(Reader):
    """Reads the records of TFRecord files and WebDataset tar files, with random access."""

    dataset: ImageShards

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        """Return one example for each record of the TFRecord or tar shards."""
        shard_paths = shards.find_shards(index)
        # The key None holds the shards whose names give no split.
        if "train" not in shard_paths and None not in shard_paths:
            raise shards.make_no_shards_error(index.root, "train-* records and no .tar", "train-*")

        listing = shards.list_shards(index, shard_paths, self._open_shard)
        examples = listing.examples
        names, labels = np.hstack(
            [self._read_names_and_labels(shard) for shard in examples.containers.values()]
        )
        names = np.where(names == "", examples.names, names)
        examples = replace(examples, names=names, image_key=self.dataset.image_key)
        examples = examples.with_columns(path=to_utf8_column(names))

        is_labelled = (labels != "") & (labels != "-1")
        listing = replace(listing, examples=examples, is_labelled=is_labelled)
        examples, rows = splitter.split(listing)

        has_labels = is_labelled[rows].any()
        if has_labels or self.dataset.label_key:
            examples = replace(examples, annotations=MissingLabels(labels[rows] == ""))
        if not has_labels:
            # Read one record now, so that a wrong image_key or label_key is reported at once.
            read_first_valid(examples, partial(self.get_encoded_image, examples))
            return examples

        index.claim([CLASS_NAMES_FILE])
        return _add_labels(
            examples, shards.fill_empty_labels(labels[rows]), index.root / CLASS_NAMES_FILE
        )

    def get_encoded_image(self, examples: Examples, row: int) -> File:
        """Return a record's encoded image. Raise DataError if the record lacks a label it needs."""
        content = examples.get_input_file(row)
        lacks_label = examples.annotations and examples.annotations.values[row]

        shard = examples.containers[examples.files[0][row]]
        if isinstance(shard, RecordFile):
            features = ExampleFeatures(cast(bytes, content))
            content = features.get_bytes(self.dataset.image_key or IMAGE_KEY)
            label_key = self.dataset.label_key or LABEL_KEY
            if lacks_label and not features.get_label(label_key):
                # This raises an error that lists the record's features.
                features.get_integer(label_key)

        if lacks_label:
            raise DataError("it has no label. Check dataset.label_key.", kind="bad record")
        return content

    def _open_shard(self, path: Path) -> Records:
        """Open a shard as a WebDataset tar or as a TFRecord file, depending on its extension."""
        dataset = self.dataset
        if path.name.lower().endswith(webdataset.TAR_EXTENSIONS):
            return webdataset.TarShard(
                path, dataset.image_key, dataset.label_key, dataset.max_record_bytes
            )
        return RecordFile(path, dataset.max_record_bytes)

    def _read_names_and_labels(self, shard: Records) -> np.ndarray:
        """Return a [2, records] array of a shard's file names and labels. A missing one is ""."""
        if isinstance(shard, webdataset.TarShard):
            return np.stack([shard.names, shard.labels])

        image_key = self.dataset.image_key or IMAGE_KEY
        label_key = self.dataset.label_key or LABEL_KEY

        def read_name_and_label(features: ExampleFeatures) -> tuple[str, str]:
            """Return a record's name and label. Raise a `DataError` if it has no image."""
            # This raises for a record without an image, so that its label is not used.
            features.get_bytes(image_key)
            return features.get_text(NAME_KEY), features.get_label(label_key)

        record_file = cast(RecordFile, shard)
        return shards.scan_records(record_file, (image_key, label_key), read_name_and_label, 2)


def _add_labels(examples: Examples, labels: np.ndarray, names_path: Path) -> Examples:
    """Return the examples with a label column, in which a names file replaces numbers by names.

    The file's first line names label 0, or label 1 if the labels count from 1. Raise DataError if
    the file has too few names.
    """
    if not names_path.exists() or not all(is_number(label) for label in set(labels)):
        return examples.with_columns(label=labels)

    listed_names = [name for _, name in read_lines(names_path)]
    label_ids = labels.astype(int)
    counts_from_one = 0 not in label_ids and len(listed_names) in label_ids
    first_id = 1 if counts_from_one else 0
    class_names = disambiguate_names(listed_names, first_id)
    if label_ids.max() - first_id >= len(class_names):
        cause = (
            f"its {len(class_names)} names do not cover the labels up to {label_ids.max()}. "
            "Add a line for each missing class."
        )
        raise DataError(cause, kind="label out of range", where=names_path)

    examples = examples.with_columns(label=to_object_array(class_names)[label_ids - first_id])
    return replace(examples, classes={"label": tuple(class_names)})
