"""Writing so that a kill leaves the old thing or the new one."""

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

from pipelines.core.errors import UserError


def flush_to_disk(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


@contextmanager
def atomic_file(path: Path, backup: Path | None = None) -> Iterator[IO[bytes]]:
    """The file that was there becomes `backup`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            flush_to_disk(file)
        if backup and path.exists():
            path.replace(backup)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def read_versioned_json(path: Path, newest: int) -> dict[str, Any]:
    try:
        value: dict[str, Any] = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from error
    require_format(path, value.get("format", 0), newest)
    return value


def require_format(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise UserError(
            f"{path} has format {found}, and this release reads up to {newest}. "
            "Upgrade image-pipelines."
        )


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
    partial.mkdir(parents=True)
    try:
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
