"""A disk cache of loaded examples, in memory-mapped files that runs share.

A cache entry is keyed on the examples that were read, and not on how they were split into train and
val, so all folds use the same entry. An entry is a folder with these files:

- FIELD.bin for each loaded field: the bytes of every example, one after another. A padded field,
  such as boxes, is stored without its padding.
- table.npz: the array `table`, with a row for each example and the columns that are named below.
  For each padded field it also has the array `FIELD rows`, with each example's number of rows.

An example's *position* is its index within the entry.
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

from pipelines.core import (
    DataError,
    Example,
    Schema,
    Size,
    catch_data_error,
    log,
    parallel,
    raster,
    resizing,
)
from pipelines.core.arrays import allocate_aligned_array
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
    georeference,
    geotiff,
    images,
    jpeg,
    masks,
    outlines,
    storage,
    tiff,
)
from pipelines.io.cache_folder import CheckedFile
from pipelines.loading.workers import WorkerJob, Workers

FORMAT_VERSION = 5
CACHE_SUBFOLDER = "decoded"

# The columns of `table` in table.npz.
HEIGHT = 0  # A bad example has a height of 0.
WIDTH = 1
SIZE_COLUMNS = slice(0, 2)  # The height and the width, at the frame's scale.
IS_REPAIRED = 2  # The file was damaged but usable.
IS_REDUCED = 3  # The image was decoded at a smaller scale.
ORIGINAL_COLUMNS = slice(4, None)  # An OriginalSize if the resize is left to the crop, else 0.

# With loader.cache=auto, this much disk space must be free beyond twice the entry's size.
MIN_SPARE_BYTES = 2 << 30
# The cost of filling the cache is estimated from this many examples.
NUM_ESTIMATE_EXAMPLES = 32
# The user is warned if filling the cache will take longer than this.
SLOW_FILL_SECONDS = 5
# The mask searches that stay in memory hold at most this many pixel counts, of 8 bytes each.
MAX_MASK_SEARCH_COUNTS = 1 << 23
# A field with up to this many rows is stored with its padding. That costs little space, and lets
# a batch be gathered in one call.
MAX_ROWS_WITH_PADDING = 64

# These settings choose the examples, which the key covers anyway, or apply after the cache.
SETTINGS_NOT_IN_KEY = {
    "root",
    "normalization",
    "num_classes",
    "limit",
    "raster",
    "colour_bands",
    "val_fraction",
    "folds",
    "fold",
    "group_column",
    "on_overlap",
    "similar_classes",
    "disagreements",
}
# The source code of these modules is part of the key, because it decides what is loaded.
LOADING_MODULES = (
    decoding,
    images,
    jpeg,
    tiff,
    geotiff,
    georeference,
    deep_formats,
    masks,
    outlines,
    raster,
    resizing,
    load_steps,
    geometry,
    mask_loading,
)

# Is called with the table row of an example that fails to load, and with the error.
BadRowHandler = Callable[[int, DataError], None]
# Returns an entry's folder, after filling it if it is missing or has the given (damaged) inode.
CacheEntryOpener = Callable[[int], Path]
# The values of loader.cache, and "if_filled", which uses an existing entry but creates none.
CacheMode = bool | Literal["auto", "if_filled"]


@dataclasses.dataclass(frozen=True)
class CachedExamples:
    """Reads examples from a cache entry's files. It is small enough to send to a worker process."""

    fields: Mapping[str, Field]
    files: Mapping[str, CheckedFile]
    offsets: Mapping[str, np.ndarray]  # For each field, the first byte of each example.
    sizes: np.ndarray  # [count, 2], as height and width.
    originals: np.ndarray | None  # Each example's OriginalSize, if the resize is deferred.
    row_counts: Mapping[str, np.ndarray]  # For each padded field, the rows of each example.
    _mask_searches: dict[int, MaskSearch] = dataclasses.field(default_factory=dict)

    def take(self, positions: np.ndarray) -> "CachedExamples":
        """Return the subset of the examples at these positions. No pixels are copied."""
        return CachedExamples(
            fields=self.fields,
            files=self.files,
            offsets={name: offsets[positions] for name, offsets in self.offsets.items()},
            sizes=self.sizes[positions],
            originals=None if self.originals is None else self.originals[positions],
            row_counts={name: counts[positions] for name, counts in self.row_counts.items()},
        )

    def read_example(self, position: int, loader: ImageLoader) -> Example | None:
        """Return one example as `loader` would load it, or None if it is a bad example."""
        if self.sizes[position, HEIGHT] == 0:
            return None

        example = {name: self.read_field(position, name) for name in self.fields}
        if self.originals is None:
            return example
        if loader.geometry.deferred_resize:
            return example | {ORIGINAL: self.originals[position]}
        # The entry was filled for training, which defers the resize. Evaluation resizes here.
        return example | {loader.input_field: loader.fit(example[loader.input_field])}

    def read_field(self, position: int, name: str) -> np.ndarray:
        """Return one field of one example: a view of the file, or a copy with padding restored."""
        field = self.fields[name]
        offset = int(self.offsets[name][position])
        shape = field.get_shape(self.sizes[position].tolist())
        if name not in self.row_counts:
            return np.ndarray(shape, field.stored_type, self.files[name].bytes, offset)

        padded: np.ndarray = np.full(shape, field.row_padding, field.stored_type)
        rows = padded[: self.row_counts[name][position]]
        rows[:] = np.ndarray(rows.shape, rows.dtype, self.files[name].bytes, offset)
        return padded

    def get_mask_search(self, position: int, class_ids: Sequence[int]) -> MaskSearch:
        """Return a search for these classes' pixels in an example's mask.

        The search is kept for later epochs, up to a limit on memory.
        """
        search = self._mask_searches.get(position)
        if search is None:
            search = MaskSearch(self.read_field(position, "mask"), class_ids)
            num_counts = len(self._mask_searches) * len(search.mask) * len(class_ids)
            if num_counts < MAX_MASK_SEARCH_COUNTS:
                self._mask_searches[position] = search
        return search

    def read_patches(
        self, positions: np.ndarray, name: str, corners: np.ndarray, size: Size
    ) -> np.ndarray:
        """Return a patch of an image field from each example: [count, height, width, channels].

        `corners` is [count, 2], as top and left. Each patch must be inside its image.
        """
        field = self.fields[name]
        file_bytes = self.files[name].bytes
        batch = allocate_aligned_array((len(positions), *field.get_shape(size)), field.stored_type)
        _, patch_row_bytes, pixel_bytes, _ = batch.strides

        # Find the byte offset of each row of each patch, as [count, height].
        tops, lefts = corners.T * field.spec.scale
        image_row_bytes = self.sizes[positions, WIDTH] * field.spec.scale * pixel_bytes
        patch_offsets = self.offsets[name][positions] + tops * image_row_bytes + lefts * pixel_bytes
        row_offsets = patch_offsets[:, None] + image_row_bytes[:, None] * np.arange(batch.shape[1])

        # In this view of the file, item i is the patch row that starts at byte i. So one indexing
        # operation copies all rows.
        num_items = len(file_bytes) - patch_row_bytes + 1
        rows = np.ndarray(num_items, f"V{patch_row_bytes}", file_bytes, strides=[1])
        batch[:] = rows[row_offsets.ravel()].view(batch.dtype).reshape(batch.shape)
        return batch


class Cache:
    """An open cache entry. The example at position i is row `rows[i]` of the table of examples."""

    def __init__(
        self, open_entry: CacheEntryOpener, schema: Schema, rows: np.ndarray, damaged_inode: int = 0
    ) -> None:
        """Open the entry, after filling it if it is missing or its folder has `damaged_inode`."""
        folder = open_entry(damaged_inode)
        self.open_entry = open_entry
        self.schema = schema
        self.rows = rows
        self.inode = folder.stat().st_ino

        with np.load(folder / "table.npz") as arrays:
            table = arrays["table"]
            row_counts = {name: arrays[f"{name} rows"] for name in _list_padded_fields(schema)}
        sizes = table[:, SIZE_COLUMNS]
        originals = table[:, ORIGINAL_COLUMNS] if table[:, ORIGINAL_COLUMNS].any() else None
        self.is_repaired = table[:, IS_REPAIRED] > 0
        self.is_reduced = table[:, IS_REDUCED] > 0

        self.files = {name: CheckedFile(folder / f"{name}.bin") for name in schema.loaded_fields}
        self.offsets = {
            name: _compute_offsets(field, sizes, row_counts.get(name))
            for name, field in schema.loaded_fields.items()
        }
        self.stored = CachedExamples(
            schema.loaded_fields, self.files, self.offsets, sizes, originals, row_counts
        )

        # If all examples already have their final size, each field is one [count, ...] array, from
        # which a batch is gathered in one call. Otherwise this stays empty.
        self.dense_arrays: dict[str, np.ndarray] = {}
        is_dense = originals is None and not row_counts and (sizes == schema.size).all()
        if schema.size and is_dense:
            for name, field in schema.loaded_fields.items():
                values: np.ndarray = self.files[name].bytes.view(field.stored_type)
                self.dense_arrays[name] = values.reshape(-1, *field.get_shape(schema.size))

    def is_intact(self, positions: np.ndarray) -> bool:
        """Return whether the files are unchanged, and these examples match their checksums."""
        return all(
            file.is_intact(self.offsets[name], positions) for name, file in self.files.items()
        )

    def reopen(self) -> "Cache":
        """Return the entry opened again, after rebuilding it if it is corrupt.

        It is not rebuilt if its files were only touched, or if another run has already rebuilt it.
        """
        is_corrupt = any(file.is_corrupt for file in self.files.values())
        damaged_inode = self.inode if is_corrupt else 0
        return Cache(self.open_entry, self.schema, self.rows, damaged_inode)


def _compute_offsets(field: Field, sizes: np.ndarray, row_counts: np.ndarray | None) -> np.ndarray:
    """Return each example's byte offset in a field's file, followed by the file's length.

    `sizes` is [count, 2]. `row_counts` is [count] for a field that is stored without its padding.
    """
    heights, widths = sizes.T
    shape = field.get_shape((heights, widths))
    if row_counts is not None:
        shape = (row_counts, *shape[1:])
    num_bytes = math.prod(shape) * np.dtype(field.stored_type).itemsize
    is_stored = sizes[:, HEIGHT] > 0
    return np.append(0, np.cumsum(np.where(is_stored, num_bytes, 0)))


def open_cache(
    data: Data, rows: np.ndarray, mode: CacheMode, on_bad_row: BadRowHandler, workers: Workers
) -> Cache | None:
    """Return the cache entry for these rows of the table, after filling it if it does not exist.

    Return None for scenes. Unless `mode` is True, also return None if the entry could become stale
    unnoticed, or if the disk has too little space for it.
    """
    split_names = " and ".join(dict.fromkeys(data.table.splits[rows]))
    if data.table.corners is not None:  # Scenes are read by window instead.
        return None

    is_forced = mode is True
    if not is_forced and not all(_find_source_file(cls) for cls in _list_loading_classes(data)):
        log.info(
            "Not caching %s: the dataset uses a class that has no source file, as in a notebook, "
            "so a change to it would go unnoticed. Set loader.cache=true to cache anyway.",
            split_names,
        )
        return None

    key = _compute_key(data, rows)
    if not is_forced and not (cache_folder.get_cache_dir() / CACHE_SUBFOLDER / key).exists():
        if mode == "if_filled":
            return None
        if not _decide_whether_to_fill(data, rows, split_names):
            return None

    load_examples = partial(_load_examples, data, rows, split_names, workers)
    fill_entry = partial(_fill_entry, data, rows, load_examples, on_bad_row)
    open_entry = partial(cache_folder.get_or_build_entry, CACHE_SUBFOLDER, key, fill_entry)
    return Cache(open_entry, data.schema, rows)


def _decide_whether_to_fill(data: Data, rows: np.ndarray, split_names: str) -> bool:
    """Return whether the disk has space to cache these rows. Log if not, or if it will be slow."""
    entry_bytes, seconds = _estimate_fill_cost(data, rows)
    required_bytes = 2 * entry_bytes + MIN_SPARE_BYTES
    free_bytes = cache_folder.get_free_bytes()
    if required_bytes > free_bytes:
        log.info(
            "Not caching %s: %s has %.1f GB free, and caching with a safe margin needs %.1f GB. "
            "Free some disk space, or set PIPELINES_CACHE_DIR to a folder on another disk.",
            split_names,
            cache_folder.get_cache_dir(),
            free_bytes / 1e9,
            required_bytes / 1e9,
        )
        return False

    if seconds > SLOW_FILL_SECONDS:
        log.warning(
            "Caching %s takes about %s and %.1f GB, and is done only once. "
            "To start at once without the cache, set loader.cache=false.",
            split_names,
            tqdm.format_interval(seconds),
            entry_bytes / 1e9,
        )
    return True


def _compute_key(data: Data, rows: np.ndarray) -> str:
    """Return a hash of the examples, files, settings and code that decide these rows' contents."""
    table = data.table.take(rows)
    settings = {
        name: value
        for name, value in dataclasses.asdict(data.dataset).items()
        if name not in SETTINGS_NOT_IN_KEY
    }

    columns = (*table.files, table.names, table.splits, table.records)
    example_hashes = [
        storage.compute_digest([column.tolist()]) for column in columns if column is not None
    ]
    annotations = table.annotations
    if annotations:
        example_hashes.append(
            storage.compute_digest(map(annotations.compute_fingerprint, range(len(table))))
        )
        # With no rows, the repr shows only what all rows have in common.
        example_hashes.append(repr(annotations.take(np.arange(0))))

    example_files = (name for column in table.files for name in column)
    file_names = dict.fromkeys([*table.common_files, *example_files])
    paths = (os.path.join(table.root, name) for name in file_names if name)
    file_stamps = storage.compute_digest(decoding.iterate_image_stamps(paths))

    source_files = [_find_source_file(cls) for cls in _list_loading_classes(data)]
    source_files += [module.__file__ for module in LOADING_MODULES]
    source_code = [Path(path).read_bytes() for path in source_files if path]

    entry_layout = [
        FORMAT_VERSION,
        type(data.dataset),
        list(data.schema.loaded_fields),
        table.shapes,
        data.geometry.reducible_resize,
        data.geometry.deferred_resize,
        data.schema.raster.form if data.schema.raster else None,
    ]
    return storage.compute_digest(
        [*entry_layout, *source_code, settings, table.root, example_hashes, file_stamps]
    )


def _list_loading_classes(data: Data) -> list[type]:
    """Return the classes whose code decides what is loaded."""
    classes: list[type] = [cls for cls in type(data.dataset).__mro__ if issubclass(cls, Dataset)]
    classes += [type(data.reader), ImageLoader]
    if data.table.annotations:
        classes.append(type(data.table.annotations))
    return classes


def _find_source_file(cls: type) -> str | None:
    """Return the path of the file that defines a class, or None for a class from a notebook."""
    path = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return path if path and Path(path).is_file() else None


def _load_examples(
    data: Data, rows: np.ndarray, split_names: str, workers: Workers
) -> Iterator[Example | DataError]:
    """Load these rows in parallel with a progress bar, and yield each example or error in order."""
    job = WorkerJob(data)

    def load_chunk(chunk_rows: np.ndarray) -> list[Example | DataError]:
        """Load some rows, in a worker if possible. A bad row gives its error in place of data."""
        with workers.measure_load():
            worker_examples = workers.run(job, chunk_rows)
            if not worker_examples:
                worker_examples = [None] * len(chunk_rows)

            # This process loads whatever no worker has loaded, and so sees any error itself.
            return [
                example if example else catch_data_error(data.load, row)
                for example, row in zip(worker_examples, chunk_rows.tolist(), strict=True)
            ]

    num_threads = max(parallel.count_cores(), 2 * workers.max_count)
    return parallel.map_in_chunks(load_chunk, rows, f"Caching {split_names}", num_threads)


def _fill_entry(
    data: Data,
    rows: np.ndarray,
    load_examples: Callable[[], Iterator[Example | DataError]],
    on_bad_row: BadRowHandler,
    folder: Path,
) -> None:
    """Write a cache entry's files to `folder`, and call `on_bad_row` for each bad example."""
    table = np.zeros(
        (len(rows), ORIGINAL_COLUMNS.start + len(images.OriginalSize._fields)), np.int64
    )
    fields = data.schema.loaded_fields
    row_counts = {name: np.zeros(len(rows), np.int64) for name in _list_padded_fields(data.schema)}

    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / f"{name}.bin").open("wb")) for name in fields}
        for position, example in enumerate(load_examples()):
            if isinstance(example, DataError):
                on_bad_row(rows[position], example)
                continue

            table[position, SIZE_COLUMNS] = data.schema.get_example_size(example)
            table[position, IS_REPAIRED] = REPAIRED in example
            table[position, IS_REDUCED] = REDUCED in example
            table[position, ORIGINAL_COLUMNS] = example.get(ORIGINAL, 0)

            for name, field in fields.items():
                values: np.ndarray = np.ascontiguousarray(example[name], field.stored_type)
                if name in row_counts:
                    values = _strip_padding(values, field)
                    row_counts[name][position] = len(values)
                files[name].write(values.ravel().data)

    arrays: dict[str, Any] = {f"{name} rows": counts for name, counts in row_counts.items()}
    np.savez_compressed(folder / "table.npz", table=table, **arrays)


def _list_padded_fields(schema: Schema) -> list[str]:
    """Return the names of the fields whose padding would take a large part of the cache."""
    return [
        name
        for name, field in schema.loaded_fields.items()
        if field.row_padding is not None and field.fixed_shape[0] > MAX_ROWS_WITH_PADDING
    ]


def _strip_padding(values: np.ndarray, field: Field) -> np.ndarray:
    """Return one example's [rows, ...] values without the padding rows at their end."""
    is_used = (values != field.row_padding).reshape(len(values), -1).any(axis=1)
    last_used_row = np.flatnonzero(is_used).max(initial=-1)
    return values[: last_used_row + 1]


def _estimate_fill_cost(data: Data, rows: np.ndarray) -> tuple[float, float]:
    """Return the estimated bytes and seconds needed to cache these rows, by loading a few."""

    def measure_row(row: int) -> tuple[float, float]:
        """Load one row, and return its size in bytes and the seconds that loading took."""
        start_time = time.perf_counter()
        example = catch_data_error(data.load, row)
        num_bytes = 0
        if isinstance(example, dict):
            num_bytes = sum(values.nbytes for values in example.values())
        return num_bytes, time.perf_counter() - start_time

    sample_rows = rows[:: math.ceil(len(rows) / NUM_ESTIMATE_EXAMPLES)].tolist()
    byte_counts, seconds = np.transpose(
        parallel.map_in_threads(measure_row, sample_rows, parallel.count_cores())
    )
    return byte_counts.mean() * len(rows), np.median(seconds) * len(rows) / parallel.count_cores()
