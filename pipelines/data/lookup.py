"""Finds the image file that a name in a list, a table or an annotation refers to."""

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
from pipelines.core.names import count_common_parts
from pipelines.data.splits.folders import detect_file_split, detect_path_split
from pipelines.io.folders import IMAGE_EXTENSIONS, match_spelling_on_disk

if TYPE_CHECKING:
    from pipelines.data.index import FileIndex

# A folder with one of these words in its name holds masks or drawings named after the images.
DERIVED_FOLDER = re.compile(r"mask|segmentation|overlay|visuali[sz]", re.I)
# Competitions write a mask's image and class as one id, such as a.jpg_1.
ID_WITH_CLASS = re.compile(rf"(?i).*(?:{'|'.join(map(re.escape, IMAGE_EXTENSIONS))})_([^/.]+)")
COMMON_EXTENSIONS = (".jpg", ".JPEG", ".png", ".jpeg", ".JPG")
# If more images than this share a stem, they are narrowed down by folder before they are ranked.
MAX_RANKED_CANDIDATES = 16
# A folder's main extension is the most frequent one among this many of its images.
NUM_SAMPLED_NAMES = 100
NAMES_PER_CHUNK = 1 << 16

# One annotation file may name many images, so its split is cached.
_detect_file_split_cached = lru_cache(maxsize=16)(detect_file_split)


class FolderStems(NamedTuple):
    """The file name for each stem in a folder. Only the unusual ones are stored, to save memory."""

    main_extension: str
    exceptions: dict[str, list[str]]  # by stem, the files that are not just stem + main_extension


class ImageLookup:
    """Finds the file that an image's name refers to, in a given folder or anywhere in the root.

    A name may use backslashes and either Unicode form of an accent, and may lack its extension.
    """

    def __init__(self, index: "FileIndex") -> None:
        """Start with no folder's file names indexed yet."""
        self._index = index
        self._folder_stems: dict[tuple[str, str], FolderStems] = {}

    def resolve_name(self, folder: str | Path, name: str) -> Sequence[str]:
        """Return the paths that a name could mean, relative to the folder.

        There is always at least one path, but its file need not exist.
        """
        name = name.replace("\\", "/").removeprefix("./")
        if "." in name and name.lower().endswith(IMAGE_EXTENSIONS):
            if name.isascii():
                return (name,)
            return (match_spelling_on_disk(os.path.join(folder, name)).removeprefix(f"{folder}/"),)

        subfolder, slash, stem = name.rpartition("/")
        extension, exceptions = self._get_stems(str(folder), subfolder)
        files = exceptions.get(unicodedata.normalize("NFC", stem))
        # An id may name a folder that holds its image, as in a/images/a.png.
        has_no_extension = files == [stem] or not (files or extension)
        if has_no_extension and os.path.isdir(os.path.join(folder, name, "images")):
            return self.resolve_name(folder, f"{name}/images/{stem}")
        if files:
            return [subfolder + slash + file for file in files]

        class_name = parse_class_from_id(name)
        if class_name and not os.path.lexists(f"{folder}/{name}{extension}"):
            return self.resolve_name(folder, name.removesuffix(f"_{class_name}"))
        return (name + extension,)

    def is_in_folder(self, folder: str | Path, name: str) -> bool:
        """Return whether an image's name refers to a file that exists in the folder."""
        path = match_spelling_on_disk(os.path.join(folder, self.resolve_name(folder, name)[0]))
        return bool(name) and os.path.lexists(path) and not os.path.isdir(path)

    def resolve_names(
        self, folder: Path, names: np.ndarray, base: Path, on_error: Callable[[int, str], None]
    ) -> np.ndarray:
        """Return the path of each named image in a folder, relative to `base` if it is under it.

        `on_error` is called with the position and the cause for each empty or ambiguous name.
        """
        if folder == base and _are_plain_paths(names):
            return names

        prefix = f"{folder}/".removeprefix(f"{base}/")
        folder_path = str(folder)
        # By subfolder, the extension that completes every id. It is a shortcut for long tables.
        extensions: dict[str, str] = {}

        def resolve(position: int, name: str) -> str:
            """Return the path of the image that one listed name or id refers to."""
            subfolder, _, stem = name.rpartition("/")
            is_id = stem != "" and "." not in stem and "\\" not in stem
            if is_id and subfolder in extensions:
                return f"{prefix}{name}{extensions[subfolder]}"

            path, *alternatives = self.resolve_name(folder_path, name)
            if is_id and path.startswith(name) and not name.startswith("/"):
                extension, exceptions = self._get_stems(folder_path, subfolder)
                if extension and not exceptions:
                    extensions[subfolder] = extension

            if not name:
                on_error(position, "it names no image.")
            elif alternatives:
                on_error(position, f"{name} could be {' or '.join([path, *alternatives])}.")
            return path.removeprefix(f"{base}/") if path[:1] == "/" else prefix + path

        return np.fromiter(map(resolve, range(len(names)), names), object, len(names))

    @cached_property
    def root_search(self) -> "ImageSearch":
        """A search over all images under the root, for names whose folder is not known."""
        return ImageSearch(self._index.root, self._index.images)

    def _get_stems(self, folder: str, subfolder: str) -> FolderStems:
        """Return the stems of the files in `folder/subfolder`, which is listed on first use."""
        key = folder, subfolder
        if key not in self._folder_stems:
            path = os.path.normpath(match_spelling_on_disk(os.path.join(folder, subfolder)))
            self._folder_stems[key] = _index_stems(self._index.list_names(path))
        return self._folder_stems[key]


class ImageSearch:
    """Finds an image among `images` by its file name, its stem, or a path from another machine.

    `images` are relative to the root. Those in `preferred` rank higher if a name is ambiguous.
    """

    def __init__(self, root: Path, images: Iterable[str], preferred: Container[str] = ()) -> None:
        """Index the images by their file stems, for lookup by name."""
        self._root = root
        self._preferred = preferred
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._by_stem_and_folder: dict[str, dict[str, list[str]]] = {}

        folders = set()
        for image in images:
            folder, _, file = image.rpartition("/")
            self._by_stem[_normalize_name(file.rpartition(".")[0] or file)].append(image)
            folders.add(folder)
        self._split_by_folder = {folder: detect_path_split(folder) for folder in folders}
        self._splits = set(self._split_by_folder.values()) - {None}

    def has_matching_stem(self, path: str) -> bool:
        """Return whether any image has the same stem as this file, such as a label file."""
        return _normalize_name(get_stem(path)) in self._by_stem

    def has_candidate(self, name: str) -> bool:
        """Return whether any image has the stem of this name, which may lack its extension."""
        return _to_search_key(name) in self._by_stem

    def find_candidates(self, name: str) -> Sequence[str]:
        """Return all images that have the stem of this name, in whichever folder."""
        return self._by_stem.get(_to_search_key(name), ())

    def find(self, name: str, referring_file: str) -> str:
        """Return the image that an annotation file or a list refers to by `name`.

        Both that file and the result are relative to the root. If several images have the stem,
        the one whose folders best match the name's wins, and then the one nearest to the file.
        Raise a `DataError` if there is no image, a tie, or only an image of another split.
        """
        candidates = self._by_stem.get(_to_search_key(name))
        if not candidates:
            cause = f"{self._root} has no image {name}. Add it, or remove the entry that names it."
            raise DataError(cause, kind="missing file")

        expected_split = _detect_file_split_cached(referring_file)
        if len(candidates) == 1:
            image = candidates[0]
        else:
            image = self._choose_best(name, referring_file, expected_split)

        # If the expected split has images, an image of another split merely has the same name.
        image_split = self._split_by_folder[image.rpartition("/")[0]]
        if expected_split in self._splits and image_split not in (None, expected_split):
            name_folder = name.replace("\\", "/").rpartition("/")[0]
            if image_split != detect_path_split(name_folder.lstrip("/")):
                cause = (
                    f"{expected_split} has no image {name}, though {image_split} has. "
                    "Add it, or write its folder before its name."
                )
                raise DataError(cause, kind="missing file")
        return image

    def _choose_best(self, name: str, referring_file: str, expected_split: str | None) -> str:
        """Return the best match among several images with the name's stem. Raise on a tie."""
        *name_folders, name_file = _normalize_name(name.replace("\\", "/")).split("/")
        referring_folders = set(referring_file.split("/")[:-1])
        # The path that the name means if it is relative to the referring file's folder.
        literal_path = os.path.join(os.path.dirname(referring_file), *name_folders, name_file)
        literal_path = _normalize_name(os.path.normpath(literal_path))

        def rank(image: str) -> tuple[object, ...]:
            """Return the signs that the name means this image, the strongest first."""
            normalized_path = _normalize_name(image)
            *normalized_folders, normalized_file = normalized_path.split("/")
            folders = set(image.split("/")[:-1])
            is_preferred = image in self._preferred
            is_derived = any(map(DERIVED_FOLDER.search, folders - referring_folders))
            matching_depth = count_common_parts([normalized_folders[::-1], name_folders[::-1]])
            return (
                normalized_path == literal_path,
                is_preferred or not is_derived,
                matching_depth,
                is_preferred,
                self._split_by_folder[os.path.dirname(image)] == expected_split,
                len(folders & referring_folders),
                folders <= referring_folders,
                normalized_file == name_file,
                get_stem(image) == get_stem(name),
            )

        candidates = self._narrow_candidates(_to_search_key(name), name_folders, referring_folders)
        best, *runners_up = sorted(candidates, key=rank, reverse=True)
        if runners_up and rank(runners_up[0]) == rank(best):
            cause = f"{name} could be {best} or {runners_up[0]}. Move one away."
            raise DataError(cause, kind="unmatched file")
        return best

    def _narrow_candidates(self, stem: str, *folder_sets: Iterable[str]) -> list[str]:
        """Return the images with this stem. If many, keep those in each set's rarest folder.

        Thousands of clips may each have a 000001.jpg, and ranking all would take quadratic time.
        """
        candidates = self._by_stem[stem]
        if len(candidates) <= MAX_RANKED_CANDIDATES:
            return candidates

        if stem not in self._by_stem_and_folder:
            self._by_stem_and_folder[stem] = _group_by_folder_name(candidates)
        by_folder = self._by_stem_and_folder[stem]

        rarest_groups = []
        for folders in folder_sets:
            groups = [by_folder[key] for key in map(_normalize_name, folders) if key in by_folder]
            if groups:
                rarest_groups.append(min(groups, key=len))
        if not rarest_groups:
            return candidates

        small_groups = [group for group in rarest_groups if len(group) <= MAX_RANKED_CANDIDATES]
        return sorted({image for group in small_groups or rarest_groups for image in group})


def get_stem(path: str) -> str:
    """Return a file's name without its folders and its extension."""
    return os.path.splitext(os.path.basename(path))[0]


def parse_class_from_id(name: str) -> str:
    """Return the class in a competition's id, such as "1" in a.jpg_1, or "" for any other name."""
    match = ID_WITH_CLASS.fullmatch(name)
    return match[1] if match else ""


def _group_by_folder_name(images: Iterable[str]) -> dict[str, list[str]]:
    """Return the images under each normalized folder name that occurs anywhere in their paths."""
    by_folder = defaultdict(list)
    for image in images:
        for folder in set(_normalize_name(image).split("/")[:-1]):
            by_folder[folder].append(image)
    return by_folder


def _to_search_key(name: str) -> str:
    """Return an image's normalized stem. Only an image extension is removed, as ids have dots."""
    file = _normalize_name(name.replace("\\", "/").rpartition("/")[2])
    return file.rpartition(".")[0] if file.endswith(IMAGE_EXTENSIONS) else file


def _normalize_name(name: str) -> str:
    """Return a name in a form for comparing: URL-decoded, in Unicode NFC, and case-folded.

    Label Studio and other servers URL-encode file names.
    """
    return unicodedata.normalize("NFC", unquote(name)).casefold()


def _are_plain_paths(names: np.ndarray) -> bool:
    """Return whether all names are already clean relative paths, which long lists usually are."""
    if names.dtype != object or not all(map(methodcaller("endswith", COMMON_EXTENSIONS), names)):
        return False

    # Searching one joined text is much faster than testing each name.
    for start in range(0, len(names), NAMES_PER_CHUNK):
        text = "\n" + "\n".join(names[start : start + NAMES_PER_CHUNK])
        if not text.isascii() or "\\" in text or "\n./" in text or "\n/" in text:
            return False
    return True


def _index_stems(names: list[str]) -> FolderStems:
    """Return the main extension of a folder's file names, and the files that differ from it."""
    image_names = (name for name in names if name.lower().endswith(IMAGE_EXTENSIONS))
    counts = Counter(name[name.rfind(".") :] for name in islice(image_names, NUM_SAMPLED_NAMES))
    if counts:
        extension = counts.most_common(1)[0][0]
        unusual_names = [
            name for name in names if not (name.endswith(extension) and name.isascii())
        ]
    else:
        extension = ""
        unusual_names = names
    if not unusual_names:
        return FolderStems(extension, {})

    all_names = set(names)
    images_by_stem = defaultdict(list)
    exceptions = {}
    for name in unusual_names:
        if name.lower().endswith(IMAGE_EXTENSIONS):
            images_by_stem[unicodedata.normalize("NFC", name.rpartition(".")[0])].append(name)
        elif name + extension not in all_names:
            # An image may have no extension, or one that is not an image extension.
            exceptions[name] = [name]

    for stem, files in images_by_stem.items():
        if stem.isascii() and stem + extension in all_names:
            files.append(stem + extension)
        exceptions[stem] = sorted(files)
    return FolderStems(extension, exceptions)
