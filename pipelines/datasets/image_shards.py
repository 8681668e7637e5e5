"""Photographs and classes in ImageNet-style TFRecords or WebDataset tars."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar, cast

import numpy as np

from pipelines.core import DataError, Kind
from pipelines.core.names import numbered_apart
from pipelines.data.annotations.base import AnnotationColumn
from pipelines.data.examples import Examples, Records, first_readable, text_column, texts
from pipelines.data.families import CroppedPhotographs
from pipelines.data.index import FileIndex
from pipelines.data.labels.classes import is_number
from pipelines.data.layouts import shards
from pipelines.data.reader import Reader
from pipelines.data.splits.stated import Splitter
from pipelines.io import webdataset
from pipelines.io.decoding import File
from pipelines.io.text import read_lines
from pipelines.io.tf_example import Features
from pipelines.io.tfrecords import RecordFile

IMAGE_KEY, LABEL_KEY, NAME_KEY = "image/encoded", "image/class/label", "image/filename"
CLASS_NAMES = "classes.txt"


@dataclass(frozen=True, kw_only=True)
class ImageShards(CroppedPhotographs):
    fields: ClassVar = {"image": Kind.INPUT, "label": Kind.LABEL, "path": Kind.TEXT}

    image_key: str | None = None
    label_key: str | None = None

    def build_reader(self) -> Reader:
        return ShardsReader(self)


class MissingLabels(AnnotationColumn):
    """Each value is whether a record lacks its label, which makes it a bad record."""


@dataclass(frozen=True)
class ShardsReader(Reader):
    dataset: ImageShards

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        paths = shards.find_shards(index)
        if not paths.keys() & {"train", None}:
            raise shards.none_in(index.root, "train-* records and no .tar", "train-*")
        listing = shards.list_shards(index, paths, self._opened)
        table = listing.examples
        names, labels = np.hstack(list(map(self._names_and_labels, table.containers.values())))
        names = np.where(names == "", table.names, names)
        table = replace(table, names=names, image_key=self.dataset.image_key)
        table = table.with_columns(path=text_column(names))
        is_labelled = (labels != "") & (labels != "-1")
        table, rows = splitter.split(replace(listing, examples=table, is_labelled=is_labelled))
        has_labels = is_labelled[rows].any()
        if has_labels or self.dataset.label_key:
            table = replace(table, annotations=MissingLabels(labels[rows] == ""))
        if has_labels:
            index.claim([CLASS_NAMES])
            labels = shards.without_gaps(labels[rows])
            return _with_class_names(table, labels, index.root / CLASS_NAMES)
        first_readable(table, partial(self.encoded_image, table))  # This names a wrong key now.
        return table

    def encoded_image(self, examples: Examples, row: int) -> File:
        content = examples.file(row)
        lacks_label = examples.annotations and examples.annotations.values[row]
        if isinstance(examples.containers[examples.files[0][row]], RecordFile):
            features = Features(cast(bytes, content))
            content = features.blob(self.dataset.image_key or IMAGE_KEY)
            if lacks_label and not features.label(self.dataset.label_key or LABEL_KEY):
                features.integer(
                    self.dataset.label_key or LABEL_KEY
                )  # which says what it has instead
        if lacks_label:
            raise DataError("it has no label. See dataset.label_key.", kind="bad record")
        return content

    def _opened(self, path: Path) -> Records:
        if path.name.lower().endswith(webdataset.ENDINGS):
            return webdataset.TarShard(
                path, self.dataset.image_key, self.dataset.label_key, self.dataset.max_record_bytes
            )
        return RecordFile(path, self.dataset.max_record_bytes)

    def _names_and_labels(self, shard: Records) -> np.ndarray:
        if isinstance(shard, webdataset.TarShard):
            return np.stack([shard.names, shard.labels])
        image, label = self.dataset.image_key or IMAGE_KEY, self.dataset.label_key or LABEL_KEY

        def read(features: Features) -> tuple[str, str]:
            features.blob(image)
            return features.text(NAME_KEY), features.label(label)

        return shards.scanned(cast(RecordFile, shard), (image, label), read, 2)


def _with_class_names(table: Examples, labels: np.ndarray, path: Path) -> Examples:
    """Line 1 of the file names the class 0, or the class 1 where they count from there."""
    if not path.exists() or not all(map(is_number, set(labels))):
        return table.with_columns(label=labels)
    names, numbers = [name for _, name in read_lines(path)], labels.astype(int)
    first = int(0 not in numbers and len(names) in numbers)
    if numbers.max() - first >= len(names := numbered_apart(names, first)):
        cause = f"its {len(names)} names do not cover the labels up to {numbers.max()}."
        raise DataError(cause, kind="label out of range", where=path)
    named = table.with_columns(label=texts(names)[numbers - first])
    return replace(named, classes={"label": tuple(names)})
