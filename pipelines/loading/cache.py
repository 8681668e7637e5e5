"""Loaded examples in memory-mapped files, which runs share.

A cache folder has FIELD.bin for each loaded field, every example's bytes one after another,
and table.npz: each example's size at the frame's scale, whether it was
repaired, and its original if its resize is left to the frame. A bad example has height 0.
"""

import dataclasses
import logging
import math
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from tqdm import tqdm

from pipelines.core.errors import DataError, caught
from pipelines.core.schema import Schema
from pipelines.datasets import load_steps
from pipelines.datasets.base import Dataset
from pipelines.datasets.source import ORIGINAL, REPAIRED, Example, Source, size_of
from pipelines.datasets.splits import Data
from pipelines.formats import deep_images, images, jpeg
from pipelines.system import cache_folder, parallel, storage
from pipelines.system.cache_folder import CheckedFile
from pipelines.transforms import antialiasing, framing, resizing

log = logging.getLogger(__name__)

FORMAT = 2
SECTION = "decoded"
SPARE_BYTES = 2 << 30
SHORT_WAIT = 5  # seconds
# These choose the examples or act after the cache. The key holds the examples themselves.
NOT_IN_KEY = {
    "root",
    "normalization",
    "limit",
    "val_fraction",
    "num_classes",
    "folds",
    "fold",
    "group_column",
}
LOADING_CODE = [
    module.__file__
    for module in (images, jpeg, deep_images, framing, resizing, antialiasing, load_steps)
]
OnFault = Callable[[int, DataError], None]


class Cache:
    def __init__(
        self, key: str, fill: Callable[[Path], None], schema: Schema, damaged: int | None = None
    ) -> None:
        folder = cache_folder.cached(SECTION, key, fill, damaged)
        self.key, self.fill, self.schema, self.inode = key, fill, schema, folder.stat().st_ino
        table = np.load(folder / "table.npz")["table"]
        self.sizes = table[:, :2]
        self.repaired = np.flatnonzero(table[:, 2])
        self.originals = table[:, 3:] if table[:, 3:].any() else None
        self.bad = np.flatnonzero(table[:, 0] == 0)
        self.images = {name: schema.fields[name] for name in schema.images}
        self.files = {k: CheckedFile(folder / f"{k}.bin") for k in (*self.images, *schema.shapes)}
        pixels = np.concatenate([[0], np.cumsum(self.sizes.prod(axis=1))])
        self.starts = {k: pixels * v.scale**2 * v.channels for k, v in self.images.items()}
        self.values = {}
        for name, shape in schema.shapes.items():
            self.values[name] = self.files[name].bytes.view(np.float32).reshape(-1, *shape)
            self.starts[name] = np.arange(len(pixels)) * 4 * math.prod(shape)
        # Examples that already have their final size are gathered in one call.
        self.dense: Example | None = None
        if schema.size and self.originals is None and (self.sizes == schema.size).all():
            rows = {k: self.files[k].bytes.reshape(-1, *schema.shape_of(k)) for k in self.images}
            self.dense = self.values | rows

    def is_intact(self, numbers: np.ndarray) -> bool:
        return all(file.is_intact(self.starts[k], numbers) for k, file in self.files.items())

    def reopened(self) -> "Cache":
        """Rebuilt, unless the files were only touched or another run has mended them."""
        is_corrupt = any(file.is_corrupt for file in self.files.values())
        return Cache(self.key, self.fill, self.schema, self.inode if is_corrupt else None)

    def get(self, number: int) -> Example | None:
        height, width = self.sizes[number].tolist()
        if height == 0:
            return None
        example = {name: values[number] for name, values in self.values.items()}
        if self.originals is not None:
            example[ORIGINAL] = self.originals[number]
        for name, spec in self.images.items():
            start, end = self.starts[name][number : number + 2].tolist()
            pixels = self.files[name].bytes[start:end]
            example[name] = pixels.reshape(height * spec.scale, width * spec.scale, -1)
        return example


def open_cache(data: Data, split: str, required: bool, on_fault: OnFault) -> Cache | None:
    """Built if need be. None if it is not required, and is unsafe or would fill the disk."""
    if not required and not all(map(_file_of, _classes_of(data.dataset))):
        log.info("Not caching %s: a change to a class with no file would go unnoticed.", split)
        return None
    source = data.splits[split]
    key = _key(data, source)
    if not required and not (cache_folder.cache_dir() / SECTION / key).exists():
        size, seconds = _estimated_cost(source)
        wanted, free = 2 * size + SPARE_BYTES, _free_bytes()
        if wanted > free:
            message = "Not caching %s: %s has %.1f GB free, and a safe margin needs %.1f."
            log.info(message, split, cache_folder.cache_dir(), free / 1e9, wanted / 1e9)
            return None
        if seconds > SHORT_WAIT:
            message = "Caching %s takes about %s and %.1f GB, once. loader.cache=false starts now."
            log.warning(message, split, tqdm.format_interval(seconds), size / 1e9)

    def fill(folder: Path) -> None:
        _fill(folder, source, data.schema, f"Caching {split}", on_fault)

    return Cache(key, fill, data.schema)


def _key(data: Data, source: Source) -> str:
    settings = {k: v for k, v in dataclasses.asdict(data.dataset).items() if k not in NOT_IN_KEY}
    examples = storage.digest((source.name(i), source.given(i)) for i in range(source.count))
    files = storage.digest(map(storage.stamp, source.all_files()))
    code = [*map(_file_of, _classes_of(data.dataset)), *LOADING_CODE]
    versions = [Path(path).read_bytes() for path in code if path]
    kind = [FORMAT, type(data.dataset), data.schema.specs]
    return storage.digest([*kind, *versions, settings, examples, files])


def _classes_of(dataset: Dataset) -> list[type]:
    return [each for each in type(dataset).__mro__ if issubclass(each, Dataset)]


def _file_of(kind: type) -> str | None:
    """None for a class from a notebook."""
    path = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return path if path and Path(path).is_file() else None


def _fill(folder: Path, source: Source, schema: Schema, title: str, on_fault: OnFault) -> None:
    table = np.zeros((source.count, 3 + len(images.Original._fields)), np.int64)
    types = dict.fromkeys(schema.images, "uint8") | dict.fromkeys(schema.shapes, "float32")
    blank = {name: np.zeros(schema.shapes.get(name, 0)) for name in types}
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / f"{name}.bin").open("wb")) for name in types}
        loaded = parallel.each(
            lambda number: caught(source.get, number), range(source.count), title
        )
        for number, example in enumerate(loaded):
            if isinstance(example, DataError):
                on_fault(number, example)
                example = blank
            else:
                table[number, :3] = (*size_of(example, schema), REPAIRED in example)
                table[number, 3:] = example.get(ORIGINAL, 0)
            for name, file in files.items():
                file.write(np.ascontiguousarray(example[name], types[name]).data)
    np.savez_compressed(folder / "table.npz", table=table)


def _estimated_cost(source: Source) -> tuple[float, float]:
    """Of filling the cache, in bytes and seconds."""

    def cost(number: int) -> tuple[float, float]:
        started, example = time.perf_counter(), caught(source.get, number)
        size = sum(each.nbytes for each in example.values()) if isinstance(example, dict) else 0
        return size, time.perf_counter() - started

    tried = range(0, source.count, math.ceil(source.count / 32))
    sizes, seconds = np.transpose(parallel.spread(cost, tried, parallel.cores()))
    return sizes.mean() * source.count, np.median(seconds) * source.count / parallel.cores()


def _free_bytes() -> int:
    """0 where the cache folder cannot be written."""
    return shutil.disk_usage(cache_folder.cache_dir()).free if cache_folder.is_writable() else 0
