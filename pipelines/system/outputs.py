"""A command's output folder: written whole or not at all, and never over anything unasked."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pipelines.core.errors import UserError
from pipelines.system import storage

FORMAT = 1  # of the markers


@contextmanager
def output_folder(
    path: Path, marker: str, overwrite: bool, inputs: Sequence[Path] = ()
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
        added = _added_by_user(path, marker, overwrite)
        with storage.atomic_folder(path) as partial:
            yield partial
            record = json.loads((partial / marker).read_bytes())
            storage.write_json(partial / marker, record | {"files": sorted(os.listdir(partial))})
            for entry in added:
                if not (partial / entry.name).exists():
                    _copy(entry, partial / entry.name)


def _added_by_user(path: Path, marker: str, overwrite: bool) -> list[Path]:
    entries = list(path.iterdir()) if path.exists() else []
    if not entries:
        return []
    if not (path / marker).exists():
        raise UserError(f"{path} is not empty, and this command did not make it. Name another.")
    if not overwrite:
        raise UserError(f"{path} exists. Name another output, or add overwrite=true.")
    # An earlier release did not list its files.
    ours = storage.read_versioned_json(path / marker, FORMAT).get("files") or os.listdir(path)
    return [entry for entry in entries if entry.name not in ours]


def _copy(source: Path, destination: Path) -> None:
    if source.is_dir() and not source.is_symlink():
        shutil.copytree(source, destination, symlinks=True)
    else:
        shutil.copy2(source, destination, follow_symlinks=False)
