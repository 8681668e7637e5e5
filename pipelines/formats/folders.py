"""The images in a folder tree."""

import os
from collections.abc import Iterator
from pathlib import Path

from pipelines.core.errors import UserError

EXTENSIONS = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff")
LITTER = {"__macosx", "thumbs.db", "@eadir"}


def images_in(folder: Path) -> list[str]:
    """As find_images, for a command's input."""
    require_folder(folder)
    if names := find_images(folder):
        return names
    raise UserError(f"{folder} has no images.")


def require_folder(folder: Path) -> None:
    if not folder.is_dir():
        raise UserError(f"input={folder} is not a folder.")


def one_level_down(root: Path, pattern: str) -> str:
    """For a message about a root that lacks these files."""
    holders = sorted({path.relative_to(root).parts[0] for path in root.glob(f"*/{pattern}")})
    return f" Did you mean a folder in it: {', '.join(holders[:5])}?" if holders else ""


def entries(folder: Path) -> list[Path]:
    """Sorted, without what file managers and archivers leave behind."""
    return [folder / name for name in sorted(os.listdir(folder)) if _is_wanted(name)]


def find_images(folder: Path) -> list[str]:
    """Sorted paths relative to the folder, at any depth."""
    return sorted(_walk(str(folder), "", ()))


def _walk(folder: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a symlink that loops
        return
    for entry in list(os.scandir(folder)):
        if not _is_wanted(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", (*ancestors, real))
        elif entry.name.lower().endswith(EXTENSIONS):
            yield prefix + entry.name


def _is_wanted(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in LITTER
