"""The file index: every file under a root, listed once, and which of them no reader claimed."""

import os
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import chain
from pathlib import Path

from pipelines.core import UserError, warn
from pipelines.data.leftovers import Leftovers
from pipelines.data.lookup import ImageLookup
from pipelines.io import folders
from pipelines.io.folders import FolderContents
from pipelines.io.geotiff import SIDECAR_ENDINGS


class FileIndex:
    """A folder is listed when it is first asked about, so a long table never walks the tree.

    Methods take and give full paths. `images` and `others` are relative to the root.
    """

    def __init__(self, root: Path, leftovers: Leftovers | None = None) -> None:
        self.root = root
        self.leftovers = leftovers or Leftovers()
        self.claimed: set[str] = set()
        self._contents: dict[str, FolderContents] = {}
        self._searched: set[str] = set()  # the folders whose images were asked for

    def contents(self, folder: str | Path) -> FolderContents:
        """Return the names in one folder, which may lie outside the root or not exist."""
        key = os.fspath(folder)
        if key not in self._contents:
            contents = folders.list_folder(key) if os.path.isdir(key) else folders.EMPTY
            if self.leftovers.leave_out:
                prefix = f"{key}/".removeprefix(f"{self.root}/")
                kept = [
                    name for name in contents.others if not self.leftovers.hides_file(prefix + name)
                ]
                contents = contents._replace(others=kept)
            self._contents[key] = contents
        return self._contents[key]

    def names_in(self, folder: str) -> list[str]:
        """Return all names in one folder, without keeping them: a table may have millions."""
        if folder in self._contents:
            return list(chain.from_iterable(self._contents[folder]))
        return os.listdir(folder) if os.path.isdir(folder) else []

    def subfolders(self, folder: Path) -> list[Path]:
        return [folder / name for name in sorted(self.contents(folder).folders)]

    def other_files(self, folder: Path) -> list[Path]:
        """Return the files in one folder that are not images."""
        return [folder / name for name in sorted(self.contents(folder).others)]

    def images_under(self, folder: Path) -> list[str]:
        """Return the sorted paths of the images at any depth, relative to the folder."""
        tree = list(folders.walk_folders(folder, self.contents))
        with_images = (prefix for prefix, contents in tree if contents.images)
        self._searched.update(os.path.normpath(folder / prefix) for prefix in with_images)
        return sorted(prefix + name for prefix, contents in tree for name in contents.images)

    def others_under(self, folder: Path) -> list[str]:
        """Return the sorted paths of all other files at any depth, relative to the folder."""
        tree = folders.walk_folders(folder, self.contents)
        return sorted(prefix + name for prefix, contents in tree for name in contents.others)

    def has_images(self, folder: Path) -> bool:
        return any(contents.images for _, contents in folders.walk_folders(folder, self.contents))

    @cached_property
    def images(self) -> list[str]:
        return self.images_under(self.root)

    @cached_property
    def others(self) -> list[str]:
        return self.others_under(self.root)

    @cached_property
    def lookup(self) -> ImageLookup:
        """Finds an image by the name that a list, a table or an annotation has for it."""
        return ImageLookup(self)

    def claim(self, files: Iterable[str | Path]) -> None:
        """Note that a reader has used these files. Paths are full, or relative to the root."""
        self.claimed.update(os.path.join(self.root, file) for file in files)

    def is_claimed(self, file: str | Path) -> bool:
        return os.path.join(self.root, file) in self.claimed

    def unclaimed(self) -> list[str]:
        """Return the files that are not images and that nobody claimed, in the listed folders."""
        paths = (
            os.path.join(folder, name)
            for folder, contents in self._contents.items()
            for name in contents.others
        )
        return sorted(path for path in paths if path not in self.claimed)

    def log_leftovers(self) -> None:
        """Log what was left out, and count the unclaimed files among images: they may be images."""
        self.leftovers.log_counts()
        paths = [
            path
            for path in self.unclaimed()
            if os.path.normpath(os.path.dirname(path)) in self._searched
            and not path.lower().endswith(SIDECAR_ENDINGS)
        ]
        _warn_of_other_files(paths, self.root)


def input_images(folder: Path) -> list[str]:
    """Return the images of a command's input folder, as sorted paths relative to it."""
    index = FileIndex(folders.existing_folder(folder))
    if not index.images:
        raise UserError(f"{folder} has no images.")
    _warn_of_other_files(index.others, folder)
    return index.images


def _warn_of_other_files(paths: list[str], folder: Path) -> None:
    endings = Counter(os.path.splitext(path)[1].lower() or "without an extension" for path in paths)
    if endings:
        counts = ", ".join(f"{count:,} {ending}" for ending, count in endings.most_common(20))
        warn(f"passed over, as no images: {counts}.", kind="passed over", where=folder)
