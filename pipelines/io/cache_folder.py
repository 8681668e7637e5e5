"""The cache folder. Each entry is built once, with checksums, and is rebuilt if it is damaged."""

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

# For each file of an entry, this lists its size and then a hash of each block.
CHECKSUMS_FILE = ".checksums.json"
BLOCK_BYTES = 1 << 19
# Opening an entry verifies the contents of this many files, up to this size. For the others it
# compares only the size. `CheckedFile` verifies a large file as it is read.
MAX_FILES_CHECKED_ON_OPEN = 2000
MAX_BYTES_CHECKED_ON_OPEN = 16 << 20
FREE_SPACE_HINT = (
    "Free some disk space with `pipelines cache clear=true`, "
    "or set PIPELINES_CACHE_DIR to a folder on another disk."
)


def get_cache_dir() -> Path:
    """Return the cache folder: PIPELINES_CACHE_DIR if it is set, or else the platform's default."""
    configured_path = os.environ.get("PIPELINES_CACHE_DIR")
    if configured_path:
        return Path(configured_path).expanduser().absolute()
    return platformdirs.user_cache_path("image-pipelines")


def is_writable() -> bool:
    """Return whether the cache folder can be written to, after trying to create it."""
    with suppress(OSError):
        get_cache_dir().mkdir(parents=True, exist_ok=True)
    return os.access(get_cache_dir(), os.W_OK)


def get_free_bytes() -> int:
    """Return the free bytes on the cache's disk, or 0 if the cache cannot be written to."""
    return shutil.disk_usage(get_cache_dir()).free if is_writable() else 0


@contextmanager
def explain_full_disk() -> Iterator[None]:
    """Turn an out-of-space `OSError` into a `UserError` that says how to free or move the cache."""
    try:
        yield
    except OSError as error:
        if error.errno not in storage.NO_SPACE_ERRNOS:
            raise
        raise UserError(f"{get_cache_dir()}: {error.strerror}. {FREE_SPACE_HINT}") from error


def find_entry(section: str, key: str) -> Path | None:
    """Return the folder of a cache entry, or None if the entry is absent or damaged."""
    folder = get_cache_dir() / section / key
    return folder if _is_entry_intact(folder, damaged_inode=0) else None


def get_or_build_entry(
    section: str, key: str, build: Callable[[Path], None], damaged_inode: int = 0
) -> Path:
    """Return the folder of a cache entry, after filling it with `build` if it is absent or damaged.

    `damaged_inode` is the inode of a folder in which the caller found damage. That folder is
    rebuilt, unless another process has already replaced it.
    """
    folder = get_cache_dir() / section / key
    if _is_entry_intact(folder, damaged_inode):
        return folder
    if not is_writable():
        raise UserError(
            f"Cannot write to {get_cache_dir()}. Set PIPELINES_CACHE_DIR to a writable folder."
        )

    with explain_full_disk(), storage.hold_lock(storage.get_hidden_sibling(folder, "lock")):
        # Another process may have built the entry while this one waited for the lock.
        if not _is_entry_intact(folder, damaged_inode):
            if folder.exists():
                log.warning("The cache entry %s is damaged, so it is rebuilt.", folder)
            with storage.open_atomic_folder(folder) as scratch:
                build(scratch)
                _write_checksums(scratch)
    return folder


class CheckedFile:
    """A memory-mapped file of a cache entry, whose blocks are verified when they are first needed.

    Opening is therefore instant, whatever the size. Call `is_intact` before reading from `bytes`.
    """

    def __init__(self, path: Path) -> None:
        """Load the expected size and block checksums of one cache file."""
        checksums = json.loads((path.parent / CHECKSUMS_FILE).read_bytes())
        self.size, *self.block_hashes = checksums[path.name]
        self.path = path
        self.stamp = storage.get_file_stamp(path)
        self.bytes = _map_file(path)
        self.unchecked_blocks = set(range(len(self.block_hashes)))
        self.is_corrupt = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as an object with only `bytes`, which a worker maps for itself.

        The main process does the verifying.
        """
        return _map_in_worker, (self.path, self.stamp)

    def is_intact(self, starts: np.ndarray, rows: np.ndarray) -> bool:
        """Return whether the bytes from `starts[row]` to `starts[row + 1]` are valid for all rows.

        A wrong checksum also sets `is_corrupt`. A changed stamp alone does not.
        """
        # This comes first, because reading the map of a truncated file kills the process.
        if storage.get_file_stamp(self.path) != self.stamp:
            return False
        if not self.unchecked_blocks:
            return True

        spans = zip(starts[rows].tolist(), starts[rows + 1].tolist(), strict=True)
        needed_blocks = {
            block
            for start, end in spans
            for block in range(start // BLOCK_BYTES, -(-end // BLOCK_BYTES))
        }
        blocks_to_check = self.unchecked_blocks & needed_blocks
        for block in blocks_to_check:
            content = self.bytes[block * BLOCK_BYTES : (block + 1) * BLOCK_BYTES]
            if xxh3_64_intdigest(content.data) != self.block_hashes[block]:
                self.is_corrupt = True
                return False
        self.unchecked_blocks -= blocks_to_check
        return True


def _map_file(path: Path) -> np.ndarray:
    """Return a file's bytes as a read-only, memory-mapped uint8 array."""
    if not path.stat().st_size:  # An empty file cannot be mapped.
        return np.zeros(0, np.uint8)
    return np.asarray(np.memmap(path, np.uint8, "r"))


@functools.cache
def _map_in_worker(path: Path, stamp: object) -> SimpleNamespace:
    """Map a `CheckedFile`'s bytes once in a worker, or raise a `UserError` if the file changed."""
    storage.require_unchanged(path, stamp)
    return SimpleNamespace(bytes=_map_file(path))


def _is_entry_intact(folder: Path, damaged_inode: int) -> bool:
    """Return whether a cache entry exists, matches its checksums and is not the damaged one."""
    with suppress(OSError, ValueError):
        checksums_by_name = json.loads((folder / CHECKSUMS_FILE).read_bytes())
        for index, (name, checksums) in enumerate(checksums_by_name.items()):
            path = folder / name
            size = checksums[0]
            if path.stat().st_size != size:
                return False
            checks_content = size <= MAX_BYTES_CHECKED_ON_OPEN and index < MAX_FILES_CHECKED_ON_OPEN
            if checks_content and _compute_checksums(path) != checksums:
                return False
        return folder.stat().st_ino != damaged_inode
    return False


def _write_checksums(folder: Path) -> None:
    """Write the checksums file for all the files in a new cache entry."""
    checksums_by_name = {
        path.relative_to(folder).as_posix(): _compute_checksums(path)
        for path in folder.rglob("*")
        if path.is_file()
    }
    storage.write_json(folder / CHECKSUMS_FILE, checksums_by_name)


def _compute_checksums(path: Path) -> list[int]:
    """Return a file's size, followed by the hash of each of its blocks."""
    block_hashes = []
    with path.open("rb") as file:
        while block := file.read(BLOCK_BYTES):
            block_hashes.append(xxh3_64_intdigest(block))
        return [file.tell(), *block_hashes]
