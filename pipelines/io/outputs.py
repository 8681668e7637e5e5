"""A command's output folder: written whole or not at all, and never over anything unasked."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from xxhash import xxh3_64_hexdigest

from pipelines.core import UserError
from pipelines.io import storage

FORMAT = 1  # of the markers
LARGEST_HASHED = 64 << 20  # nobody edits a larger file and keeps its size
Overwrite = bool | Literal["unedited"]


@contextmanager
def output_folder(
    path: Path, marker: str, overwrite: Overwrite, inputs: Sequence[Path] = ()
) -> Iterator[Path]:
    """Yields a scratch folder, in which the command writes its `marker`, a JSON file.

    Only a folder with that marker is ever replaced, and what the user added to it stays.
    """
    path = path.expanduser().resolve()
    if path.is_file():
        raise UserError(f"output={path} is a file. Name a folder.")
    if path.is_mount():
        raise UserError(f"output={path} is a whole volume. Name a folder in it.")
    if path == Path.cwd() or any(given.resolve().is_relative_to(path) for given in inputs):
        raise UserError(f"output={path} holds the input or is the current folder. Name a new one.")
    if any(path.is_relative_to(given.resolve()) for given in inputs):
        raise UserError(f"output={path} is inside the input, and would be read as part of it.")
    with storage.locked(storage.beside(path, "lock"), f"Another process is writing {path}."):
        if not path.exists() and storage.beside(path, "old").exists():  # killed between renames
            storage.beside(path, "old").rename(path)
        earlier = _replaceable(path, marker, overwrite)
        with storage.atomic_folder(path) as partial:
            yield partial
            made = {name: _checksum(partial / name) for name in _files(partial) if name != marker}
            record = json.loads((partial / marker).read_bytes())
            listing = {"files": sorted(os.listdir(partial)), "checksums": made}
            (partial / marker).write_text(json.dumps(record | listing, indent=2) + "\n")
            for name in written_files(path, marker, earlier, made, ours=False):
                _carry_over(path / name, partial / name)


def written_files(
    path: Path, marker: str, record: dict[str, Any], made: Any = None, ours: bool = True
) -> list[str]:
    """The files that the command wrote, as its marker's `record` tells; or else the user's."""

    def is_ours(name: str) -> bool:
        if "checksums" in record:
            return name in record["checksums"]
        # An older marker lists the top level at most, so go by the files' kinds and dates.
        is_listed = name.partition("/")[0] in record.get("files", [name.partition("/")[0]])
        is_older = (path / name).lstat().st_mtime <= (path / marker).stat().st_mtime
        return is_listed and (made is None or name in made or (is_older and _kind(name) in kinds))

    kinds = set(map(_kind, made or ()))
    return [name for name in _files(path) if name != marker and is_ours(name) == ours]


def _replaceable(path: Path, marker: str, overwrite: Overwrite) -> dict[str, Any]:
    """The marker of what is there now."""
    if not path.exists() or not any(path.iterdir()):
        return {"checksums": {}}
    if not (path / marker).exists():
        raise UserError(f"{path} is not empty, and this command did not make it. Name another.")
    if not overwrite:
        raise UserError(f"{path} exists. Name another output, or add overwrite=true.")
    record = storage.read_versioned_json(path / marker, FORMAT)
    for name in written_files(path, marker, record) if overwrite == "unedited" else ():
        if "checksums" in record:
            is_edited = _checksum(path / name) != record["checksums"][name]
        else:
            is_edited = (path / name).stat().st_mtime > (path / marker).stat().st_mtime
        if is_edited:
            raise UserError(f"{path / name} has been edited. Move it, or add overwrite=true.")
    return record


def _files(folder: Path) -> list[str]:
    found = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in found)


def _kind(name: str) -> tuple[str, str]:
    return name.rpartition("/")[0].partition("/")[0], os.path.splitext(name)[1]


def _checksum(path: Path) -> str:
    size = path.lstat().st_size
    is_read = size <= LARGEST_HASHED and not path.is_symlink()
    return xxh3_64_hexdigest(path.read_bytes() if is_read else b"%d" % size)


def _carry_over(source: Path, destination: Path) -> None:
    if os.path.lexists(destination) or any(map(Path.is_file, destination.parents)):
        raise UserError(f"{source} is yours, and the new output needs its name. Move it away.")
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, destination, follow_symlinks=False)
