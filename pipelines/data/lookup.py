"""Finding the image that a list, a table or an annotation names."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import islice
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

import numpy as np

from pipelines.core import DataError
from pipelines.core.names import shared_length
from pipelines.data.splits.folders import split_in_path, split_of_file
from pipelines.io.folders import EXTENSIONS, as_on_disk

if TYPE_CHECKING:
    from pipelines.data.index import FileIndex

# Folders with these words in their names hold masks or drawings, under the photographs' names.
DERIVED_FOLDER = re.compile(r"mask|segmentation|overlay|visuali[sz]", re.I)
# Competitions write a mask's image and class as one id, such as a.jpg_1.
ID_WITH_CLASS = re.compile(rf"(?i).*(?:{'|'.join(map(re.escape, EXTENSIONS))})_([^/.]+)")
USUAL_ENDINGS = (".jpg", ".JPEG", ".png", ".jpeg", ".JPG")
FEW_CANDIDATES = 16  # More images with one stem than this are first narrowed down by folder.
_split_of_file = lru_cache(maxsize=16)(split_of_file)  # One file may name many images.


class FolderStems(NamedTuple):
    """Completes an id to a file name, with no memory for the names that end in the usual way."""

    usual_ending: str
    exceptions: dict[str, list[str]]


class ImageLookup:
    """There are two questions: which file a name means in one folder, or anywhere in the root.

    A name may have backslashes and either Unicode spelling of an accent, and may lack its ending.
    """

    def __init__(self, index: "FileIndex") -> None:
        self._index = index
        self._folder_stems: dict[tuple[str, str], FolderStems] = {}

    def in_folder(self, folder: str | Path, name: str) -> Sequence[str]:
        """Return the paths that a name could mean, relative to the folder. They need not exist."""
        name = name.replace("\\", "/").removeprefix("./")
        if "." in name and name.lower().endswith(EXTENSIONS):
            if name.isascii():
                return (name,)
            return (as_on_disk(os.path.join(folder, name)).removeprefix(f"{folder}/"),)
        inner, slash, stem = name.rpartition("/")
        ending, exceptions = self._stems_in(str(folder), inner)
        if files := exceptions.get(unicodedata.normalize("NFC", stem)):
            return [inner + slash + file for file in files]
        if (label := class_in_id(name)) and not os.path.lexists(f"{folder}/{name}{ending}"):
            return self.in_folder(folder, name.removesuffix(f"_{label}"))
        return (name + ending,)

    def is_in_folder(self, folder: str | Path, name: str) -> bool:
        path = as_on_disk(os.path.join(folder, self.in_folder(folder, name)[0]))
        return bool(name) and os.path.lexists(path) and not os.path.isdir(path)

    def all_in_folder(
        self, folder: Path, names: np.ndarray, base: Path, on_doubt: Callable[[int, str], None]
    ) -> np.ndarray:
        """Return the path for each of many names, relative to `base` where it lies in that.

        `on_doubt` gets the position and the cause for a name that is empty or ambiguous.
        """
        if folder == base and _are_plain_paths(names):
            return names
        prefix, place = f"{folder}/".removeprefix(f"{base}/"), str(folder)
        endings: dict[str, str] = {}  # of the folders in which an id needs only its ending

        def find(position: int, name: str) -> str:
            inner, _, stem = name.rpartition("/")
            is_id = stem and "." not in stem and "\\" not in stem
            if is_id and inner in endings:
                return f"{prefix}{name}{endings[inner]}"
            path, *others = self.in_folder(place, name)
            if is_id and path.startswith(name) and name[0] != "/":
                ending, exceptions = self._stems_in(place, inner)
                if not exceptions:
                    endings[inner] = ending
            if not name:
                on_doubt(position, "it names no image.")
            elif others:
                on_doubt(position, f"{name} could be {' or '.join([path, *others])}.")
            return path.removeprefix(f"{base}/") if path[:1] == "/" else prefix + path

        return np.fromiter(map(find, range(len(names)), names), object, len(names))

    @cached_property
    def anywhere(self) -> "ImageSearch":
        return ImageSearch(self._index.root, self._index.images)

    def _stems_in(self, folder: str, inner: str) -> FolderStems:
        if (folder, inner) not in self._folder_stems:
            path = os.path.normpath(as_on_disk(os.path.join(folder, inner)))
            self._folder_stems[folder, inner] = _index_stems(self._index.names_in(path))
        return self._folder_stems[folder, inner]


class ImageSearch:
    """Finds one of some images by a path from any machine, by its file name or by its stem."""

    def __init__(self, root: Path, images: Iterable[str], preferred: Container[str] = ()) -> None:
        self._root, self._preferred = root, preferred
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._by_stem_and_folder: dict[str, defaultdict[str, list[str]]] = {}
        folders = set()
        for image in images:
            folder, _, file = image.rpartition("/")
            self._by_stem[_comparable(file.rpartition(".")[0] or file)].append(image)
            folders.add(folder)
        self._split_of_folder = {folder: split_in_path(folder) for folder in folders}
        self._splits = set(self._split_of_folder.values()) - {None}

    def has_stem_of(self, path: str) -> bool:
        """Return whether an image has the same stem as this file, such as a label file."""
        return _comparable(stem_of(path)) in self._by_stem

    def knows(self, name: str) -> bool:
        """Return whether `find` has any candidate for this name."""
        return _named_stem(name) in self._by_stem

    def named(self, name: str) -> Sequence[str]:
        """Return all the images that a name could mean."""
        return self._by_stem.get(_named_stem(name), ())

    def find(self, name: str, near: str) -> str:
        """Return the image that the file `near` calls `name`. Both are relative to the root.

        Of several with that stem, it is the one whose path ends most alike, and then the nearest.
        """
        candidates = self._by_stem.get(_named_stem(name))
        if not candidates:
            cause = f"{self._root} has no image {name}. Add it, or remove what names it."
            raise DataError(cause, kind="missing file")
        wanted_split = _split_of_file(near)
        name_folder = name.replace("\\", "/").rpartition("/")[0]
        best = candidates[0] if len(candidates) == 1 else self._choose(name, near, wanted_split)
        # Where the wanted split has images, one from another split only shares the name.
        best_split = self._split_of_folder[best.rpartition("/")[0]]
        is_in_another = wanted_split in self._splits and best_split not in (None, wanted_split)
        if is_in_another and best_split != split_in_path(name_folder.lstrip("/")):
            cause = f"{wanted_split} has no image {name}, though {best_split} has."
            raise DataError(f"{cause} Add it, or give its folder.", kind="missing file")
        return best

    def _choose(self, name: str, near: str, wanted_split: str | None) -> str:
        *name_folders, name_file = _comparable(name.replace("\\", "/")).split("/")
        near_folders = set(near.split("/")[:-1])
        beside_near = os.path.join(os.path.dirname(near), *name_folders, name_file)
        beside_near = _comparable(os.path.normpath(beside_near))

        def likeness(image: str) -> tuple[object, ...]:
            *folder_path, file = _comparable(image).split("/")
            folders = set(image.split("/")[:-1])
            is_preferred = image in self._preferred
            is_derived = any(map(DERIVED_FOLDER.search, folders - near_folders))
            return (
                _comparable(image) == beside_near,
                is_preferred or not is_derived,
                shared_length([folder_path[::-1], name_folders[::-1]]),
                is_preferred,
                self._split_of_folder[os.path.dirname(image)] == wanted_split,
                len(folders & near_folders),
                folders <= near_folders,
                file == name_file,
                stem_of(image) == stem_of(name),
            )

        candidates = self._narrow(_named_stem(name), name_folders, near_folders)
        best, *others = sorted(candidates, key=likeness, reverse=True)
        if others and likeness(others[0]) == likeness(best):
            cause = f"{name} could be {best} or {others[0]}. Move one away."
            raise DataError(cause, kind="unmatched file")
        return best

    def _narrow(self, stem: str, *folder_sets: Iterable[str]) -> list[str]:
        """Return the images with this stem that lie in the rarest folder of each set.

        Thousands of clips may each have a 000001.jpg, and comparing all would take quadratic time.
        """
        candidates = self._by_stem[stem]
        if len(candidates) <= FEW_CANDIDATES:
            return candidates
        if stem not in self._by_stem_and_folder:
            by_folder = self._by_stem_and_folder[stem] = defaultdict(list)
            for image in candidates:
                for folder in set(_comparable(image).split("/")[:-1]):
                    by_folder[folder].append(image)
        by_folder = self._by_stem_and_folder[stem]
        rarest = []
        for folders in folder_sets:
            lists = [by_folder[key] for key in map(_comparable, folders) if key in by_folder]
            if lists:
                rarest.append(min(lists, key=len))
        short_lists = [images for images in rarest if len(images) <= FEW_CANDIDATES]
        return sorted({image for images in short_lists or rarest for image in images}) or candidates


def stem_of(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def class_in_id(name: str) -> str:
    """Return the class in a competition's id such as a.jpg_1, or "" for any other name."""
    match = ID_WITH_CLASS.fullmatch(name)
    return match[1] if match else ""


def _named_stem(name: str) -> str:
    file = _comparable(name.replace("\\", "/").rpartition("/")[2])
    return file.rpartition(".")[0] if file.endswith(EXTENSIONS) else file


def _comparable(name: str) -> str:
    """Label Studio and other servers URL-encode names."""
    return unicodedata.normalize("NFC", unquote(name)).casefold()


def _are_plain_paths(names: np.ndarray) -> bool:
    """Return whether every name is already its path. This is the fast path for long lists."""
    if names.dtype != object or not all(map(methodcaller("endswith", USUAL_ENDINGS), names)):
        return False
    for start in range(0, len(names), 1 << 16):
        lines = "\n" + "\n".join(names[start : start + (1 << 16)])
        if not lines.isascii() or "\\" in lines or "\n./" in lines or "\n/" in lines:
            return False
    return True


def _index_stems(names: list[str]) -> FolderStems:
    images = (name for name in names if name.lower().endswith(EXTENSIONS))
    endings = Counter(name[name.rfind(".") :] for name in islice(images, 100))
    usual = endings.most_common(1)[0][0] if endings else ""
    unusual = [name for name in names if not (usual and name.endswith(usual) and name.isascii())]
    known = set(names) if unusual else set()
    exceptions: dict[str, list[str]] = defaultdict(list)
    other_files = []
    for name in unusual:
        if name.lower().endswith(EXTENSIONS):
            exceptions[unicodedata.normalize("NFC", name.rpartition(".")[0])].append(name)
        else:
            other_files.append(name)
    for stem, files in exceptions.items():
        if stem.isascii() and stem + usual in known:
            files.append(stem + usual)
    # An image may also have no ending, or one that is not an image's.
    as_named = {name: [name] for name in other_files if name + usual not in known}
    return FolderStems(
        usual, as_named | {stem: sorted(files) for stem, files in exceptions.items()}
    )
