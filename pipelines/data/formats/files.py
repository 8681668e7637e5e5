"""The files that may hold a root's annotations, and the settings that say how to read them."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pipelines.core import DataError
from pipelines.core.names import shared_length
from pipelines.data.examples import relative
from pipelines.data.formats.base import bad, faults_at
from pipelines.data.index import FileIndex
from pipelines.data.settings import DatasetSettings

BoxFormat = Literal["xyxy", "xywh", "cxcywh"]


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

    def __init__(self, index: FileIndex, settings: AnnotationSettings) -> None:
        self.index, self.root, self.settings = index, index.root, settings
        self.images = index.lookup.anywhere
        chosen = settings.annotations or []
        chosen = chosen if isinstance(chosen, list) else [chosen]
        self._names = [name for path in chosen for name in self._files_at(path)]
        if not chosen:
            self._names = index.others

    def ending_in(self, *endings: str) -> list[str]:
        return [name for name in self._names if name.lower().endswith(endings)]

    @cached_property
    def documents(self) -> dict[str, dict[str, Any]]:
        """The JSON files that hold an object, parsed."""
        documents = {}
        for name in self.ending_in(".json"):
            with faults_at(self.root / name):
                if isinstance(document := self._parse_json(name), dict):
                    documents[name] = document | {"imageData": None}  # LabelMe's copy of the image
        return documents

    def _parse_json(self, name: str) -> object:
        """Return None for a broken file, unless it was meant to hold annotations."""
        content = (self.root / name).read_bytes()
        try:
            return json.loads(content)
        except ValueError as error:
            has_usual_name = re.search(r"annot|coco|instances", name, re.I)
            has_usual_key = re.search(rb'"(annotations|images|shapes)"\s*:\s*\[', content)
            if has_usual_name or has_usual_key or self.images.has_stem_of(name):
                raise bad(f"it is not JSON in UTF-8 ({error}).") from error
            return None

    def _files_at(self, chosen: Path) -> list[str]:
        path = self.root / chosen.expanduser()
        if not path.exists():
            raise DataError("dataset.annotations: no such file.", kind="missing file", where=path)
        paths = [path / name for name in self.index.others_under(path)] if path.is_dir() else [path]
        return [relative(path, self.root) for path in paths]


def nearest(name: str, among: list[str]) -> list[str]:
    """Return the paths that share the most folders with this one, and have the fewest others."""

    def distance(other: str) -> tuple[int, int]:
        folders = other.split("/")[:-1]
        return -shared_length([folders, name.split("/")[:-1]]), len(folders)

    least = min(map(distance, among), default=None)
    return [other for other in among if distance(other) == least]
