"""Photographs and classes in ImageNet-style TFRecords or WebDataset tars."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar, cast

import numpy as np

from pipelines.core import DataError, Kind, warn
from pipelines.core.names import numbered_apart
from pipelines.datasets.annotations.classes import is_number
from pipelines.datasets.examples import Examples, Records, first_readable, text_column, texts
from pipelines.datasets.layouts import shards
from pipelines.datasets.photographs import CroppedPhotographs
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

    def list_examples(self, root: Path) -> Examples:
        if "train" not in (found := shards.shards_by_split(root)):
            raise shards.none_in(root, "train-* records and no .tar", "train-*")
        table = shards.of_shards(root, found, self._opened)
        names, labels = np.hstack(list(map(self._names_and_labels, table.containers.values())))
        names = np.where(names == "", table.names, names)
        table = replace(table, names=names).with_columns(path=text_column(names))
        labelled = {split for split in found if set(labels[table.rows_of(split)]) - {"", "-1"}}
        used = [split for split in found if (split in labelled) == ("train" in labelled)]
        for split in found.keys() - used:
            cause = f"{split} is not used: only one of it and train has labels."
            warn(cause, kind="unlabelled", where=root)
        table, labels = table.take(table.rows_of(*used)), labels[table.rows_of(*used)]
        if "train" in labelled or self.label_key:
            table = replace(table, given=labels == "")  # which are bad records
        if "train" in labelled:
            return _with_class_names(table, shards.without_gaps(labels), root / CLASS_NAMES)
        first_readable(table, partial(self.encoded_image, table))  # so a wrong key is named now
        return table

    def encoded_image(self, examples: Examples, row: int) -> File:
        content = examples.file(row)
        lacks_label = examples.given is not None and examples.given[row]
        if isinstance(examples.containers[examples.files[0][row]], RecordFile):
            features = Features(cast(bytes, content))
            content = features.blob(self.image_key or IMAGE_KEY)
            if lacks_label and not features.label(self.label_key or LABEL_KEY):
                features.integer(self.label_key or LABEL_KEY)  # which says what it has instead
        if lacks_label:
            raise DataError("it has no label. See dataset.label_key.", kind="bad record")
        return content

    def _opened(self, path: Path) -> Records:
        if path.name.lower().endswith(webdataset.ENDINGS):
            return webdataset.TarShard(path, self.image_key, self.label_key, self.max_record_bytes)
        return RecordFile(path, self.max_record_bytes)

    def _names_and_labels(self, shard: Records) -> np.ndarray:
        if isinstance(shard, webdataset.TarShard):
            return np.stack([shard.names, shard.labels])
        image, label = self.image_key or IMAGE_KEY, self.label_key or LABEL_KEY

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
