"""Loaded examples in memory-mapped files, which runs share.

An entry is keyed on what was read, and not on how it was divided, so all folds use one. It has
FIELD.bin for each loaded field, every example's bytes one after another, and table.npz: each
example's size at the frame's scale, whether it was repaired or reduced, and its original if its
resize is left to the frame. A bad example has height 0. Padded fields, such as boxes, are stored
without their padding, and table.npz has their counts of rows.
"""

import dataclasses
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from tqdm import tqdm

from pipelines.core import DataError, Example, Schema, Size, caught, log, parallel, raster, resizing
from pipelines.core.arrays import aligned_array
from pipelines.core.fields import Field
from pipelines.core.mask_search import MaskSearch
from pipelines.data import geometry, load_steps
from pipelines.data.annotations import mask_loading
from pipelines.data.data import Data
from pipelines.data.dataset import Dataset
from pipelines.data.examples import ORIGINAL, REDUCED, REPAIRED
from pipelines.data.images import ImageLoader
from pipelines.io import (
    cache_folder,
    decoding,
    deep_formats,
    geotiff,
    images,
    jpeg,
    masks,
    outlines,
    place,
    storage,
    tiff,
)
from pipelines.io.cache_folder import CheckedFile
from pipelines.loading.workers import Job, Workers

FORMAT = 5
SECTION = "decoded"
SPARE_BYTES = 2 << 30
MOST_ROW_COUNTS = 1 << 23  # that the searches of masks keep, at 8 bytes each
FEW_ROWS = 64  # Padding to so many costs little, and lets a batch be gathered in one call.
SHORT_WAIT = 5  # seconds
# These choose the examples or act after the cache. The key holds the examples themselves.
NOT_IN_KEY = {
    *("root", "normalization", "num_classes", "limit", "raster", "colour_bands"),
    *("val_fraction", "folds", "fold", "group_column", "on_overlap", "similar_classes"),
}
LOADING_CODE = [
    module.__file__
    for module in (
        *(decoding, images, jpeg, tiff, geotiff, place, deep_formats, masks, outlines),
        *(raster, resizing, load_steps, geometry, mask_loading),
    )
]
OnFault = Callable[[int, DataError], None]
Entry = Callable[[int], Path]  # gives the folder, filled anew if it has this inode
Loaded = Iterator[Example | DataError]
Wish = bool | Literal["auto", "if_filled"]


@dataclasses.dataclass(frozen=True)
class Stored:
    """Where some examples' bytes lie. It is small enough to send to a worker."""

    fields: Mapping[str, Field]
    files: Mapping[str, CheckedFile]
    starts: Mapping[str, np.ndarray]
    sizes: np.ndarray
    originals: np.ndarray | None
    row_counts: Mapping[str, np.ndarray]  # of the padded fields
    _searches: dict[int, MaskSearch] = dataclasses.field(default_factory=dict)

    def take(self, slots: np.ndarray) -> "Stored":
        starts = {name: each[slots] for name, each in self.starts.items()}
        originals = None if self.originals is None else self.originals[slots]
        row_counts = {name: counts[slots] for name, counts in self.row_counts.items()}
        return Stored(self.fields, self.files, starts, self.sizes[slots], originals, row_counts)

    def get(self, slot: int, loader: ImageLoader) -> Example | None:
        if self.sizes[slot, 0] == 0:
            return None
        example = {name: self.field(slot, name) for name in self.fields}
        if self.originals is None:
            return example
        if loader.geometry.deferred_resize:
            return example | {ORIGINAL: self.originals[slot]}
        # This is train's entry, which evaluation resizes for itself.
        return example | {loader.input_field: loader.fit(example[loader.input_field])}

    def field(self, slot: int, name: str) -> np.ndarray:
        field, start = self.fields[name], int(self.starts[name][slot])
        shape = field.shape(self.sizes[slot].tolist())
        if name not in self.row_counts:
            return np.ndarray(shape, field.stored_type, self.files[name].bytes, start)
        padded: np.ndarray = np.full(shape, field.row_padding, field.stored_type)
        rows = padded[: self.row_counts[name][slot]]
        rows[:] = np.ndarray(rows.shape, rows.dtype, self.files[name].bytes, start)
        return padded

    def mask_search(self, slot: int, ids: Sequence[int]) -> MaskSearch:
        """Return a search of an example's mask, which is kept for later epochs if there is room."""
        if (search := self._searches.get(slot)) is None:
            search = MaskSearch(self.field(slot, "mask"), ids)
            if len(self._searches) * len(search.mask) * len(ids) < MOST_ROW_COUNTS:
                self._searches[slot] = search
        return search

    def patches(self, slots: np.ndarray, name: str, corners: np.ndarray, size: Size) -> np.ndarray:
        """Return one patch of an image field from each slot. `corners` is [count, 2]: top, left."""
        field, source = self.fields[name], self.files[name].bytes
        batch = aligned_array((len(slots), *field.shape(size)), field.stored_type)
        _, row_bytes, pixel_bytes, _ = batch.strides
        tops, lefts = corners.T * field.spec.scale
        strides = self.sizes[slots, 1] * field.spec.scale * pixel_bytes
        firsts = self.starts[name][slots] + tops * strides + lefts * pixel_bytes
        starts = firsts[:, None] + strides[:, None] * np.arange(batch.shape[1])
        # An item of this view is a patch's row, and one starts at every byte of the file.
        rows = np.ndarray(len(source) - row_bytes + 1, f"V{row_bytes}", source, strides=[1])
        batch[:] = rows[starts.ravel()].view(batch.dtype).reshape(batch.shape)
        return batch


class Cache:
    """An example's slot is its place among the table's `rows` that it holds."""

    def __init__(self, entry: Entry, schema: Schema, rows: np.ndarray, damaged: int = 0) -> None:
        folder = entry(damaged)
        self.entry, self.schema, self.rows, self.inode = entry, schema, rows, folder.stat().st_ino
        with np.load(folder / "table.npz") as arrays:
            table = arrays["table"]
            row_counts = {name: arrays[f"{name} rows"] for name in _padded_fields(schema)}
        sizes, originals = table[:, :2], table[:, 4:] if table[:, 4:].any() else None
        self.is_repaired, self.is_reduced = table[:, 2:4].T > 0
        self.files = {name: CheckedFile(folder / f"{name}.bin") for name in schema.loaded}
        self.starts, self.dense = {}, {}
        # Examples that already have their final size are gathered in one call.
        is_dense = originals is None and not row_counts and (sizes == schema.size).all()
        for name, field in schema.loaded.items():
            shape = field.shape(sizes.T)
            if name in row_counts:
                shape = row_counts[name], *shape[1:]
            lengths = math.prod(shape) * np.dtype(field.stored_type).itemsize
            self.starts[name] = np.append(0, np.cumsum(lengths * (sizes[:, 0] > 0)))
            if schema.size and is_dense:
                values: np.ndarray = self.files[name].bytes.view(field.stored_type)
                self.dense[name] = values.reshape(-1, *field.shape(schema.size))
        self.stored = Stored(schema.loaded, self.files, self.starts, sizes, originals, row_counts)

    def is_intact(self, slots: np.ndarray) -> bool:
        return all(file.is_intact(self.starts[k], slots) for k, file in self.files.items())

    def reopened(self) -> "Cache":
        """Rebuilt, unless the files were only touched or another run has mended them."""
        is_corrupt = any(file.is_corrupt for file in self.files.values())
        return Cache(self.entry, self.schema, self.rows, self.inode * is_corrupt)


def open_cache(
    data: Data, rows: np.ndarray, wish: Wish, on_fault: OnFault, workers: Workers
) -> Cache | None:
    """Filled if need be. With "auto", None if that is unsafe or would fill the disk."""
    title = " and ".join(dict.fromkeys(data.table.splits[rows]))
    if data.table.corners is not None:  # scenes are read by window instead
        return None
    if wish is not True and not all(map(_file_of, _classes_of(data))):
        log.info("Not caching %s: a change to a class with no file would go unnoticed.", title)
        return None
    key = _key(data, rows)
    if wish is not True and not (cache_folder.cache_dir() / SECTION / key).exists():
        if wish == "if_filled":
            return None
        size, seconds = _estimated_cost(data, rows)
        wanted, free = 2 * size + SPARE_BYTES, cache_folder.free_bytes()
        if wanted > free:
            message = "Not caching %s: %s has %.1f GB free, and a safe margin needs %.1f."
            log.info(message, title, cache_folder.cache_dir(), free / 1e9, wanted / 1e9)
            return None
        if seconds > SHORT_WAIT:
            message = "Caching %s takes about %s and %.1f GB, once. loader.cache=false starts now."
            log.warning(message, title, tqdm.format_interval(seconds), size / 1e9)
    fill = partial(_fill, data, rows, partial(_loaded, data, rows, title, workers), on_fault)
    return Cache(partial(cache_folder.cached, SECTION, key, fill), data.schema, rows)


def _key(data: Data, rows: np.ndarray) -> str:
    table = data.table.take(rows)
    settings = {k: v for k, v in dataclasses.asdict(data.dataset).items() if k not in NOT_IN_KEY}
    columns = (*table.files, table.names, table.splits, table.records)
    examples = [storage.digest([each.tolist()]) for each in columns if each is not None]
    if annotations := table.annotations:
        examples.append(storage.digest(map(annotations.fingerprint, range(len(table)))))
        examples.append(repr(annotations.take(np.arange(0))))  # what all rows share
    files = dict.fromkeys([*table.common_files, *(name for each in table.files for name in each)])
    paths = (os.path.join(table.root, name) for name in files if name)
    stamps = storage.digest(decoding.stamps_of_all(paths))
    code = [*map(_file_of, _classes_of(data)), *LOADING_CODE]
    versions = [Path(path).read_bytes() for path in code if path]
    kind = [FORMAT, type(data.dataset), list(data.schema.loaded), table.shapes]
    kind += [data.geometry.reducible_resize, data.geometry.deferred_resize]
    kind.append(data.schema.raster and data.schema.raster.form)
    return storage.digest([*kind, *versions, settings, table.root, examples, stamps])


def _classes_of(data: Data) -> list[type]:
    """Return the classes whose code decides what is loaded."""
    classes: list[type] = [cls for cls in type(data.dataset).__mro__ if issubclass(cls, Dataset)]
    classes += [type(data.reader), ImageLoader]
    return [*classes, type(data.table.annotations)] if data.table.annotations else classes


def _file_of(kind: type) -> str | None:
    """None for a class from a notebook."""
    path = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return path if path and Path(path).is_file() else None


def _loaded(data: Data, rows: np.ndarray, title: str, workers: Workers) -> Loaded:
    job = Job(data)

    def load(some: np.ndarray) -> list[Example | DataError]:
        with workers.timed():
            clean = workers.run(job, some) or [None] * len(some)
            return [
                each or caught(data.load, row)
                for each, row in zip(clean, some.tolist(), strict=True)
            ]

    return parallel.in_chunks(
        load, rows, f"Caching {title}", max(parallel.cores(), 2 * workers.most)
    )


def _fill(
    data: Data, rows: np.ndarray, loaded: Callable[[], Loaded], on_fault: OnFault, folder: Path
) -> None:
    table = np.zeros((len(rows), 4 + len(images.Original._fields)), np.int64)
    fields = data.schema.loaded
    row_counts = {name: np.zeros(len(rows), np.int64) for name in _padded_fields(data.schema)}
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / f"{name}.bin").open("wb")) for name in fields}
        for slot, example in enumerate(loaded()):
            if isinstance(example, DataError):
                on_fault(rows[slot], example)
                continue
            table[slot, :4] = (
                *data.schema.size_of(example),
                REPAIRED in example,
                REDUCED in example,
            )
            table[slot, 4:] = example.get(ORIGINAL, 0)
            for name, field in fields.items():
                values: np.ndarray = np.ascontiguousarray(example[name], field.stored_type)
                if name in row_counts:
                    values = _without_padding(values, field)
                    row_counts[name][slot] = len(values)
                files[name].write(values.ravel().data)
    arrays: dict[str, Any] = {f"{name} rows": counts for name, counts in row_counts.items()}
    np.savez_compressed(folder / "table.npz", table=table, **arrays)


def _padded_fields(schema: Schema) -> list[str]:
    """Return the fields whose padding would take a large part of the cache."""
    fields = schema.loaded.items()
    return [
        name
        for name, field in fields
        if field.row_padding is not None and field.fixed_shape[0] > FEW_ROWS
    ]


def _without_padding(values: np.ndarray, field: Field) -> np.ndarray:
    is_used = (values != field.row_padding).reshape(len(values), -1).any(axis=1)
    return values[: np.flatnonzero(is_used).max(initial=-1) + 1]


def _estimated_cost(data: Data, rows: np.ndarray) -> tuple[float, float]:
    """Of filling the cache, in bytes and seconds."""

    def cost(row: int) -> tuple[float, float]:
        started, example = time.perf_counter(), caught(data.load, row)
        size = sum(each.nbytes for each in example.values()) if isinstance(example, dict) else 0
        return size, time.perf_counter() - started

    tried = rows[:: math.ceil(len(rows) / 32)].tolist()
    sizes, seconds = np.transpose(parallel.spread(cost, tried, parallel.cores()))
    return sizes.mean() * len(rows), np.median(seconds) * len(rows) / parallel.cores()
