"""Each example's fingerprint, by which it is known after a move, an edit or a new label."""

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
from pipelines.core.names import some
from pipelines.data.annotations.base import AnnotationColumn
from pipelines.data.data import Data
from pipelines.data.examples import Examples, texts
from pipelines.io import archives
from pipelines.io.spreadsheet import inert

MOST_READ = 100_000  # examples; the others go by their files' names and sizes
MOST_LOADED = 2_000  # of those that have no file of their own
MOST_BYTES = 1 << 30
BLOCK = 1 << 14
# An example is its first image's bytes, and never its label or its path.
IS_READ, IMAGE, LABELS, FILES = range(4)
Sampling = tuple[int, int]  # one example in so many is read, and so many bytes of each file


@dataclass(frozen=True)
class Manifest:
    names: np.ndarray  # as a CSV file has them
    hashes: np.ndarray  # a row an example: the columns above, then one for each of its files
    common: dict[str, int]  # of the files that examples have in common
    sampling: Sampling

    def take(self, rows: np.ndarray) -> "Manifest":
        return replace(self, names=self.names[rows], hashes=self.hashes[rows])

    def equals(self, other: "Manifest", compared: np.ndarray) -> bool:
        """Whether it gives the same batches. Only the `compared` rows were used."""
        ours, theirs = self.hashes[:, LABELS:], other.hashes[:, LABELS:]
        is_alike = ours.shape == theirs.shape and np.array_equal(ours[compared], theirs[compared])
        return is_alike and list(self.common.values()) == list(other.common.values())


def sampling_for(table: Examples, count: int) -> Sampling:
    in_records = sum(size_or_zero(os.path.join(table.root, name)) for name in table.containers)
    most = MOST_READ if table.files else MOST_LOADED
    step = math.ceil(max(count / most, in_records * count / len(table) / MOST_BYTES))
    return step, max(BLOCK, MOST_BYTES * step // count // max(len(table.files), 1))


def manifest_of(data: Data, rows: np.ndarray, used: np.ndarray, sampling: Sampling) -> Manifest:
    """Of these rows of the table. Those that are not `used` only have their names."""
    table, limit, (step, most_bytes) = data.table, data.dataset.max_record_bytes, sampling
    size_of = functools.lru_cache(maxsize=4096)(size_or_zero)

    def hashes_of(row: int) -> list[int]:
        key, is_record = _key(table, row), table.record(row) >= 0
        paths = [table.path(row, at) if own[row] else "" for at, own in enumerate(table.files)]
        files = list(map(size_of, paths))
        image, is_read = _hash((key, files[:1])), _hash(key) % step == 0
        with suppress(DataError):  # loading reports it
            if is_read and is_record:
                files[0] = _hash(table.file(row))
                image = _hash(data.reader.encoded_image(table, row))
            elif is_read and any(paths):
                files = [_of_file(path, most_bytes, limit) for path in paths]
                image = files[0] or image
            elif is_read:
                image = _hash(data.load(row)[data.schema.images[0]].tobytes())
        return [is_read, image, 0, *files]

    hashes = np.zeros((len(rows), FILES + len(table.files)), np.uint64)
    found = parallel.each(hashes_of, rows[used].tolist(), "Noting the examples")
    hashes[used] = np.fromiter(found, (np.uint64, hashes.shape[1]))
    hash_label = _hash if table.corners is None else functools.lru_cache(maxsize=1)(_hash)
    hashes[:, LABELS] = np.fromiter(map(hash_label, _labels(data, rows)), np.uint64)
    most = MOST_BYTES // max(len(table.common_files), 1)
    common = {k: _of_file(os.path.join(table.root, k), most, math.inf) for k in table.common_files}
    return Manifest(texts(list(map(inert, table.names[rows]))), hashes, common, sampling)


def changes(then: Manifest, now: Manifest, compared: np.ndarray, table: Examples) -> str:
    """In words. `table` has the examples of `now`, and `compared` is of `then`."""
    before = {name: at for at, name in enumerate(then.names)}
    changed = [name for name, own in now.common.items() if then.common.get(name) != own]
    relabelled = []
    for row, name in enumerate(now.names):
        if (at := before.get(name)) is None or not compared[at]:
            continue
        ours, theirs = now.hashes[row], then.hashes[at]
        if ours[LABELS] != theirs[LABELS]:
            relabelled.append(name)
        for part in (part for part, own in enumerate(ours[FILES:]) if own not in theirs[FILES:]):
            changed.append(table.where(row) if table.containers else table.files[part][row])
    counts = Counter(now.names)
    counts.subtract(then.names)
    found = {
        "Added": [name for name, count in counts.items() if count > 0],
        "Removed": [name for name, count in counts.items() if count < 0],
        "Changed": list(dict.fromkeys(changed)),
        "Labelled otherwise": list(dict.fromkeys(relabelled)),
    }
    told = " ".join(f"{what}: {some(names)}." for what, names in found.items() if names)
    return told or "Its examples are in another order."


def _key(table: Examples, row: int) -> str:
    """What stays the same when a file moves to another class's folder."""
    if table.record(row) >= 0:
        return f"{os.path.basename(table.files[0][row])}#{table.record(row)}"
    own = table.files[0][row] if table.files else ""
    return os.path.basename(own) or f"{table.splits[row]} {table.names[row]} {table.root}"


def _labels(data: Data, rows: np.ndarray) -> Iterator[object]:
    """By name, so that a new class leaves the other examples' as they were."""
    table, schema = data.table, data.schema

    def values(name: str) -> Iterator[object]:
        column, names = table.columns[name][rows], getattr(schema.fields.get(name), "classes", ())
        if name == schema.class_field:
            return map(names.__getitem__, column.tolist())
        if names and column.ndim == 2:
            return ([(names[at], float(own[at])) for at in np.flatnonzero(own)] for own in column)
        return (own.tobytes() for own in column)

    numbers = [values(k) for k, column in table.columns.items() if column.dtype.kind in "iufb"]
    annotations = table.annotations
    return zip(_fingerprints(annotations, rows), *numbers, strict=True)


def _fingerprints(annotations: AnnotationColumn | None, rows: np.ndarray) -> Iterator[bytes]:
    """The tiles of a scene share one value, which may be large, so they share its bytes too."""
    previous, fingerprint = None, b""
    for row in rows.tolist():
        if annotations and annotations.values[row] is not previous:
            previous, fingerprint = annotations.values[row], annotations.fingerprint(row)
        yield fingerprint


def _of_file(path: str, most_bytes: int, limit: float) -> int:
    """Of evenly spread blocks, if it is large. One that is over the limit is never opened."""
    total = xxh3_64(b"%d" % (size := size_or_zero(path)))
    stride = BLOCK * math.ceil(size / most_bytes)
    for block in blocks_of(path, BLOCK, stride, size if size <= limit else 0):
        total.update(block)
    return total.intdigest() if size else 0


def blocks_of(path: str, length: int, stride: int, size: int) -> Iterator[bytes]:
    if size:
        with suppress(OSError, DataError), archives.open_file(path) as file:  # loading reports it
            for start in range(0, size, stride):
                file.seek(start)
                yield file.read(length)


def size_or_zero(path: str) -> int:
    try:
        return 0 if os.path.isdir(path) else archives.size_of(path)
    except OSError:
        return 0


def _hash(value: Any) -> int:
    return xxh3_64_intdigest(value if isinstance(value, bytes) else ascii(value).encode())
