"""The manifest: hashes that identify each example after it is moved, edited or relabelled."""

import functools
import math
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from pipelines.core import DataError, parallel
from pipelines.core.names import format_list
from pipelines.data.annotations.base import AnnotationColumn
from pipelines.data.data import Data
from pipelines.data.examples import Examples, to_object_array
from pipelines.io import archives
from pipelines.io.spreadsheet import escape_cell

# The contents of about this many examples are hashed. The rest go by file name and size.
MAX_READ_EXAMPLES = 100_000
# The same limit for examples that have no file, and must therefore be loaded.
MAX_LOADED_EXAMPLES = 2_000
MAX_READ_BYTES = 1 << 30
BLOCK_BYTES = 1 << 14

# The columns of `Manifest.hashes`. An example is identified by IMAGE, the hash of its first
# image's bytes, and never by its label or its path.
IS_READ = 0  # whether the example's contents were read
IMAGE = 1
LABELS = 2
FILES = 3  # the first of the columns that have a hash or a size for each file

# A step and a byte limit: one example in every `step` is read, up to that many bytes of each file.
Sampling = tuple[int, int]


@dataclass(frozen=True)
class Manifest:
    """The names and hashes of a set of examples, which a run saves to notice changes later."""

    names: np.ndarray  # escaped as they are in a CSV file
    hashes: np.ndarray  # [examples, FILES + files of an example], with the columns above
    common_hashes: dict[str, int]  # the hash of each file that many examples read, by path
    sampling: Sampling

    def take(self, rows: np.ndarray) -> "Manifest":
        """Return a manifest with only these rows."""
        return replace(self, names=self.names[rows], hashes=self.hashes[rows])

    def equals(self, other: "Manifest", compared_rows: np.ndarray) -> bool:
        """Return whether two manifests have the same labels and files, and so the same batches.

        `compared_rows` selects the rows that the run used. The others may differ.
        """
        hashes = self.hashes[:, LABELS:]
        other_hashes = other.hashes[:, LABELS:]
        return (
            hashes.shape == other_hashes.shape
            and np.array_equal(hashes[compared_rows], other_hashes[compared_rows])
            and list(self.common_hashes.values()) == list(other.common_hashes.values())
        )


def choose_sampling(table: Examples, count: int) -> Sampling:
    """Choose how sparsely to read `count` of a table's examples, so that hashing stays quick."""
    container_bytes = sum(
        get_size_or_zero(os.path.join(table.root, name)) for name in table.containers
    )
    max_examples = MAX_READ_EXAMPLES if table.files else MAX_LOADED_EXAMPLES
    step_for_count = count / max_examples
    step_for_bytes = container_bytes * count / len(table) / MAX_READ_BYTES
    step = math.ceil(max(step_for_count, step_for_bytes))

    bytes_per_file = MAX_READ_BYTES * step // count // max(len(table.files), 1)
    return step, max(BLOCK_BYTES, bytes_per_file)


def build_manifest(
    data: Data, rows: np.ndarray, is_used: np.ndarray, sampling: Sampling
) -> Manifest:
    """Hash these rows of the table. Where `is_used` is false, a row's files are not hashed."""
    table = data.table
    step, max_read_bytes = sampling
    max_file_size = data.dataset.max_record_bytes
    get_cached_size = functools.lru_cache(maxsize=4096)(get_size_or_zero)

    def hash_row(row: int) -> list[int]:
        """Return one row of `Manifest.hashes`, with 0 in place of its LABELS hash."""
        key = _make_example_key(table, row)
        paths = [
            table.get_path(row, part) if column[row] else ""
            for part, column in enumerate(table.files)
        ]
        # Names and sizes stand in for the contents of an example that is not read.
        file_hashes = [get_cached_size(path) for path in paths]
        image_hash = _hash((key, file_hashes[:1]))

        is_read = _hash(key) % step == 0
        if is_read:
            with suppress(DataError):  # Loading reports the error.
                if table.get_record_index(row) >= 0:
                    file_hashes[0] = _hash(table.get_input_file(row))
                    image_hash = _hash(data.reader.get_encoded_image(table, row))
                elif any(paths):
                    file_hashes = [hash_file(path, max_read_bytes, max_file_size) for path in paths]
                    image_hash = file_hashes[0] or image_hash
                else:
                    image_hash = _hash(data.load(row)[data.schema.image_names[0]].tobytes())
        return [is_read, image_hash, 0, *file_hashes]

    hashes = np.zeros((len(rows), FILES + len(table.files)), np.uint64)
    row_hashes = parallel.map_with_progress(
        hash_row, rows[is_used].tolist(), "Hashing the examples"
    )
    hashes[is_used] = np.fromiter(row_hashes, (np.uint64, hashes.shape[1]))

    # Consecutive tiles of a scene have the same labels, which may be large.
    hash_labels = _hash if table.corners is None else functools.lru_cache(maxsize=1)(_hash)
    hashes[:, LABELS] = np.fromiter(map(hash_labels, _iterate_labels(data, rows)), np.uint64)

    names = to_object_array([escape_cell(name) for name in table.names[rows]])
    return Manifest(names, hashes, _hash_common_files(table), sampling)


def describe_changes(
    saved: Manifest, current: Manifest, is_compared: np.ndarray, table: Examples
) -> str:
    """Return a message that lists the examples added, removed, changed or relabelled.

    `is_compared` has an entry for each row of `saved`, and `table` has the rows of `current`.
    """
    changed_files = [
        name
        for name, file_hash in current.common_hashes.items()
        if saved.common_hashes.get(name) != file_hash
    ]
    relabelled = []
    saved_rows = {name: row for row, name in enumerate(saved.names)}
    for row, name in enumerate(current.names):
        saved_row = saved_rows.get(name)
        if saved_row is None or not is_compared[saved_row]:
            continue
        current_hashes = current.hashes[row]
        saved_hashes = saved.hashes[saved_row]
        if current_hashes[LABELS] != saved_hashes[LABELS]:
            relabelled.append(name)
        for part, file_hash in enumerate(current_hashes[FILES:]):
            if file_hash not in saved_hashes[FILES:]:
                file = table.get_location(row) if table.containers else table.files[part][row]
                changed_files.append(file)

    count_changes = Counter(current.names)
    count_changes.subtract(saved.names)
    names_by_change = {
        "Added": [name for name, count in count_changes.items() if count > 0],
        "Removed": [name for name, count in count_changes.items() if count < 0],
        "Changed": list(dict.fromkeys(changed_files)),
        "Relabelled": list(dict.fromkeys(relabelled)),
    }
    sentences = [
        f"{change}: {format_list(names)}." for change, names in names_by_change.items() if names
    ]
    if not sentences:
        return "Its examples are in another order."
    return " ".join(sentences)


def _make_example_key(table: Examples, row: int) -> str:
    """Return a name for a row that stays the same when its file moves to another class folder."""
    path = table.files[0][row] if table.files else ""
    file_name: str = os.path.basename(path)
    if table.get_record_index(row) >= 0:
        return f"{file_name}#{table.get_record_index(row)}"
    if file_name:
        return file_name
    return f"{table.splits[row]} {table.names[row]} {table.root}"


def _iterate_labels(data: Data, rows: np.ndarray) -> Iterator[object]:
    """Return, for each row, a tuple of its annotation's fingerprint and its numeric columns."""
    numeric_columns = [
        _iterate_column(data, name, rows)
        for name, column in data.table.columns.items()
        if column.dtype.kind in "iufb"
    ]
    return zip(_iterate_fingerprints(data.table.annotations, rows), *numeric_columns, strict=True)


def _iterate_column(data: Data, name: str, rows: np.ndarray) -> Iterator[object]:
    """Return each row's value in a numeric column, in the form in which it is hashed.

    Classes and tags are given by name, so that a new class does not change the other rows' hashes.
    """
    column = data.table.columns[name][rows]
    class_names = getattr(data.schema.fields.get(name), "classes", ())
    if name == data.schema.class_field:
        return (class_names[class_index] for class_index in column.tolist())
    if class_names and column.ndim == 2:
        return (
            [(class_names[index], float(vector[index])) for index in np.flatnonzero(vector)]
            for vector in column
        )
    return (value.tobytes() for value in column)


def _iterate_fingerprints(
    annotations: AnnotationColumn | None, rows: np.ndarray
) -> Iterator[bytes]:
    """Yield the fingerprint of each row's annotation, or empty bytes if there are no annotations.

    The tiles of a scene share one annotation, which may be large, so its fingerprint is reused.
    """
    previous_value = None
    fingerprint = b""
    for row in rows.tolist():
        if annotations and annotations.values[row] is not previous_value:
            previous_value = annotations.values[row]
            fingerprint = annotations.compute_fingerprint(row)
        yield fingerprint


def _hash_common_files(table: Examples) -> dict[str, int]:
    """Return the hash of each file that many examples read, by path."""
    max_read_bytes = MAX_READ_BYTES // max(len(table.common_files), 1)
    return {
        file: hash_file(os.path.join(table.root, file), max_read_bytes, math.inf)
        for file in table.common_files
    }


def hash_file(path: str, max_read_bytes: int, max_file_size: float) -> int:
    """Hash a file's size and up to `max_read_bytes` of it, in evenly spread blocks.

    A file over `max_file_size` is never opened. An empty or missing file gives 0.
    """
    size = get_size_or_zero(path)
    if not size:
        return 0

    hasher = xxh3_64(b"%d" % size)
    if size <= max_file_size:
        stride = BLOCK_BYTES * math.ceil(size / max_read_bytes)
        for block in read_blocks(path, BLOCK_BYTES, stride, size):
            hasher.update(block)
    return hasher.intdigest()


def read_blocks(path: str, length: int, stride: int, size: int) -> Iterator[bytes]:
    """Yield `length` bytes at every `stride` bytes of a file whose size is `size`.

    A read error ends the blocks silently, because loading reports it.
    """
    if not size:
        return
    with suppress(OSError, DataError), archives.open_file(path) as file:
        for start in range(0, size, stride):
            file.seek(start)
            yield file.read(length)


def get_size_or_zero(path: str) -> int:
    """Return a file's size in bytes, or 0 for a folder or a file that cannot be accessed."""
    try:
        return 0 if os.path.isdir(path) else archives.get_file_size(path)
    except OSError:
        return 0


def _hash(value: Any) -> int:
    """Return a 64-bit hash of bytes, or of the ASCII repr of any other value."""
    return xxh3_64_intdigest(value if isinstance(value, bytes) else ascii(value).encode())
