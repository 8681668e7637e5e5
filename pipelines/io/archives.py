"""Zip and tar archives, presented as folders in the cache.

The images in a zip are not unpacked. Each gets a dangling symlink in the folder, so that listings
show it, and `open_file` reads it from the zip. Every other file is unpacked into the folder.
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
from pipelines.core.terminal import track_progress
from pipelines.io import cache_folder, storage
from pipelines.io.folders import IMAGE_EXTENSIONS

FORMAT = 2
CACHE_SECTION = "archives"
ARCHIVE_EXTENSIONS = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
UTF8_FLAG = 0x800
UTF8_NAME_FIELD = 0x7075

# The path and stamp of each zip in use, by its key. A member's symlink points to KEY#INDEX.
ZIPS_BY_KEY: dict[str, tuple[Path, object]] = {}


def unpack_to_cache(archive: Path, in_place_extensions: tuple[str, ...]) -> Path:
    """Return a folder in the cache that holds an archive's files, and build it on first use.

    Members of a zip that have one of the `in_place_extensions` are linked instead of unpacked.
    """
    key = storage.compute_digest([FORMAT, storage.get_file_stamp(archive), in_place_extensions])
    is_zip = archive.suffix.lower() == ".zip"
    if is_zip:
        ZIPS_BY_KEY[key] = archive.absolute(), storage.get_file_stamp(archive)
        _open_zip(key)

    def build(entry: Path) -> None:
        """Unpack the zip or tar archive into a new cache entry."""
        folder = entry / archive.name
        folder.mkdir()
        if is_zip:
            _unpack_zip(key, folder, in_place_extensions)
        else:
            _unpack_tar(archive, folder)

    return cache_folder.get_or_build_entry(CACHE_SECTION, key, build) / archive.name


def get_file_size(path: str | Path) -> int:
    """Return the size in bytes of a file, or the uncompressed size of a linked zip member."""
    zip_member = _find_zip_member(path)
    if zip_member is None:
        return os.path.getsize(path)
    _, member = zip_member
    return member.file_size


@contextmanager
def open_file(path: str | Path) -> Iterator[IO[bytes]]:
    """Open a file, or a linked zip member, for reading bytes.

    A member is decompressed only as far as it is read.
    """
    zip_member = _find_zip_member(path)
    if zip_member is None:
        with open(path, "rb", buffering=0) as file:
            yield file
    else:
        archive, member = zip_member
        with _explain_damage(archive.filename, member.filename), archive.open(member) as content:
            yield content


def join_safely(folder: Path, name: str, source: object) -> Path:
    """Return `folder / name`, or raise a `DataError` about `source` if the name leads outside."""
    relative_path = PurePosixPath(name.replace("\\", "/"))
    if ".." in relative_path.parts or relative_path.is_absolute():
        cause = f"{name} would be written outside its folder. Names must be relative, with no '..'."
        raise DataError(cause, kind="bad archive", where=source)
    return folder / relative_path


def resolve_tar_link(link: tarfile.TarInfo, archive: Path) -> str | None:
    """Return the name of the member that a link in a tar points to.

    A link that points outside the archive gives None. If it could be an image or a folder, and
    so part of the data, raise a `DataError` instead.
    """
    link_folder = os.path.dirname(link.name) if link.issym() else ""
    target = os.path.normpath(os.path.join(link_folder, link.linkname))
    if target.partition("/")[0] not in ("", ".."):
        return target

    could_be_folder = "." not in link.name.removeprefix("./")
    if link.name.lower().endswith(IMAGE_EXTENSIONS) or could_be_folder:
        cause = (
            f"{link.name} is a link to {link.linkname}, outside the archive. "
            "Pack it with tar --dereference."
        )
        raise DataError(cause, kind="bad archive", where=archive)
    return None


def iterate_tar_members(
    path: Path, reported_path: Path | None = None
) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """Yield each file in a tar with its content, and each link with None.

    Damage raises a `DataError` that names `reported_path`, or `path` if there is none.
    """
    reported_path = reported_path or path
    position = "its first member"
    with _explain_damage(reported_path, position):
        archive = tarfile.open(path)  # noqa: SIM115

    with archive:
        while True:
            with _explain_damage(reported_path, position):
                member = archive.next()
                if member is None:
                    _check_tar_end(archive)
                    return
                content = archive.extractfile(member) if member.isfile() else None
            position = member.name
            if content or member.issym() or member.islnk():
                yield member, content


def _check_tar_end(archive: tarfile.TarFile) -> None:
    """Raise a `ReadError` unless a block of zeros follows the last member that was read.

    tarfile treats a damaged header as the end of the archive, and reports no error.
    """
    archive.fileobj.seek(archive.offset)
    rest = archive.fileobj.read(1 << 20)
    if len(rest) < tarfile.BLOCKSIZE or rest.strip(b"\0"):
        raise tarfile.ReadError("no valid header or end marker follows")


@functools.cache
def _open_zip(key: str) -> zipfile.ZipFile:
    """Open the zip that is registered under a key, once in each process."""
    archive, stamp = ZIPS_BY_KEY[key]
    # A worker opens the zip later than the main process, and relies on the same member indices.
    storage.require_unchanged(archive, stamp)
    with _explain_damage(archive, "its list of members"):
        return zipfile.ZipFile(archive)


def _find_zip_member(path: str | Path) -> tuple[zipfile.ZipFile, zipfile.ZipInfo] | None:
    """Return the zip and the member that a symlink stands for, or None for any other path."""
    if not ZIPS_BY_KEY or not os.path.islink(path):
        return None
    key, _, index = os.readlink(path).partition("#")
    if key not in ZIPS_BY_KEY:
        return None
    archive = _open_zip(key)
    return archive, archive.filelist[int(index)]


def _unpack_zip(key: str, folder: Path, in_place_extensions: tuple[str, ...]) -> None:
    """Unpack a zip into a folder, with only a symlink for members that have the extensions."""
    archive = _open_zip(key)
    for index, member in track_progress(
        enumerate(archive.filelist), "Opening", len(archive.filelist)
    ):
        name = _decode_member_name(member)
        path = join_safely(folder, name, archive.filename)
        if name.endswith(("/", "\\")):
            path.mkdir(parents=True, exist_ok=True)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            continue

        path.unlink(missing_ok=True)  # If two members have the same name, the later one wins.
        if path.name.lower().endswith(in_place_extensions):
            path.symlink_to(f"{key}#{index}")
        else:
            _require_disk_space(folder, member.filename, member.file_size, archive.filename)
            with _explain_damage(archive.filename, member.filename):
                _write_member(archive.open(member), path)


def _unpack_tar(archive: Path, folder: Path) -> None:
    """Unpack a tar's files into a folder, and recreate the links that stay inside it."""
    link_targets = {}
    for member, content in iterate_tar_members(archive):
        path = join_safely(folder, member.name, archive)
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            link_targets[path] = resolve_tar_link(member, archive)
            continue
        _require_disk_space(folder, member.name, member.size, archive)
        with _explain_damage(archive, member.name):
            _write_member(content, path)

    # The links are made last, so that no file is written through a link.
    for path, target in link_targets.items():
        if target and not os.path.lexists(path):
            path.symlink_to(os.path.relpath(folder.resolve() / target, path.parent.resolve()))


def _decode_member_name(member: zipfile.ZipInfo) -> str:
    """Return a zip member's name, decoded as the tool that wrote it intended.

    By the standard, a name without the UTF-8 flag is CP437, but macOS and Linux write UTF-8.
    Some tools add the UTF-8 name as an extra field, with a checksum of the main name.
    """
    if member.flag_bits & UTF8_FLAG:
        return member.orig_filename

    raw_name = member.orig_filename.encode("cp437")
    extra = member.extra
    while len(extra) >= 4:
        field_id, size = struct.unpack("<HH", extra[:4])
        if field_id == UTF8_NAME_FIELD and extra[5:9] == struct.pack("<I", zlib.crc32(raw_name)):
            raw_name = extra[9 : 4 + size] or raw_name
        extra = extra[4 + size :]

    with suppress(UnicodeDecodeError):
        return raw_name.decode()
    return member.orig_filename


def _require_disk_space(folder: Path, name: str, size: int, archive: object) -> None:
    """Raise a `DataError` if a member of over 1 MiB does not fit on the folder's disk."""
    if size > 1 << 20 and size > shutil.disk_usage(folder).free:
        cause = (
            f"{name} has {size:,} bytes, more than the cache's disk has free. "
            "Set PIPELINES_CACHE_DIR to a folder on a larger disk."
        )
        raise DataError(cause, kind="over a limit", where=archive)


def _write_member(content: IO[bytes], path: Path) -> None:
    """Copy an open member to a file, and close the member."""
    with content, path.open("wb") as file:
        shutil.copyfileobj(content, file)


@contextmanager
def _explain_damage(archive: object, member: str) -> Iterator[None]:
    """Turn an error from reading an archive into a `DataError` that names the member.

    Errors of the operating system, such as a full disk, pass through unchanged.
    """
    try:
        yield
    except Exception as error:  # Each compression library has its own error types.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        cause = f"cut short, damaged or encrypted at {member} ({error}). Copy the archive again."
        raise DataError(cause, kind="bad archive", where=archive) from error
