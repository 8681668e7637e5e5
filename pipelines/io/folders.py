"""Listing the images and other files in a folder tree."""

import os
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipelines.core import UserError

DEFINITE_IMAGE_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff"),
    *(".avif", ".heic", ".heif", ".hif", ".jp2", ".j2k", ".jpf", ".jpx"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
)
# These count as images only in a folder with no other images and no subfolders. DICOM is not
# supported, and is listed so that the user gets an error with a remedy.
POSSIBLE_IMAGE_EXTENSIONS = (".npy", ".dcm")
IMAGE_EXTENSIONS = (*DEFINITE_IMAGE_EXTENSIONS, *POSSIBLE_IMAGE_EXTENSIONS)
VIDEO_EXTENSIONS = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".mpg", ".mpeg"),
    *(".ts", ".mts", ".m2ts", ".flv", ".wmv", ".ogv", ".mxf"),
)

# File managers and archivers leave these behind.
JUNK_NAMES = {"__macosx", "thumbs.db", "@eadir", "desktop.ini"}
# A folder that has one of these was written by a command, and is not part of the data around it.
OUTPUT_MARKERS = (
    *(".hydra", "multirun.yaml", ".checksums.json"),
    *("prediction.json", "evaluation.json", "mistakes.json", "export.json", "embedding.json"),
    "compare.json",
)
# `predict` saves these columns' images in subfolders, and any others in the output folder itself.
SUBFOLDER_BY_COLUMN = {
    "overlay": "overlays",
    "heatmap": "heatmaps",
    "probabilities": "probabilities",
    "instances": "instances",
}
DEFAULT_OUTPUT_FILES = ("check.json", "preview.png")  # Commands write these in outputs/.


class FolderContents(NamedTuple):
    """The names in one folder, unsorted, without hidden files, junk or commands' output."""

    images: list[str]
    others: list[str]
    folders: list[str]


EMPTY_CONTENTS = FolderContents([], [], [])
ListFolder = Callable[[str], FolderContents]


def require_input_folder(folder: Path) -> Path:
    """Return the folder that `input=` names, or raise a `UserError` if it is not a folder."""
    if not folder.is_dir():
        raise UserError(f"input={folder} is not a folder.")
    return folder


def suggest_subfolders(root: Path, pattern: str) -> str:
    """Return a "Did you mean" hint with the subfolders that have files matching a glob pattern.

    The hint starts with a space, so that it can follow a message. It is empty if there are none.
    """
    subfolders = sorted({path.relative_to(root).parts[0] for path in root.glob(f"*/{pattern}")})
    if not subfolders:
        return ""
    return f" Did you mean a folder in it: {', '.join(subfolders[:5])}?"


def list_entries(folder: Path) -> list[Path]:
    """Return the sorted paths in a folder, without hidden files and junk such as Thumbs.db."""
    return [folder / name for name in sorted(os.listdir(folder)) if not _is_ignored(name)]


def match_spelling_on_disk(path: str) -> str:
    """Return a path in the Unicode form, NFC or NFD, in which each of its parts exists on disk.

    macOS and Linux encode accents differently, and a list may have either form.
    """
    if path.isascii() or os.path.lexists(path):
        return path

    folder, name = os.path.split(path)
    folder = match_spelling_on_disk(folder)
    for form in ("NFC", "NFD"):
        candidate = os.path.join(folder, unicodedata.normalize(form, name))
        if os.path.lexists(candidate):
            return candidate
    return os.path.join(folder, name)


def compute_file_ids(root: Path, paths: np.ndarray) -> np.ndarray:
    """Return an int64 id for each path under a root, equal for paths that lead to the same file.

    This sees through different spellings, symlinks and hard links. The ids hold for one process.
    """
    real_folders: dict[str, str] = {}

    def resolve_folder(path: str) -> tuple[str, str]:
        """Return the real path of a file's folder, and the file's name."""
        folder, slash, name = path.rpartition("/")
        folder = folder or slash
        real_folder = real_folders.get(folder)
        if real_folder is None:
            real_folder = real_folders[folder] = os.path.realpath(os.path.join(root, folder))
        return real_folder, name

    path_ids = np.fromiter(map(hash, map(resolve_folder, paths)), np.int64, len(paths))

    # Listing the folders is much faster than a stat of each file, and shows if there are links.
    inodes_by_folder = map(_iterate_inodes, set(real_folders.values()))
    inodes = np.fromiter(chain.from_iterable(inodes_by_folder), np.uint64)
    if inodes.all() and np.diff(np.sort(inodes)).all():
        return path_ids

    def compute_file_id(row: int) -> int:
        """Return a hash of a file's device and inode, or its path's id if those are unknown."""
        try:
            status = os.stat(os.path.join(root, paths[row]))
        except OSError:
            return int(path_ids[row])
        return hash((status.st_dev, status.st_ino)) if status.st_ino else int(path_ids[row])

    _, first_rows, inverse = np.unique(path_ids, return_index=True, return_inverse=True)
    return np.fromiter(map(compute_file_id, first_rows), np.int64)[inverse]


def _iterate_inodes(folder: str) -> Iterator[int]:
    """Yield the inode of each file in a folder, and 0 for a symlink."""
    with suppress(OSError), os.scandir(folder) as scanned:
        for entry in scanned:
            if not entry.is_dir():
                yield 0 if entry.is_symlink() else entry.inode()


def is_output_folder(folder: Path) -> bool:
    """Return whether one of our commands wrote a folder, so that it is not part of the data."""
    if any(os.access(f"{folder}/{name}", os.F_OK) for name in OUTPUT_MARKERS):
        return True
    if folder.name != "outputs":
        return False
    return all(
        path.is_dir() and (is_output_folder(path) or not _has_images(path))
        for path in list_entries(folder)
        if path.name not in DEFAULT_OUTPUT_FILES
    )


def list_folder(folder: str) -> FolderContents:
    """Return the names of the images, the other files and the subfolders in one folder."""
    file_names = []
    subfolders = []
    has_subfolders = False
    with os.scandir(folder) as scanned:
        for entry in scanned:
            if _is_ignored(entry.name):
                continue
            if not entry.is_dir():
                file_names.append(entry.name)
                continue
            has_subfolders = True
            if not is_output_folder(Path(entry.path)):
                subfolders.append(entry.name)
    if os.path.basename(folder) == "outputs":
        file_names = [name for name in file_names if name not in DEFAULT_OUTPUT_FILES]

    extensions: tuple[str, ...] = DEFINITE_IMAGE_EXTENSIONS
    if not has_subfolders and not any(name.lower().endswith(extensions) for name in file_names):
        extensions = IMAGE_EXTENSIONS

    contents = FolderContents([], [], subfolders)
    for name in file_names:
        if name.lower().endswith(extensions):
            contents.images.append(name)
        else:
            contents.others.append(name)
    return contents


def walk_folders(
    folder: Path, list_contents: ListFolder = list_folder
) -> Iterator[tuple[str, FolderContents]]:
    """Yield the prefix and the contents of a folder, and of every folder below it.

    The prefix is "" for the folder itself, and a relative path that ends with "/" for the others.
    """
    pending: list[tuple[str, str, tuple[str, ...]]] = [(str(folder), "", ())]
    while pending:
        path, prefix, ancestors = pending.pop()
        real_path = os.path.realpath(path)
        if real_path in ancestors:  # A symlink leads back up the tree.
            continue

        contents = list_contents(path)
        yield prefix, contents
        for name in contents.folders:
            pending.append((os.path.join(path, name), f"{prefix}{name}/", (*ancestors, real_path)))


def _has_images(folder: Path) -> bool:
    """Return whether there is an image anywhere below a folder."""
    return any(contents.images for _, contents in walk_folders(folder))


def _is_ignored(name: str) -> bool:
    """Return whether a file name is hidden, or is junk from a file manager or an archiver."""
    return name.startswith(".") or name.lower() in JUNK_NAMES
