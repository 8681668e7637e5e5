"""The cache folder. An entry is built once, with checksums, and again if it is damaged."""

import json
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs
from xxhash import xxh3_64_intdigest

from pipelines.core.errors import UserError
from pipelines.system import storage

log = logging.getLogger(__name__)
CHECKSUMS = ".checksums.json"  # for each file: its size, then a hash of each block
BLOCK = 1 << 19
CHECKED_AT_ONCE = 16 << 20  # a larger file is checked as it is read
MOST_FILES_CHECKED = 2000  # by their contents at each opening; the rest by their size


def cache_dir() -> Path:
    chosen = os.environ.get("PIPELINES_CACHE_DIR")
    if chosen:
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_cache_path("image-pipelines")


def is_writable() -> bool:
    with suppress(OSError):
        cache_dir().mkdir(parents=True, exist_ok=True)
    return os.access(cache_dir(), os.W_OK)


def cached(
    section: str, key: str, build: Callable[[Path], None], damaged: int | None = None
) -> Path:
    """An entry's folder. `damaged` is the inode of a folder in which the caller found damage."""
    folder = cache_dir() / section / key
    if _is_intact(folder, damaged):
        return folder
    if not is_writable():
        raise UserError(f"Cannot write to {cache_dir()}. Set PIPELINES_CACHE_DIR elsewhere.")
    with storage.locked(storage.beside(folder, "lock")):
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
    """A file of an entry, memory-mapped. Each block is checked when it is first wanted."""

    def __init__(self, path: Path) -> None:
        self.size, *self.hashes = json.loads((path.parent / CHECKSUMS).read_bytes())[path.name]
        self.bytes = _mapped(path)
        self.path, self.stamp = path, storage.stamp(path)
        self.unchecked = set(range(len(self.hashes)))
        self.is_corrupt = False

    def is_intact(self, starts: np.ndarray, rows: np.ndarray) -> bool:
        """Whether the bytes from starts[row] to starts[row + 1] are, for each of the rows."""
        # First, since reading a map whose file was cut kills the process.
        if storage.stamp(self.path) != self.stamp:
            return False
        if not self.unchecked:
            return True
        spans = zip(starts[rows].tolist(), starts[rows + 1].tolist(), strict=True)
        wanted = self.unchecked & {at for a, b in spans for at in range(a // BLOCK, -(-b // BLOCK))}
        if any(_hash(self.bytes, block) != self.hashes[block] for block in wanted):
            self.is_corrupt = True
            return False
        self.unchecked -= wanted
        return True


def _is_intact(folder: Path, damaged: int | None) -> bool:
    try:
        return folder.stat().st_ino != damaged and all(
            (folder / name).stat().st_size == sums[0]
            and (
                sums[0] > CHECKED_AT_ONCE
                or at >= MOST_FILES_CHECKED
                or _checksums(folder / name) == sums
            )
            for at, (name, sums) in enumerate(json.loads((folder / CHECKSUMS).read_bytes()).items())
        )
    except (OSError, ValueError):
        return False


def _checksums(path: Path) -> list[int]:
    with path.open("rb") as file:
        hashes = list(map(xxh3_64_intdigest, iter(lambda: file.read(BLOCK), b"")))
        return [file.tell(), *hashes]


def _hash(content: np.ndarray, block: int) -> int:
    return xxh3_64_intdigest(content[block * BLOCK : (block + 1) * BLOCK].data)


def _mapped(path: Path) -> np.ndarray:
    return np.asarray(np.memmap(path, np.uint8, "r") if path.stat().st_size else [], np.uint8)
