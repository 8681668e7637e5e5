"""The images in a folder tree."""

import os
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipelines.core import UserError

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff"),
    *(".avif", ".heic", ".heif", ".hif", ".jp2", ".j2k", ".jpf", ".jpx"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
    *(".npy", ".dcm"),  # the second, so that it is refused with a remedy
)
SIDECARS = (".npy", ".dcm")  # beside other images or above folders, these are something else
LITTER = {"__macosx", "thumbs.db", "@eadir", "desktop.ini"}
# A folder with one of these was written by a command, and is no part of the data around it.
MARKERS = (
    *(".hydra", "multirun.yaml", ".checksums.json"),
    *("prediction.json", "evaluation.json", "mistakes.json", "export.json", "embedding.json"),
)
DEFAULT_OUTPUTS = ("check.json", "preview.png")  # in outputs/


class FolderContents(NamedTuple):
    """The names in one folder, in no order, without litter and the folders that commands wrote."""

    images: list[str]
    others: list[str]
    folders: list[str]


EMPTY = FolderContents([], [], [])
ListFolder = Callable[[str], FolderContents]


def existing_folder(folder: Path) -> Path:
    if not folder.is_dir():
        raise UserError(f"input={folder} is not a folder.")
    return folder


def one_level_down(root: Path, pattern: str) -> str:
    """For a message about a root that lacks these files."""
    holders = sorted({path.relative_to(root).parts[0] for path in root.glob(f"*/{pattern}")})
    return f" Did you mean a folder in it: {', '.join(holders[:5])}?" if holders else ""


def entries(folder: Path) -> list[Path]:
    """Sorted, without what file managers and archivers leave behind."""
    return [folder / name for name in sorted(os.listdir(folder)) if _is_wanted(name)]


def as_on_disk(path: str) -> str:
    """macOS and Linux spell accents differently, and a list may have either spelling."""
    if path.isascii() or os.path.lexists(path):
        return path
    folder, name = os.path.split(path)
    folder = as_on_disk(folder)
    spellings = (os.path.join(folder, unicodedata.normalize(form, name)) for form in ("NFC", "NFD"))
    return next(filter(os.path.lexists, spellings), os.path.join(folder, name))


def file_numbers(root: Path, paths: np.ndarray) -> np.ndarray:
    """Equal where two paths lead to one file, however each is spelled or linked."""
    real: dict[str, str] = {}

    def resolved(path: str) -> tuple[str, str]:
        folder, slash, name = path.rpartition("/")
        if (found := real.get(folder or slash)) is None:
            found = real[folder or slash] = os.path.realpath(os.path.join(root, folder or slash))
        return found, name

    numbers = np.fromiter(map(hash, map(resolved, paths)), np.int64, len(paths))
    # Listing folders is far quicker than asking about each file, and shows whether there is need.
    inodes = np.fromiter(chain.from_iterable(map(_inodes, set(real.values()))), np.uint64)
    if inodes.all() and np.diff(np.sort(inodes)).all():
        return numbers

    def identity(row: int) -> int:
        try:
            status = os.stat(os.path.join(root, paths[row]))
        except OSError:
            return int(numbers[row])
        return hash((status.st_dev, status.st_ino)) if status.st_ino else int(numbers[row])

    _, firsts, places = np.unique(numbers, return_index=True, return_inverse=True)
    return np.fromiter(map(identity, firsts), np.int64)[places]


def _inodes(folder: str) -> Iterator[int]:
    """0 for a symbolic link."""
    with suppress(OSError), os.scandir(folder) as found:
        yield from (0 if each.is_symlink() else each.inode() for each in found if not each.is_dir())


def is_output(folder: Path) -> bool:
    if any(os.access(f"{folder}/{name}", os.F_OK) for name in MARKERS):
        return True
    if folder.name != "outputs":
        return False
    rest = (each for each in entries(folder) if each.name not in DEFAULT_OUTPUTS)
    return all(each.is_dir() and (is_output(each) or not _has_images(each)) for each in rest)


def list_folder(folder: str) -> FolderContents:
    files, subfolders, has_folders = [], [], False
    with os.scandir(folder) as scanned:
        for entry in scanned:
            if not _is_wanted(entry.name):
                continue
            if not entry.is_dir():
                files.append(entry.name)
                continue
            has_folders = True
            if not is_output(Path(entry.path)):
                subfolders.append(entry.name)
    if os.path.basename(folder) == "outputs":
        files = [name for name in files if name not in DEFAULT_OUTPUTS]
    endings: tuple[str, ...] = EXTENSIONS[: -len(SIDECARS)]
    if not has_folders and not any(name.lower().endswith(endings) for name in files):
        endings = EXTENSIONS
    contents = FolderContents([], [], subfolders)
    for name in files:
        (contents.images if name.lower().endswith(endings) else contents.others).append(name)
    return contents


def walk_folders(
    folder: Path, contents_of: ListFolder = list_folder
) -> Iterator[tuple[str, FolderContents]]:
    """Yield the contents of a folder and of all below it, each with its relative path and a /."""
    pending: list[tuple[str, str, tuple[str, ...]]] = [(str(folder), "", ())]
    while pending:
        path, prefix, ancestors = pending.pop()
        if (real := os.path.realpath(path)) in ancestors:  # A symlink leads back up the tree.
            continue
        contents = contents_of(path)
        yield prefix, contents
        for name in contents.folders:
            pending.append((os.path.join(path, name), f"{prefix}{name}/", (*ancestors, real)))


def _has_images(folder: Path) -> bool:
    return any(contents.images for _, contents in walk_folders(folder))


def _is_wanted(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in LITTER
