"""Writing so that a kill leaves the old thing or the new one."""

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
from pipelines.core.names import printable

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Damaged(UserError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path} is damaged ({cause}). Put it back from a copy.")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """A failed write names no file, or else a scratch one that is gone by then."""
    try:
        yield
    except OSError as error:
        is_unnamed = error.filename is None and error.errno in NO_ROOM
        if is_unnamed or f".{path.name}." in str(error.filename):
            error.filename = str(path)
        raise


@contextmanager
def atomic_file(path: Path, backup: Path | None = None) -> Iterator[IO[bytes]]:
    """The file that was there becomes `backup`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with writing(path), partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if backup and path.exists():
            path.replace(backup)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.write(printable(text).encode())


def copy(source: Path, destination: Path) -> None:
    with atomic_file(destination) as file:
        file.write(source.read_bytes())


def append(path: Path, content: bytes) -> None:
    with writing(path), path.open("ab") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def read_versioned_json(path: Path, newest: int) -> dict[str, Any]:
    try:
        value: dict[str, Any] = json.loads(path.read_bytes())
        found = int(value.get("format", 0))
    except (ValueError, AttributeError, TypeError) as error:
        raise Damaged(path, error) from error
    require_format(path, found, newest)
    return value


def require_format(path: Path, found: int, newest: int) -> None:
    if found > newest:
        told = f"{path} has format {found}, and this release reads up to {newest}."
        raise UserError(f"{told} Upgrade image-pipelines.")


@contextmanager
def locked(lock_file: Path, refusal: str | None = None) -> Iterator[None]:
    """Waits for the holder, or with a `refusal` raises that. A kill frees the lock."""
    lock = FileLock(lock_file)
    try:
        lock.acquire(timeout=0 if refusal else -1)
    except Timeout as error:
        raise UserError(refusal) from error
    try:
        yield
    finally:
        lock_file.unlink(missing_ok=True)
        lock.release()


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder that takes the place of `path`. The caller holds a lock on it."""
    partial, old = beside(path, "partial"), beside(path, "old")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        with writing(path):
            partial.mkdir(parents=True)
            yield partial
        shutil.rmtree(old, ignore_errors=True)
        if path.exists():
            path.rename(old)
        partial.rename(path)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def beside(path: Path, ending: str) -> Path:
    return path.with_name(f".{path.name}.{ending}")


def digest(parts: Iterable[object]) -> str:
    total = hashlib.blake2b(digest_size=12)
    for part in parts:
        total.update(part if isinstance(part, bytes) else repr(part).encode())
        total.update(b"\0")
    return total.hexdigest()


def stamp(path: str | Path) -> tuple[object, ...]:
    """Changes whenever the file does; ctime catches copies that keep the old mtime."""
    try:
        status = os.stat(path)
    except OSError:
        return (str(path),)
    return os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def require_unchanged(path: Path, earlier: object) -> None:
    if stamp(path) != earlier:
        raise UserError(f"{path} has changed since it was opened.")
