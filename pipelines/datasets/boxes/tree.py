"""The files under a root, and which image an annotation means."""

import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import Any

from pipelines.core import DataError
from pipelines.core.names import split_in
from pipelines.datasets.boxes.base import bad, faults_at
from pipelines.io.folders import EXTENSIONS, walk
from pipelines.io.text import read_lines

NO_PHOTOGRAPHS = re.compile(r"mask|segmentation|overlay|visuali[sz]", re.I)  # of a folder's name


class Tree:
    """Paths are relative to the root. `chosen` files or folders hold the only annotations."""

    def __init__(self, root: Path, chosen: list[Path]) -> None:
        self.root, files = root, sorted(walk(root))
        self.images = [name for name, is_image in files if is_image]
        self.others = self._annotations = [name for name, is_image in files if not is_image]
        if chosen:
            self._annotations = [name for each in chosen for name in self._files_at(each)]
        one_a_folder = {os.path.dirname(name): name for name in self.images}
        self._splits = set(filter(None, map(split_of, one_a_folder.values())))
        self._by_stem = defaultdict(list)
        for name in self.images:
            self._by_stem[_plain(stem_of(name))].append(name)

    def ending(self, *endings: str) -> list[str]:
        return [name for name in self._annotations if name.lower().endswith(endings)]

    def has_stem(self, name: str) -> bool:
        return _plain(stem_of(name)) in self._by_stem

    def image(self, named: str, near: str) -> str:
        """For a path of any machine, a name or a stem, which the file `near` gives.

        Of namesakes, it is the one whose path ends most alike, and then the nearest.
        """
        parts = _plain(named.replace("\\", "/")).split("/")
        stem = stem_of(parts[-1]) if parts[-1].lower().endswith(EXTENSIONS) else parts[-1]
        beside, split = set(near.split("/")[:-1]), split_of(near, with_name=True)
        joined = _plain(os.path.normpath(os.path.join(os.path.dirname(near), *parts)))

        def likeness(image: str) -> tuple[object, ...]:
            own, folders = _plain(image).split("/"), set(image.split("/")[:-1])
            ends = (own[:-1][::-1], parts[:-1][::-1])
            is_photograph = not any(map(NO_PHOTOGRAPHS.search, folders - beside))
            by_path = (
                _plain(image) == joined,
                is_photograph,
                _shared_start(*ends),
            )
            nearness = split_of(image) == split, len(folders & beside), folders <= beside
            return *by_path, *nearness, own[-1] == parts[-1], stem_of(image) == stem_of(named)

        if not (found := self._by_stem.get(stem)):
            cause = f"{self.root} has no image {named}. Add it, or remove its annotation."
            raise DataError(cause, kind="missing file")
        best, *others = sorted(found, key=likeness, reverse=True) if found[1:] else found
        if others and likeness(others[0]) == likeness(best):
            cause = f"{named} could be {best} or {others[0]}. Move one away."
            raise DataError(cause, kind="unmatched file")
        # Where its own split has images, one from another is only a namesake, unless so named.
        own, told = split_of(best), split_of("/".join(parts).lstrip("/"))
        if split in self._splits and own not in (None, split, told):
            cause = f"{split} has no image {named}, though {own} has. Add it, or give its folder."
            raise DataError(cause, kind="missing file")
        return best

    def nearest(self, name: str, among: list[str]) -> list[str]:
        """Those that share the most folders with it, and have the fewest others."""

        def distance(other: str) -> tuple[int, int]:
            folders = other.split("/")[:-1]
            return -_shared_start(folders, name.split("/")[:-1]), len(folders)

        least = min(map(distance, among), default=None)
        return [each for each in among if distance(each) == least]

    def starts_with_an_image(self, name: str) -> bool:
        first = (self.root / name).read_bytes().partition(b"\n")[0].decode(errors="replace")
        return self.has_stem(first.strip().replace("\\", "/"))

    def listed(self, name: str) -> Iterator[str]:
        """The images that a list names. Pascal VOC's may have a number after each."""
        for number, line in read_lines(self.root / name):
            with faults_at(f"{self.root / name}, line {number}"):
                is_whole = self.has_stem(line.replace("\\", "/")) or self.has_stem(f"{line}.")
                yield self.image(line if is_whole else line.split()[0], name)

    @cached_property
    def documents(self) -> dict[str, dict[str, Any]]:
        """The JSON files that hold an object."""
        found = {}
        for name in self.ending(".json"):
            content = (self.root / name).read_bytes()
            with faults_at(self.root / name):
                try:
                    document = json.loads(content)
                except ValueError as error:
                    is_meant = re.search(r"annot|coco|instances", name, re.I) or self.has_stem(name)
                    if is_meant or re.search(rb'"(annotations|images|shapes)"\s*:\s*\[', content):
                        raise bad(f"it is not JSON in UTF-8 ({error}).") from error
                    continue
                if isinstance(document, dict):
                    found[name] = document | {"imageData": None}  # LabelMe's copy of the image
        return found

    def _files_at(self, given: Path) -> list[str]:
        if not (place := self.root / given.expanduser()).exists():
            raise DataError("dataset.annotations: no such file.", kind="missing file", where=place)
        paths = sorted(place / name for name, _ in walk(place)) if place.is_dir() else [place]
        return [str(path).removeprefix(f"{self.root}/") for path in paths]


def stem_of(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def split_of(path: str, with_name: bool = False) -> str | None:
    """By the innermost folder that names one. Those above the root say nothing."""
    folders = [] if os.path.isabs(path) else path.split("/")[:-1]
    return next(filter(None, map(split_in, [stem_of(path)] * with_name + folders[::-1])), None)


def _shared_start(one: list[str], other: list[str]) -> int:
    return len([*takewhile(bool, map(eq, one, other))])


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
