"""The files that may hold a root's annotations, and the settings that say how to read them."""

import json
import os
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec

from pipelines.core import DataError
from pipelines.core.names import shared_length
from pipelines.data.examples import relative
from pipelines.data.formats.base import AnnotatedImage, BoxFormat, bad
from pipelines.data.index import FileIndex
from pipelines.data.lookup import ImageSearch
from pipelines.data.settings import DatasetSettings

JsonObject = dict[str, msgspec.Raw]  # Each value is parsed only when it is needed.


@dataclass(frozen=True, kw_only=True)
class AnnotationSettings(DatasetSettings):
    """conf/dataset/_annotated.yaml explains the settings."""

    format: str | None = None
    annotations: Path | list[Path] | None = None
    unannotated: Literal["empty", "skip"] | None = None
    stated_size: Literal["scale", "ignore"] | None = None
    box_format: BoxFormat | None = None
    label_column: str | None = None


class AnnotationFiles:
    """What a format's reader is given. Paths are relative to the root, where they lie in it."""

    def __init__(
        self, index: FileIndex, settings: AnnotationSettings, needs_outlines: bool = False
    ) -> None:
        self.index, self.root, self.settings = index, index.root, settings
        self.leftovers = index.leftovers
        self.needs_outlines = needs_outlines  # Boxes alone need no polygon parsed.
        chosen = settings.annotations or []
        chosen = chosen if isinstance(chosen, list) else [chosen]
        self.chosen = {path: self._files_at(path) for path in chosen}
        self.names = [name for names in self.chosen.values() for name in names]
        if not chosen:
            self.names = index.others
        self._objects: dict[str, JsonObject | DataError] = {}

    @property
    def images(self) -> ImageSearch:
        return self.index.lookup.anywhere

    def ending_in(self, *endings: str) -> list[str]:
        return [name for name in self.names if name.lower().endswith(endings)]

    def annotated_image(self, name: str, near: str, where: str) -> AnnotatedImage:
        """Return the image that the file `near` calls `name`, with no shapes yet.

        One that is not there gets an error, and the path that it would have.
        """
        try:
            return AnnotatedImage(self.images.find(name, near), where)
        except DataError as error:
            file = name.replace("\\", "/").rpartition("/")[2]
            path = os.path.join(self._commonest_folder, file)
            if error.kind != "missing file" or self.images.knows(name):
                path = where  # The images of that name belong to other annotations.
            return AnnotatedImage(path, where, errors=[error.at(where)])

    def json_object(self, name: str) -> JsonObject:
        """Return a JSON file's top level, or {} if that is no object or the file is broken."""
        content = self._parsed(name)
        return {} if isinstance(content, DataError) else content

    def json_error(self, name: str) -> DataError | None:
        """Return the error of a broken JSON file that was meant to hold annotations."""
        content = self._parsed(name)
        return content if isinstance(content, DataError) else None

    def _parsed(self, name: str) -> JsonObject | DataError:
        if name not in self._objects:
            content = (self.root / name).read_bytes()
            try:
                self._objects[name] = _parse_top_level(content)
            except (ValueError, RecursionError) as error:
                is_meant = (
                    re.search(r"annot|coco|instances", name, re.I)
                    or re.search(rb'"(annotations|images|shapes)"\s*:\s*\[', content)
                    or self.images.has_stem_of(name)
                )
                broken = bad(f"it is not JSON in UTF-8 ({error}).").at(self.root / name)
                self._objects[name] = broken if is_meant else {}
        return self._objects[name]

    @cached_property
    def _commonest_folder(self) -> str:
        counts = Counter(map(os.path.dirname, self.index.images))
        return max(counts, key=counts.__getitem__, default="")

    def _files_at(self, chosen: Path) -> list[str]:
        path = self.root / chosen.expanduser()
        if not path.exists():
            raise DataError("dataset.annotations: no such file.", kind="missing file", where=path)
        paths = [path / name for name in self.index.others_under(path)] if path.is_dir() else [path]
        return [relative(path, self.root) for path in paths]


def has_list(document: JsonObject, key: str) -> bool:
    return key in document and bytes(memoryview(document[key])[:1]) == b"["


def parse_value(document: JsonObject, key: str) -> Any:
    """Return one value of a JSON object, or None if it has no such key."""
    return json.loads(bytes(document[key])) if key in document else None


def nearest(name: str, among: list[str]) -> list[str]:
    """Return the paths that share the most folders with this one, and have the fewest others."""

    def distance(other: str) -> tuple[int, int]:
        folders = other.split("/")[:-1]
        return -shared_length([folders, name.split("/")[:-1]]), len(folders)

    least = min(map(distance, among), default=None)
    return [other for other in among if distance(other) == least]


def _parse_top_level(content: bytes) -> JsonObject:
    try:
        document = msgspec.json.decode(content, type=JsonObject)
    except msgspec.DecodeError:
        # Python writes NaN and Windows a byte-order mark, and strict JSON has neither.
        parsed = json.loads(content, parse_constant=lambda _: None)
        items = parsed.items() if isinstance(parsed, dict) else ()
        document = {key: msgspec.Raw(json.dumps(value).encode()) for key, value in items}
    if document.pop("imageData", None) is None:
        return document
    # LabelMe embeds the image, which any view of the file would keep in memory.
    return {key: value.copy() for key, value in document.items()}
