"""The cache folder. An entry is built once, with checksums, and again if it is damaged."""

import functools
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import platformdirs
from xxhash import xxh3_64_intdigest

from pipelines.core import UserError, log
from pipelines.io import storage

CHECKSUMS = ".checksums.json"  # for each file: its size, then a hash of each block
BLOCK = 1 << 19
CHECKED_AT_ONCE = 16 << 20  # a larger file is checked as it is read
MOST_FILES_CHECKED = 2000  # by their contents at each opening; the rest by their size
MAKE_ROOM = (
    "Free some room with `pipelines cache clear=true`, or set PIPELINES_CACHE_DIR elsewhere."
)


def cache_dir() -> Path:
    chosen = os.environ.get("PIPELINES_CACHE_DIR")
    if chosen:
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_cache_path("image-pipelines")


def is_writable() -> bool:
    with suppress(OSError):
        cache_dir().mkdir(parents=True, exist_ok=True)
    return os.access(cache_dir(), os.W_OK)


def free_bytes() -> int:
    return shutil.disk_usage(cache_dir()).free if is_writable() else 0


@contextmanager
def room_explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in storage.NO_ROOM:
            raise
        raise UserError(f"{cache_dir()}: {error.strerror}. {MAKE_ROOM}") from error


def find(section: str, key: str) -> Path | None:
    """Return an entry's folder, or None if it is absent or damaged."""
    folder = cache_dir() / section / key
    return folder if _is_intact(folder, 0) else None


def cached(section: str, key: str, build: Callable[[Path], None], damaged: int = 0) -> Path:
    """An entry's folder. `damaged` is the inode of a folder in which the caller found damage."""
    folder = cache_dir() / section / key
    if _is_intact(folder, damaged):
        return folder
    if not is_writable():
        raise UserError(f"Cannot write to {cache_dir()}. Set PIPELINES_CACHE_DIR elsewhere.")
    with room_explained(), storage.locked(storage.beside(folder, "lock")):
        if not _is_intact(folder, damaged):
            if folder.exists():
                log.warning("The cache entry %s is damaged, so it is rebuilt.", folder)
            with storage.atomic_folder(folder) as partial:
                build(partial)
                files = (path for path in partial.rglob("*") if path.is_file())
                sums = {path.relative_to(partial).as_posix(): _checksums(path) for path in files}
                storage.write_json(partial / CHECKSUMS, sums)
    return folder


class CheckedFile:
    """An entry's file, memory-mapped. It opens at once: a block is checked when first read."""

    def __init__(self, path: Path) -> None:
        self.size, *self.hashes = json.loads((path.parent / CHECKSUMS).read_bytes())[path.name]
        self.path, self.stamp, self.bytes = path, storage.stamp(path), _mapped(path)
        self.unchecked = set(range(len(self.hashes)))
        self.is_corrupt = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets only the bytes, which it maps for itself. They are checked here."""
        return _mapped_once, (self.path, self.stamp)

    def is_intact(self, starts: np.ndarray, rows: np.ndarray) -> bool:
        """Whether the bytes from starts[row] to starts[row + 1] are, for each of the rows."""
        # First, since reading a map whose file was cut kills the process.
        if storage.stamp(self.path) != self.stamp:
            return False
        if not self.unchecked:
            return True
        spans = zip(starts[rows].tolist(), starts[rows + 1].tolist(), strict=True)
        wanted = self.unchecked & {at for a, b in spans for at in range(a // BLOCK, -(-b // BLOCK))}
        for at in wanted:
            if xxh3_64_intdigest(self.bytes[at * BLOCK :][:BLOCK].data) != self.hashes[at]:
                self.is_corrupt = True
                return False
        self.unchecked -= wanted
        return True


def _mapped(path: Path) -> np.ndarray:
    return np.asarray(np.memmap(path, np.uint8, "r") if path.stat().st_size else [], np.uint8)


@functools.cache
def _mapped_once(path: Path, stamp: object) -> SimpleNamespace:
    storage.require_unchanged(path, stamp)
    return SimpleNamespace(bytes=_mapped(path))


def _is_intact(folder: Path, damaged: int) -> bool:
    with suppress(OSError, ValueError):
        for at, (name, sums) in enumerate(json.loads((folder / CHECKSUMS).read_bytes()).items()):
            is_read = sums[0] <= CHECKED_AT_ONCE and at < MOST_FILES_CHECKED
            path = folder / name
            if path.stat().st_size != sums[0] or (is_read and _checksums(path) != sums):
                return False
        return folder.stat().st_ino != damaged
    return False


def _checksums(path: Path) -> list[int]:
    with path.open("rb") as file:
        hashes = list(map(xxh3_64_intdigest, iter(lambda: file.read(BLOCK), b"")))
        return [file.tell(), *hashes]
