"""A command's output folder: written whole or not at all, and never over anything unasked."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pipelines import storage
from pipelines.errors import UserError


@contextmanager
def output_folder(
    path: Path, marker: str, overwrite: bool, inputs: Sequence[Path] = ()
) -> Iterator[Path]:
    """Yields a scratch folder. Only a folder with the command's `marker` file is ever replaced."""
    path = path.resolve()
    if path.is_file():
        raise UserError(f"output={path} is a file. Name a folder.")
    if path.is_mount():
        raise UserError(f"output={path} is a whole volume. Name a folder in it.")
    if path == Path.cwd() or any(given.resolve().is_relative_to(path) for given in inputs):
        raise UserError(f"output={path} holds the input or is the current folder. Name a new one.")
    if any(path.is_relative_to(given.resolve()) for given in inputs):
        raise UserError(f"output={path} is inside the input, and would be read as part of it.")
    if path.exists() and any(path.iterdir()):
        if not (path / marker).exists():
            raise UserError(f"{path} is not empty, and this command did not make it. Name another.")
        if not overwrite:
            raise UserError(f"{path} exists. Name another output, or add overwrite=true.")
    old = path.with_name(f".{path.name}.old")
    with storage.atomic_folder(path) as partial:
        yield partial
        shutil.rmtree(old, ignore_errors=True)
        if path.exists():
            path.rename(old)
    shutil.rmtree(old, ignore_errors=True)
