"""Photographs and classes in ImageNet-style TFRecords or WebDataset tars."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from pipelines.console.progress import tracked
from pipelines.core.errors import DataError, UserError, caught, warn
from pipelines.core.fields import Kind
from pipelines.datasets.class_folders import split_in
from pipelines.datasets.classes import is_number
from pipelines.datasets.photographs import CroppedPhotographs
from pipelines.datasets.shards import TFRECORD_ENDINGS, Shards, TFRecordShards
from pipelines.datasets.source import Source
from pipelines.formats import webdataset
from pipelines.formats.folders import entries, subfolders
from pipelines.formats.text import read_lines
from pipelines.formats.tf_example import Features

IMAGE_KEY, LABEL_KEY, NAME_KEY = "image/encoded", "image/class/label", "image/filename"
CLASS_NAMES = "classes.txt"


@dataclass(frozen=True, kw_only=True)
class ImageShards(CroppedPhotographs):
    fields: ClassVar = {"image": Kind.INPUT, "label": Kind.LABEL, "path": Kind.TEXT}

    antialias: bool = True
    image_key: str | None = None
    label_key: str | None = None

    def read(self, root: Path) -> dict[str, Source]:
        found = _shard_paths(root)
        if "train" not in found:
            raise UserError(
                f"{root} has no train-* records and no .tar. `pipelines prepare` makes them."
            )
        splits = {}
        for split, paths in found.items():
            is_tar = paths[0].name.lower().endswith(webdataset.ENDINGS)
            splits[split] = self._tars(paths) if is_tar else self._records(paths)
        for split in [name for name in splits if name != "train"]:
            if ("label" in splits[split].columns) != ("label" in splits["train"].columns):
                warn(
                    f"{split} is not used: only one of it and train has labels.",
                    kind="unlabelled",
                    where=root,
                )
                del splits[split]
        return _with_class_names(splits, root / CLASS_NAMES)

    def _records(self, paths: list[Path]) -> Source:
        shards = TFRecordShards(paths, self.max_record_bytes)
        image, label = self.image_key or IMAGE_KEY, self.label_key or LABEL_KEY

        def texts(features: Features) -> tuple[str, str]:
            features.blob(image)
            return features.text(NAME_KEY), features.label(label)

        def encoded(number: int) -> bytes:
            features = shards.features(number)
            if not features.label(label) and is_labelled:
                features.integer(label)  # which says what the record has instead
            return features.blob(image)

        names, labels = shards.scanned((image, label), texts, 2).T
        is_labelled = bool(self.label_key or set(labels) - {"", "-1"})
        return self._source(shards, encoded, names, labels)

    def _tars(self, paths: list[Path]) -> Source:
        settings = (self.image_key, self.label_key, self.max_record_bytes)
        files = [
            webdataset.TarShard(path, *settings) for path in tracked(paths, "Indexing", len(paths))
        ]
        shards = Shards(paths, list(map(len, files)))
        names, labels = (
            np.concatenate([getattr(f, k) for f in files]) for k in ("names", "labels")
        )
        lacking = (labels == "") & bool(self.label_key or labels.any())

        def encoded(number: int) -> bytes:
            if lacking[number]:
                raise DataError("it has no label. See dataset.label_key.", kind="bad record")
            shard, record = shards.locate(number)
            return files[shard][record]

        source = self._source(shards, encoded, names, labels)
        return replace(source, where=lambda i: f"{paths[shards.locate(i)[0]]}, member {names[i]}")

    def _source(
        self, shards: Shards, encoded: Callable[[int], bytes], names: np.ndarray, labels: np.ndarray
    ) -> Source:
        paths = np.array([name or shards.name(i) for i, name in enumerate(names)], object)
        columns = {"path": paths}
        if set(labels) - {"", "-1"}:
            # A bad record fails when it is loaded. Until then it must not pass for a new class.
            columns["label"] = np.where(labels == "", next(filter(None, labels)), labels)
        elif shards.count and isinstance(fault := caught(encoded, 0), DataError):
            raise fault.at(shards.where(0))
        source = shards.source(lambda number: self.load_photograph(encoded(number)), columns)
        return replace(source, name=paths.__getitem__, encoded=encoded)


def _shard_paths(root: Path) -> dict[str, list[Path]]:
    """By the split in a file's name or its folder's. Where none has any, all are train."""
    found: dict[str | None, list[Path]] = defaultdict(list)
    for folder in (root, *subfolders(root)):
        for path in filter(Path.is_file, entries(folder)):
            name = path.name.lower()
            split = split_in(path.name) or (split_in(folder.name) if folder != root else None)
            is_bare = split and "." not in name.removesuffix(".gz").replace(".tfrecord-", "")
            if is_bare or name.endswith((*TFRECORD_ENDINGS, *webdataset.ENDINGS)):
                found[split].append(path)
    unnamed = found.pop(None, [])
    if unnamed and "train" in found:
        warn(
            f"{len(unnamed)} shard(s) name no split, such as {unnamed[0].name}.",
            kind="passed over",
            where=root,
        )
    elif unnamed:
        found["train"] = unnamed
    return {split: found[split] for split in ("train", "val", "test") if split in found}


def _with_class_names(splits: dict[str, Source], path: Path) -> dict[str, Source]:
    """Line 1 of the file names the class 0, or the class 1 where they count from there."""
    labels = {label for source in splits.values() for label in source.columns.get("label", ())}
    if not path.exists() or not labels or not all(map(is_number, labels)):
        return splits
    names, numbers = [name for _, name in read_lines(path)], set(map(int, labels))
    first = int(0 not in numbers and len(names) in numbers)
    if max(numbers) - first >= len(names) or len(set(names)) < len(names):
        cause = f"its {len(set(names))} names do not cover the labels up to {max(numbers)}."
        raise DataError(cause, kind="label out of range", where=path)
    named = np.array(names, object)
    return {
        split: replace(
            source,
            columns=source.columns | {"label": named[source.columns["label"].astype(int) - first]},
            classes={"label": tuple(names)},
        )
        for split, source in splits.items()
    }
