"""Atomic writes, locks, hashes and file stamps.

A process that is killed during an atomic write leaves the old content or the new, and never a mix.
"""

import errno
import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from pipelines.core import UserError
from pipelines.core.names import to_printable

NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class DamagedFileError(UserError):
    """A file that this project wrote cannot be read, and cannot be rebuilt."""

    def __init__(self, path: Path, cause: object) -> None:
        """Build a message that names the damaged file and the remedy."""
        super().__init__(f"{path} is damaged ({cause}). Restore it from a backup.")


@contextmanager
def _name_path_in_errors(path: Path) -> Iterator[None]:
    """Make the `OSError` of a failed write name `path`.

    Such an error names no file, or names a scratch file that is gone when the user reads it.
    """
    try:
        yield
    except OSError as error:
        is_unnamed = error.filename is None and error.errno in NO_SPACE_ERRNOS
        names_scratch_file = f".{path.name}." in str(error.filename)
        if is_unnamed or names_scratch_file:
            error.filename = str(path)
        raise


@contextmanager
def open_atomic_file(path: Path, backup: Path | None = None) -> Iterator[IO[bytes]]:
    """Yield a binary scratch file that replaces `path` if the block succeeds.

    Missing folders are created. With `backup`, the file that was at `path` is moved there.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with _name_path_in_errors(path), scratch.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if backup and path.exists():
            path.replace(backup)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write text to a file atomically, as UTF-8."""
    with open_atomic_file(path) as file:
        file.write(to_printable(text).encode())


def copy_file(source: Path, destination: Path) -> None:
    """Copy a file's content atomically."""
    with open_atomic_file(destination) as file:
        file.write(source.read_bytes())


def append_bytes(path: Path, content: bytes) -> None:
    """Append bytes to a file, and wait until they are on the disk."""
    with _name_path_in_errors(path), path.open("ab") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_json(path: Path, value: object) -> None:
    """Write a value to a file atomically, as indented JSON."""
    write_text(path, json.dumps(value, indent=2) + "\n")


def read_versioned_json(path: Path, max_version: int) -> dict[str, Any]:
    """Return the JSON object in a file. Raise a `UserError` if it is damaged or too new.

    The object's "format" is its version, and counts as 0 if it is absent.
    """
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        version = int(content.get("format", 0))
    except (ValueError, AttributeError, TypeError) as error:
        raise DamagedFileError(path, error) from error
    require_format(path, version, max_version)
    return content


def require_format(path: Path, version: int, max_version: int) -> None:
    """Raise a `UserError` if a file's format version is newer than this release can read."""
    if version > max_version:
        raise UserError(
            f"{path} has format {version}, and this release reads up to {max_version}. "
            "Upgrade image-pipelines."
        )


@contextmanager
def hold_lock(lock_file: Path, busy_message: str | None = None) -> Iterator[None]:
    """Hold a lock between processes during the block. A killed process releases its lock.

    If the lock is taken, wait for it, or raise a `UserError` with `busy_message` if there is one.
    """
    lock = FileLock(lock_file)
    try:
        lock.acquire(timeout=0 if busy_message else -1)
    except Timeout as error:
        raise UserError(busy_message) from error
    try:
        yield
    finally:
        lock_file.unlink(missing_ok=True)
        lock.release()


@contextmanager
def open_atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder that replaces `path` if the block succeeds.

    The caller must hold a lock for `path`, because the scratch folder's name is always the same.
    """
    scratch = get_hidden_sibling(path, "partial")
    old_path = get_hidden_sibling(path, "old")
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        with _name_path_in_errors(path):
            scratch.mkdir(parents=True)
            yield scratch

        shutil.rmtree(old_path, ignore_errors=True)
        if path.exists():
            path.rename(old_path)
        scratch.rename(path)
        shutil.rmtree(old_path, ignore_errors=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def get_hidden_sibling(path: Path, suffix: str) -> Path:
    """Return the path `.NAME.SUFFIX` beside a path, for a lock or a scratch copy."""
    return path.with_name(f".{path.name}.{suffix}")


def compute_digest(parts: Iterable[object]) -> str:
    """Return a hash of 24 hex digits for the parts. A part that is not bytes counts by its repr."""
    hasher = hashlib.blake2b(digest_size=12)
    for part in parts:
        hasher.update(part if isinstance(part, bytes) else repr(part).encode())
        hasher.update(b"\0")
    return hasher.hexdigest()


def get_file_stamp(path: str | Path) -> tuple[object, ...]:
    """Return a file's stamp: its path, size and times, which change whenever the file does.

    The ctime catches a copy that keeps the old mtime. A missing file's stamp is only its path.
    """
    try:
        status = os.stat(path)
    except OSError:
        return (str(path),)
    return os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def require_unchanged(path: Path, earlier_stamp: object) -> None:
    """Raise a `UserError` if a file's stamp differs from the one that it had when it was opened."""
    if get_file_stamp(path) != earlier_stamp:
        raise UserError(f"{path} has changed since it was opened.")
