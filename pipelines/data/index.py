"""`FileIndex`, which lists the files under a root once and tracks which of them were used."""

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
from pipelines.io.geotiff import SIDECAR_SUFFIXES

MAX_REPORTED_EXTENSIONS = 20


class FileIndex:
    """The files under a dataset's root, and which of them a reader has claimed by using them.

    A folder is listed on first use, so reading a long table never walks the whole tree. Paths are
    full paths, unless a method says that they are relative.
    """

    def __init__(self, root: Path, leftovers: Leftovers | None = None) -> None:
        """Start an empty index of a root. Its folders are listed when they are first needed."""
        self.root = root
        self.leftovers = leftovers or Leftovers()
        self.claimed: set[str] = set()
        self._contents: dict[str, FolderContents] = {}
        self._image_folders: set[str] = set()  # the folders in which a search has found images

    def list_folder(self, folder: str | Path) -> FolderContents:
        """Return the names of a folder's images, subfolders and other files, and cache them.

        The folder may be outside the root, or missing. Non-image files that dataset.leave_out
        matches are omitted.
        """
        key = os.fspath(folder)
        if key not in self._contents:
            contents = folders.list_folder(key) if os.path.isdir(key) else folders.EMPTY_CONTENTS
            if self.leftovers.leave_out:
                prefix = f"{key}/".removeprefix(f"{self.root}/")
                visible_names = [
                    name for name in contents.others if not self.leftovers.hides_file(prefix + name)
                ]
                contents = contents._replace(others=visible_names)
            self._contents[key] = contents
        return self._contents[key]

    def list_names(self, folder: str) -> list[str]:
        """Return all names in a folder without caching them, because there may be millions."""
        if folder in self._contents:
            return list(chain.from_iterable(self._contents[folder]))
        return os.listdir(folder) if os.path.isdir(folder) else []

    def list_subfolders(self, folder: Path) -> list[Path]:
        """Return the sorted paths of the folders directly inside a folder."""
        return [folder / name for name in sorted(self.list_folder(folder).folders)]

    def list_other_files(self, folder: Path) -> list[Path]:
        """Return the sorted paths of the files directly inside a folder that are not images."""
        return [folder / name for name in sorted(self.list_folder(folder).others)]

    def find_images(self, folder: Path) -> list[str]:
        """Return the sorted paths of the images at any depth, relative to the folder."""
        tree = list(folders.walk_folders(folder, self.list_folder))
        for prefix, contents in tree:
            if contents.images:
                self._image_folders.add(os.path.normpath(folder / prefix))
        return sorted(prefix + name for prefix, contents in tree for name in contents.images)

    def find_other_files(self, folder: Path) -> list[str]:
        """Return the sorted paths of the non-image files at any depth, relative to the folder."""
        tree = folders.walk_folders(folder, self.list_folder)
        return sorted(prefix + name for prefix, contents in tree for name in contents.others)

    def has_images(self, folder: Path) -> bool:
        """Return whether a folder has an image at any depth."""
        return any(
            contents.images for _, contents in folders.walk_folders(folder, self.list_folder)
        )

    @cached_property
    def images(self) -> list[str]:
        """The sorted paths of all images under the root, relative to the root."""
        return self.find_images(self.root)

    @cached_property
    def non_image_files(self) -> list[str]:
        """The sorted paths of all non-image files under the root, relative to the root."""
        return self.find_other_files(self.root)

    @cached_property
    def lookup(self) -> ImageLookup:
        """The object that finds an image by its name in a list, a table or an annotation."""
        return ImageLookup(self)

    def claim(self, files: Iterable[str | Path]) -> None:
        """Record that a reader has used these files. Paths are full, or relative to the root."""
        self.claimed.update(os.path.join(self.root, file) for file in files)

    def is_claimed(self, file: str | Path) -> bool:
        """Return whether a reader has used a file. The path is full, or relative to the root."""
        return os.path.join(self.root, file) in self.claimed

    def find_unclaimed(self) -> list[str]:
        """Return the non-image files that no reader has used, in the folders listed so far."""
        paths = (
            os.path.join(folder, name)
            for folder, contents in self._contents.items()
            for name in contents.others
        )
        return sorted(path for path in paths if path not in self.claimed)

    def log_leftovers(self) -> None:
        """Log what was left out, and warn of unused files in the folders of images.

        Those files may be images in a format that is not supported.
        """
        self.leftovers.log_counts()
        paths = [
            path
            for path in self.find_unclaimed()
            if os.path.normpath(os.path.dirname(path)) in self._image_folders
            and not path.lower().endswith(SIDECAR_SUFFIXES)
        ]
        _warn_of_ignored_files(paths, self.root)


def find_input_images(folder: Path) -> list[str]:
    """Return the sorted paths of the images in a command's input folder, relative to that folder.

    Raise an error if there is no image, and warn of the files that are not images.
    """
    index = FileIndex(folders.require_input_folder(folder))
    if not index.images:
        videos = [
            name
            for name in index.non_image_files
            if name.lower().endswith(folders.VIDEO_EXTENSIONS)
        ]
        hint = (
            f" To predict on a video, name its file: input={folder / videos[0]}" if videos else ""
        )
        raise UserError(f"{folder} has no images.{hint}")
    _warn_of_ignored_files(index.non_image_files, folder)
    return index.images


def _warn_of_ignored_files(paths: list[str], folder: Path) -> None:
    """Warn that these files, if any, are not read as images, with a count for each extension."""
    if not paths:
        return
    counts = Counter(os.path.splitext(path)[1].lower() or "without an extension" for path in paths)
    summary = ", ".join(
        f"{count:,} {extension}" for extension, count in counts.most_common(MAX_REPORTED_EXTENSIONS)
    )
    cause = f"ignored files that are not in a supported image format: {summary}."
    warn(cause, kind="passed over", where=folder)
