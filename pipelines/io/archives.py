"""Archives as folders in the cache.

A zip's images stay where they are. Each has a dangling link in the folder, so that listings
show it, and `open_file` reads it from the zip. Everything else is unpacked there.
"""

import errno
import functools
import os
import shutil
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO

from pipelines.core import DataError
from pipelines.core.terminal import tracked
from pipelines.io import cache_folder, storage
from pipelines.io.folders import EXTENSIONS

FORMAT = 2
SECTION = "archives"
ENDINGS = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
UTF8_FLAG, UTF8_NAME_FIELD = 0x800, 0x7075

ZIPS: dict[str, tuple[Path, object]] = {}  # each one's path and stamp, by the key in its links


def as_folder(archive: Path, in_place: tuple[str, ...]) -> Path:
    """A zip's members with an ending in `in_place` are not unpacked."""
    key = storage.digest([FORMAT, storage.stamp(archive), in_place])
    is_zip = archive.suffix.lower() == ".zip"
    if is_zip:
        ZIPS[key] = archive.absolute(), storage.stamp(archive)
        _zip(key)

    def build(folder: Path) -> None:
        (inner := folder / archive.name).mkdir()
        _lay_out_zip(key, inner, in_place) if is_zip else _unpack_tar(archive, inner)

    return cache_folder.cached(SECTION, key, build) / archive.name


def size_of(path: str | Path) -> int:
    member = _member_at(path)
    return member[1].file_size if member else os.path.getsize(path)


@contextmanager
def open_file(path: str | Path) -> Iterator[IO[bytes]]:
    """A zip's member is inflated only as far as it is read."""
    if member := _member_at(path):
        with (
            _damage_named(member[0].filename, member[1].filename),
            member[0].open(member[1]) as file,
        ):
            yield file
    else:
        with open(path, "rb", buffering=0) as file:
            yield file


@functools.cache
def _zip(key: str) -> zipfile.ZipFile:
    archive, stamp = ZIPS[key]
    storage.require_unchanged(
        archive, stamp
    )  # a worker opens it later, and goes by the same numbers
    with _damage_named(archive, "its list of members"):
        return zipfile.ZipFile(archive)


def _member_at(path: str | Path) -> tuple[zipfile.ZipFile, zipfile.ZipInfo] | None:
    key, _, number = (os.readlink(path) if ZIPS and os.path.islink(path) else "").partition("#")
    return (_zip(key), _zip(key).filelist[int(number)]) if key in ZIPS else None


def safe_path(folder: Path, name: str, source: object) -> Path:
    inner = PurePosixPath(name.replace("\\", "/"))
    if ".." in inner.parts or inner.is_absolute():
        raise DataError(f"{name} would lie outside it.", kind="bad archive", where=source)
    return folder / inner


def _lay_out_zip(key: str, folder: Path, in_place: tuple[str, ...]) -> None:
    archive = _zip(key)
    for number, member in tracked(enumerate(archive.filelist), "Opening", len(archive.filelist)):
        path = safe_path(folder, name := _name_of(member), archive.filename)
        (path if name.endswith(("/", "\\")) else path.parent).mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            continue
        path.unlink(missing_ok=True)  # of two members with one name, the later counts
        if path.name.lower().endswith(in_place):
            path.symlink_to(f"{key}#{number}")
        else:
            _require_room(folder, member.filename, member.file_size, archive.filename)
            with _damage_named(archive.filename, member.filename):
                _copy(archive.open(member), path)


def _unpack_tar(archive: Path, folder: Path) -> None:
    links = {}
    for member, content in tar_members(archive):
        path = safe_path(folder, member.name, archive)
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            links[path] = target_of(member, archive)
            continue
        _require_room(folder, member.name, member.size, archive)
        with _damage_named(archive, member.name):
            _copy(content, path)
    # Last, so that nothing is written through one.
    for path, target in links.items():
        if target and not os.path.lexists(path):
            path.symlink_to(os.path.relpath(folder.resolve() / target, path.parent.resolve()))


def target_of(link: tarfile.TarInfo, archive: Path) -> str | None:
    """The member that it stands for. None if it leads outside, and could be no part of the data."""
    start = os.path.dirname(link.name) if link.issym() else ""
    target = os.path.normpath(os.path.join(start, link.linkname))
    if target.partition("/")[0] not in ("", ".."):
        return target
    if link.name.lower().endswith(EXTENSIONS) or "." not in link.name.removeprefix("./"):
        cause = f"{link.name} is a link to {link.linkname}, outside it."
        raise DataError(
            f"{cause} Pack it with tar --dereference.", kind="bad archive", where=archive
        )
    return None


def tar_members(
    path: Path, named: Path | None = None
) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """Its files, and its links, which have no content.

    tarfile takes a damaged header for the end, so the end is checked.
    """
    latest = "its first member"
    with _damage_named(named or path, latest):
        archive = tarfile.open(path)  # noqa: SIM115
    with archive:
        while True:
            with _damage_named(named or path, latest):
                if (member := archive.next()) is None:
                    archive.fileobj.seek(archive.offset)
                    rest = archive.fileobj.read(1 << 20)
                    if len(rest) < tarfile.BLOCKSIZE or rest.strip(b"\0"):
                        raise tarfile.ReadError("no proper end follows")
                    return
                content = archive.extractfile(member) if member.isfile() else None
            latest = member.name
            if content or member.issym() or member.islnk():
                yield member, content


def _name_of(member: zipfile.ZipInfo) -> str:
    """An unmarked name is CP437 by the standard, but UTF-8 from macOS and Linux."""
    if member.flag_bits & UTF8_FLAG:
        return member.orig_filename
    stored, extra = member.orig_filename.encode("cp437"), member.extra
    while len(extra) >= 4:
        kind, size = struct.unpack("<HH", extra[:4])
        if kind == UTF8_NAME_FIELD and extra[5:9] == struct.pack("<I", zlib.crc32(stored)):
            stored = extra[9 : 4 + size] or stored
        extra = extra[4 + size :]
    with suppress(UnicodeDecodeError):
        return stored.decode()
    return member.orig_filename


def _require_room(folder: Path, name: str, size: int, archive: object) -> None:
    if size > 1 << 20 and size > shutil.disk_usage(folder).free:
        cause = f"{name} has {size:,} bytes, more than the cache's disk has free."
        raise DataError(f"{cause} See PIPELINES_CACHE_DIR.", kind="over a limit", where=archive)


def _copy(content: IO[bytes], path: Path) -> None:
    with content, path.open("wb") as file:
        shutil.copyfileobj(content, file)


@contextmanager
def _damage_named(archive: object, member: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each compression has its own types
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        cause = f"cut, damaged or locked at {member} ({error}). Copy it again."
        raise DataError(cause, kind="bad archive", where=archive) from error
