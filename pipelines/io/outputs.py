"""A command's output folder, which is written completely or not at all.

Each has a marker: a JSON file that the command writes, and that lists the files it made. Nothing is
overwritten unless the user asks for that.
"""

import json
import os
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from xxhash import xxh3_64_hexdigest

from pipelines.core import UserError
from pipelines.io import storage

FORMAT = 1  # The version of the markers.
MAX_HASHED_BYTES = 64 << 20  # Nobody edits a larger file and keeps its size.
# With "unedited", an earlier output is replaced only if the user has edited none of its files.
Overwrite = bool | Literal["unedited"]


def choose_overwrite_mode(output: Path | None, overwrite: bool) -> Overwrite:
    """Return whether a command may replace its output. An unedited default folder always may be."""
    if not output and not overwrite:
        return "unedited"
    return overwrite


@contextmanager
def open_output_folder(
    path: Path, marker: str, overwrite: Overwrite, inputs: Sequence[Path] = ()
) -> Iterator[Path]:
    """Yield a scratch folder that becomes the output folder `path` if the block succeeds.

    The block must write a JSON file named `marker` in it. Only a folder with that marker is ever
    replaced, and the files that the user added to it are kept. An unsafe path raises a `UserError`.
    """
    path = path.expanduser().resolve()
    _check_output_path(path, inputs)

    lock_file = storage.get_hidden_sibling(path, "lock")
    with storage.hold_lock(lock_file, f"Another process is writing {path}."):
        # An earlier process may have been killed between its two renames.
        old_path = storage.get_hidden_sibling(path, "old")
        if not path.exists() and old_path.exists():
            old_path.rename(path)
        old_record = _require_replaceable(path, marker, overwrite)

        with storage.open_atomic_folder(path) as scratch:
            yield scratch
            new_files = _record_files_in_marker(scratch, marker)
            for name in _list_files(path, marker):
                if not _was_written_by_command(path, marker, old_record, name, new_files):
                    _keep_user_file(path / name, scratch / name)


def list_written_files(path: Path, marker: str, record: dict[str, Any]) -> list[str]:
    """Return the relative paths of the files that a command, and not the user, put in its output.

    `record` is the content of the folder's marker, which is itself left out.
    """
    names = _list_files(path, marker)
    return [name for name in names if _was_written_by_command(path, marker, record, name)]


def is_edited(path: Path, marker: str, record: dict[str, Any], name: str) -> bool:
    """Return whether a file that a command wrote in its output exists, and has changed since."""
    if not os.path.lexists(path / name):
        return False
    if "checksums" in record:
        return bool(_compute_checksum(path / name) != record["checksums"][name])
    return (path / name).stat().st_mtime > (path / marker).stat().st_mtime


def _check_output_path(path: Path, inputs: Sequence[Path]) -> None:
    """Raise a `UserError` if an output path is a file, a volume or the current folder.

    The output must also neither hold an input nor be inside one.
    """
    if path.is_file():
        raise UserError(f"output={path} is a file. Name a folder.")
    if path.is_mount():
        raise UserError(f"output={path} is a whole volume. Name a folder in it.")
    if path == Path.cwd() or any(source.resolve().is_relative_to(path) for source in inputs):
        raise UserError(f"output={path} holds the input or is the current folder. Name a new one.")
    if any(path.is_relative_to(source.resolve()) for source in inputs):
        raise UserError(
            f"output={path} is inside the input, and would be read as part of it. "
            "Name a folder outside the input."
        )


def _require_replaceable(path: Path, marker: str, overwrite: Overwrite) -> dict[str, Any]:
    """Return an earlier output's marker, or raise a `UserError` if it must not be replaced.

    A missing or empty folder gives a marker that lists no files.
    """
    if not path.exists() or not any(path.iterdir()):
        return {"checksums": {}}
    if not (path / marker).exists():
        raise UserError(f"{path} is not empty, and this command did not make it. Name another.")
    if not overwrite:
        raise UserError(f"{path} exists. Name another output, or add overwrite=true.")

    record = storage.read_versioned_json(path / marker, FORMAT)
    if overwrite == "unedited":
        for name in list_written_files(path, marker, record):
            if is_edited(path, marker, record, name):
                raise UserError(f"{path / name} has been edited. Move it, or add overwrite=true.")
    return record


class _NewFiles:
    """The relative paths of the files in a new output, and the kinds of file among them."""

    def __init__(self, names: Collection[str]) -> None:
        """Store the names of the files that a command wrote, and their kinds."""
        self.names = names
        self.kinds = {_get_file_kind(name) for name in names}


def _record_files_in_marker(folder: Path, marker: str) -> _NewFiles:
    """Add the names and checksums of a new output's files to its marker, and return those files."""
    checksums = {name: _compute_checksum(folder / name) for name in _list_files(folder, marker)}
    record = json.loads((folder / marker).read_bytes())
    record |= {"files": sorted(os.listdir(folder)), "checksums": checksums}
    (folder / marker).write_text(json.dumps(record, indent=2) + "\n")
    return _NewFiles(checksums)


def _was_written_by_command(
    folder: Path, marker: str, record: dict[str, Any], name: str, new_files: _NewFiles | None = None
) -> bool:
    """Return whether a file in an earlier output is the command's, by the marker's `record`.

    A marker from an older release lists at most the top level. The file then also has to resemble
    the `new_files` that replace it: by its name, or by its kind if it is older than the marker.
    """
    if "checksums" in record:
        return name in record["checksums"]

    top_level_name = name.partition("/")[0]
    if "files" in record and top_level_name not in record["files"]:
        return False
    if new_files is None or name in new_files.names:
        return True
    is_older = (folder / name).lstat().st_mtime <= (folder / marker).stat().st_mtime
    return is_older and _get_file_kind(name) in new_files.kinds


def _list_files(folder: Path, marker: str) -> list[str]:
    """Return the sorted relative paths of all files and symlinks in a tree, except the marker."""
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    names = (path.relative_to(folder).as_posix() for path in paths)
    return sorted(name for name in names if name != marker)


def _get_file_kind(name: str) -> tuple[str, str]:
    """Return a relative path's top-level folder ("" for none) and its extension."""
    folder = name.rpartition("/")[0]
    return folder.partition("/")[0], os.path.splitext(name)[1]


def _compute_checksum(path: Path) -> str:
    """Return a hash of a file's content, or only of its size if it is large or a symlink."""
    size = path.lstat().st_size
    if size > MAX_HASHED_BYTES or path.is_symlink():
        return xxh3_64_hexdigest(b"%d" % size)
    return xxh3_64_hexdigest(path.read_bytes())


def _keep_user_file(source: Path, destination: Path) -> None:
    """Copy a file that the user added into the new output. Raise if its name is taken there."""
    if os.path.lexists(destination) or any(parent.is_file() for parent in destination.parents):
        raise UserError(
            f"{source} was not written by this command, and the new output needs its name. "
            "Move it away."
        )
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, destination, follow_symlinks=False)
