"""The images in a folder tree."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np

from pipelines.core import UserError, warn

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


def images_in(folder: Path) -> list[str]:
    """As find_images, for a command's input."""
    if names := find_images(existing_folder(folder)):
        return names
    raise UserError(f"{folder} has no images.")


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


def subfolders(folder: Path) -> list[Path]:
    found = sorted(each.name for each in os.scandir(folder) if each.is_dir())
    return [folder / name for name in found if _is_wanted(name) and not is_output(folder / name)]


def is_output(folder: Path) -> bool:
    if any(os.access(f"{folder}/{name}", os.F_OK) for name in MARKERS):
        return True
    if folder.name != "outputs":
        return False
    rest = (each for each in entries(folder) if each.name not in DEFAULT_OUTPUTS)
    return all(each.is_dir() and (is_output(each) or not has_images(each)) for each in rest)


def find_images(folder: Path) -> list[str]:
    """Sorted paths relative to the folder, at any depth. Other files are counted in a warning."""
    images, others = [], Counter[str]()
    for name, is_image in walk(folder):
        if is_image:
            images.append(name)
        else:
            others[os.path.splitext(name)[1].lower() or "without an extension"] += 1
    if others:
        counts = ", ".join(f"{count:,} {ending}" for ending, count in others.most_common(20))
        warn(f"passed over, as no images: {counts}.", kind="passed over", where=folder)
    return sorted(images)


def walk(folder: Path) -> Iterator[tuple[str, bool]]:
    """Each file at any depth, and whether it is an image."""
    return _walk(str(folder), "", ())


def has_images(folder: Path) -> bool:
    return any(is_image for _, is_image in walk(folder))


def image_endings(found: Iterable[os.DirEntry[str] | Path]) -> tuple[str, ...]:
    """Those that mark an image among one folder's entries."""
    usual = EXTENSIONS[: -len(SIDECARS)]
    has_others = any(each.name.lower().endswith(usual) or each.is_dir() for each in found)
    return usual if has_others else EXTENSIONS


def _walk(folder: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[tuple[str, bool]]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a symlink that loops
        return
    endings = image_endings(found := [e for e in os.scandir(folder) if _is_wanted(e.name)])
    for entry in found:
        if not entry.is_dir():
            if entry.name not in DEFAULT_OUTPUTS or os.path.basename(folder) != "outputs":
                yield prefix + entry.name, entry.name.lower().endswith(endings)
        elif not is_output(Path(entry.path)):
            yield from _walk(entry.path, f"{prefix}{entry.name}/", (*ancestors, real))


def _is_wanted(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in LITTER
