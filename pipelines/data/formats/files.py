"""The files that may hold a root's annotations, and the settings that say how to read them."""

import json
import os
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import msgspec

from pipelines.core import DataError
from pipelines.core.names import count_common_parts
from pipelines.data.examples import to_relative_path
from pipelines.data.formats.base import AnnotatedImage, BoxFormat, make_annotation_error
from pipelines.data.index import FileIndex
from pipelines.data.lookup import ImageSearch
from pipelines.data.settings import DatasetSettings

HEAD_BYTES = 4096
# Outlines are painted into one mask of "classes", or are kept whole as "objects".
OutlineUse = Literal["classes", "objects"]
JsonObject = dict[str, msgspec.Raw]  # Each value is parsed only when it is needed.


@dataclass(frozen=True, kw_only=True)
class ToolSettings(DatasetSettings):
    """The setting that any dataset has which reads an annotation tool's export."""

    disagreements: str | None = None


@dataclass(frozen=True, kw_only=True)
class AnnotationSettings(ToolSettings):
    """The settings for reading annotation files. conf/dataset/_annotated.yaml explains each."""

    format: str | None = None
    annotations: Path | list[Path] | None = None
    unannotated: Literal["empty", "skip"] | None = None
    stated_size: Literal["scale", "ignore"] | None = None
    box_format: BoxFormat | None = None
    label_column: str | None = None


class AnnotationFiles:
    """The input of a format's reader: the candidate files, the root's images and the settings.

    A file's "name" is its path: relative to the root, or absolute if it is outside the root.
    """

    def __init__(
        self,
        index: FileIndex,
        settings: AnnotationSettings,
        outline_use: OutlineUse | None = None,
        is_for_old_run: bool = False,
    ) -> None:
        """Select the files to read: those in dataset.annotations, or else all in the root."""
        self.index = index
        self.root = index.root
        self.settings = settings
        self.leftovers = index.leftovers
        self.outline_use = outline_use
        self.needs_outlines = bool(outline_use)  # A dataset of boxes does not need polygons parsed.
        self.is_for_old_run = is_for_old_run  # whether it is a run of 0.4.0 or earlier

        setting = settings.annotations or []
        selected_paths = setting if isinstance(setting, list) else [setting]
        # The files under each entry of dataset.annotations. It is empty without that setting.
        self.selected_files = {path: self._list_files(path) for path in selected_paths}
        if selected_paths:
            self.names = [name for names in self.selected_files.values() for name in names]
        else:
            self.names = index.non_image_files
        self._json_cache: dict[str, JsonObject | DataError] = {}

    @property
    def images(self) -> ImageSearch:
        """The search that finds an image anywhere in the root, by its path, name or stem."""
        return self.index.lookup.root_search

    def filter_by_ending(self, *endings: str) -> list[str]:
        """Return the candidate files whose names, in lower case, have one of these endings."""
        return [name for name in self.names if name.lower().endswith(endings)]

    def find_image(self, image_name: str, annotation_file: str, where: str) -> AnnotatedImage:
        """Return the image that an annotation file calls `image_name`, with no shapes yet.

        If the image is not found, the result has an error, and the path that the image would have.
        """
        try:
            return AnnotatedImage(self.images.find(image_name, annotation_file), where)
        except DataError as error:
            file_name = image_name.replace("\\", "/").rpartition("/")[2]
            path = os.path.join(self._most_common_image_folder, file_name)
            if error.kind != "missing file" or self.images.has_candidate(image_name):
                path = where  # The images with that name belong to other annotations.
            return AnnotatedImage(path, where, errors=[error.with_location(where)])

    def read_head(self, name: str) -> bytes:
        """Return the start of a file, without the zeros that UTF-16 has between its letters."""
        with (self.root / name).open("rb") as file:
            return file.read(HEAD_BYTES).replace(b"\0", b"")

    def require_mask_size(self, width: float, height: float) -> None:
        """Raise a `DataError` if a painted mask has no size, or one that is too large to decode."""
        if min(width, height) <= 0:
            raise make_annotation_error("a painted mask needs a width and a height.")
        if width * height > self.settings.max_pixels:
            cause = f"a painted mask of {width:g}x{height:g} is over dataset.max_pixels."
            raise DataError(cause, kind="over a limit")

    def read_json_object(self, name: str) -> JsonObject:
        """Return a JSON file's top-level object, or {} if it has none or the file is broken."""
        document = self._parse_json(name)
        return {} if isinstance(document, DataError) else document

    def find_json_error(self, name: str) -> DataError | None:
        """Return the error of a broken JSON file that seems meant to hold annotations, or None."""
        document = self._parse_json(name)
        return document if isinstance(document, DataError) else None

    def _parse_json(self, name: str) -> JsonObject | DataError:
        """Parse a JSON file's top level once. A broken file gives an error, or {} if unrelated."""
        if name not in self._json_cache:
            content = (self.root / name).read_bytes()
            try:
                self._json_cache[name] = _parse_top_level(content)
            except (ValueError, RecursionError) as error:
                if self._is_likely_annotation_file(name, content):
                    cause = f"it is not JSON in UTF-8 ({error})."
                    self._json_cache[name] = make_annotation_error(cause).with_location(
                        self.root / name
                    )
                else:
                    self._json_cache[name] = {}
        return self._json_cache[name]

    def _is_likely_annotation_file(self, name: str, content: bytes) -> bool:
        """Return whether a broken JSON file's name or keys suggest that it holds annotations."""
        return bool(
            re.search(r"annot|coco|instances", name, re.I)
            or re.search(rb'"(annotations|images|shapes)"\s*:\s*\[', content)
            or self.images.has_matching_stem(name)
        )

    @cached_property
    def _most_common_image_folder(self) -> str:
        """The folder, relative to the root, that holds the most images."""
        counts = Counter(map(os.path.dirname, self.index.images))
        return max(counts, key=counts.__getitem__, default="")

    def _list_files(self, selected_path: Path) -> list[str]:
        """Return the file that a dataset.annotations entry names, or its folder's non-images."""
        path = self.root / selected_path.expanduser()
        if not path.exists():
            raise DataError("dataset.annotations: no such file.", kind="missing file", where=path)
        if not path.is_dir():
            return [to_relative_path(path, self.root)]
        return [
            to_relative_path(path / name, self.root) for name in self.index.find_other_files(path)
        ]


def parse_xml(path: object) -> Element:
    """Return an XML file's top element, or raise a `DataError` if the file is not valid XML."""
    try:
        return ElementTree.parse(str(path)).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise make_annotation_error(f"it is not XML in UTF-8 ({error}).").with_location(
            path
        ) from error


def has_list(document: JsonObject, key: str) -> bool:
    """Return whether a JSON object has a list under this key, without parsing the value."""
    return key in document and bytes(memoryview(document[key])[:1]) == b"["


def parse_value(document: JsonObject, key: str) -> Any:
    """Return one value of a JSON object, or None if it has no such key."""
    return json.loads(bytes(document[key])) if key in document else None


def find_nearest_paths(path: str, candidates: list[str]) -> list[str]:
    """Return the candidates that share the most leading folders with `path`, and are least deep."""
    folders = path.split("/")[:-1]

    def compute_distance(candidate: str) -> tuple[int, int]:
        """Return a sort key that is lowest for the shallowest path with most shared folders."""
        candidate_folders = candidate.split("/")[:-1]
        return -count_common_parts([candidate_folders, folders]), len(candidate_folders)

    min_distance = min(map(compute_distance, candidates), default=None)
    return [candidate for candidate in candidates if compute_distance(candidate) == min_distance]


def _parse_top_level(content: bytes) -> JsonObject:
    """Return a JSON object's keys with their values unparsed, or {} for any other JSON value."""
    try:
        document = msgspec.json.decode(content, type=JsonObject)
    except msgspec.DecodeError:
        # Python writes NaN and Windows writes a byte-order mark, but strict JSON allows neither.
        parsed = json.loads(content, parse_constant=lambda _: None)
        if not isinstance(parsed, dict):
            return {}
        document = {key: msgspec.Raw(json.dumps(value).encode()) for key, value in parsed.items()}

    embedded_image = document.pop("imageData", None)
    if embedded_image is None:
        return document
    # LabelMe embeds the image. A raw value is a view of the file, which would keep it in memory.
    return {key: value.copy() for key, value in document.items()}
