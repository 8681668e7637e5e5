"""A digest of the data that a copy elsewhere shares."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pipelines.core.errors import DataError
from pipelines.datasets.source import Source
from pipelines.datasets.splits import Data
from pipelines.system import archives, storage

MOST_FILES_READ = 20_000
MOST_BYTES_READ = 1 << 30
BLOCK = 1 << 16


def fingerprint(data: Data) -> str:
    """Covers the labels, points and every file's size; and the contents, sampled if vast."""
    sources = [data.splits[split] for split in ("train", "val") if split in data.splits]
    labels = [storage.digest(_labels(source)) for source in sources]
    files = list(dict.fromkeys(path for source in sources for path in source.all_files()))
    sizes = list(map(_size, files))
    read = list(zip(files, sizes, strict=True))[:: math.ceil(len(files) / MOST_FILES_READ) or 1]
    stride = BLOCK * max(1, math.ceil(sum(size for _, size in read) / MOST_BYTES_READ))
    blocks = (block for path, size in read if size for block in _blocks(path, size, stride))
    return storage.digest([data.schema.classes, labels, sizes, storage.digest(blocks)])


def _labels(source: Source) -> Iterator[object]:
    yield from (column.tolist() for column in source.columns.values() if column.dtype.kind in "iuf")
    yield from map(source.given, range(source.count))


def _size(path: str | Path) -> int:
    try:
        return 0 if os.path.isdir(path) else archives.size_of(path)
    except OSError:
        return 0


def _blocks(path: str | Path, size: int, stride: int) -> Iterator[bytes]:
    # Loading reports a file that cannot be read.
    with suppress(OSError, DataError), archives.open_file(path) as file:
        for start in range(0, size, stride):
            file.seek(start)
            yield file.read(BLOCK)
