"""Writing so that a kill leaves the old thing or the new one, and the cache folder."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import platformdirs
from filelock import FileLock

from pipelines.errors import UserError


def cache_dir() -> Path:
    chosen = os.environ.get("PIPELINES_CACHE_DIR")
    if chosen:
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_cache_path("image-pipelines")


def cache_is_writable() -> bool:
    with suppress(OSError):
        cache_dir().mkdir(parents=True, exist_ok=True)
    return os.access(cache_dir(), os.W_OK)


def flush_to_disk(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


@contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            flush_to_disk(file)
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
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder that becomes `path`, which must be absent or empty."""
    partial = path.with_name(f".{path.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        partial.replace(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def cached(section: str, key: str, build: Callable[[Path], None]) -> Path:
    """A folder in the cache, built once however many processes ask for it."""
    folder = cache_dir() / section / key
    if not folder.exists():
        if not cache_is_writable():
            raise UserError(f"Cannot write to {cache_dir()}. Set PIPELINES_CACHE_DIR elsewhere.")
        folder.parent.mkdir(exist_ok=True)
        with FileLock(folder.with_name(f".{key}.lock")):
            if not folder.exists():
                with atomic_folder(folder) as partial:
                    build(partial)
    return folder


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
