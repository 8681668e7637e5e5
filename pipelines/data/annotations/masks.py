"""The columns of segmentation masks: from mask files, from run lengths or from polygons.

A "level" is a pixel value as a mask stores it, before it is mapped to a class index.
"""

import functools
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self, cast

import numpy as np

from pipelines.core import DataError, Size, UserError
from pipelines.core.scenes import Scene
from pipelines.data.annotations.base import AnnotationColumn
from pipelines.data.annotations.mask_ids import MaskIds
from pipelines.data.examples import to_object_array
from pipelines.data.formats.base import (
    IGNORE_LABEL,
    AnnotationFormat,
    compute_corners,
    require_pixel_coordinates,
    require_stated_size,
)
from pipelines.data.formats.packed import CLASS, CORNERS, PackedImage, PackedShapes
from pipelines.io import outlines, run_lengths
from pipelines.io.decoding import Decoder, OpenedImage
from pipelines.io.georeference import Georeference, resample_to_grid
from pipelines.io.geotiff import read_world_file
from pipelines.io.masks import WHITE, MaskColour, MaskReader, StoredMask
from pipelines.standalone.tiles import Window

UPRIGHT = 1  # the EXIF orientation of a mask that is drawn on the upright image


class MaskImage(NamedTuple):
    """The image that a mask belongs to. It is opened only if the mask needs its size."""

    path: str
    opened: OpenedImage | None = None

    def read_size(self, decoder: Decoder) -> Size:
        """Return the image's height and width, opening its file unless it is already open."""
        return decoder.read_size(self.opened or decoder.open(self.path))


@dataclass(frozen=True, eq=False)
class MaskColumn(AnnotationColumn, ABC):
    """The base class of mask columns. `read` gives a row's levels, and `ids` maps them to classes.

    `ids` and `counts` are None until `mask_counting` has read all the masks.
    """

    ids: MaskIds | None = field(default=None, kw_only=True)
    counts: np.ndarray | None = field(default=None, kw_only=True, repr=False)  # see `pixel_counts`
    is_reordered: bool = field(default=False, kw_only=True)  # whether `renumber` changed an index

    @abstractmethod
    def read(self, row: int, decoder: Decoder, image: MaskImage, by_window: bool) -> StoredMask:
        """Return a row's mask of levels. `by_window` asks for a scene that is read in windows."""

    @abstractmethod
    def serialize_value(self, row: int) -> bytes:
        """Return the part of a row's mask that the column itself holds, for its fingerprint."""

    @property
    def pixel_counts(self) -> np.ndarray | None:
        """The number of pixels of each class in each mask, as [rows, classes]."""
        return self.counts

    def get_ids(self, row: int) -> MaskIds:
        """Return the map from a row's levels to the classes."""
        assert self.ids is not None
        return self.ids

    def join(self, columns: Sequence[AnnotationColumn]) -> AnnotationColumn:
        """Return one column with the rows of several, which may store masks in different ways."""
        from pipelines.data.annotations.joined_masks import JoinedMasks

        return JoinedMasks.from_columns(cast(Sequence[MaskColumn], columns))

    def are_alike(self, first: int, second: int, image_size: Size) -> bool:
        """Return whether two rows' masks have the same number of pixels of each class."""
        assert self.counts is not None
        return np.array_equal(self.counts[first], self.counts[second])

    def match_default_names(self, names: Sequence[str], known: Sequence[str]) -> dict[str, str]:
        """Match classes such as "1" and "background" by index, but never two of these to one.

        Raise UserError if a new class would get the index that marks ignored pixels.
        """
        ids = replace(self.get_ids(0), names=names)
        matches = {}
        for index, name in enumerate(names):
            known_index = ids.find_trained_index(index, known)
            if known_index is None or known_index >= len(known):
                continue
            if known[known_index] not in names:
                matches[name] = known[known_index]

        new_count = len(set(names) - set(known) - matches.keys())
        if known and len(known) <= ids.fill < len(known) + new_count:
            raise UserError(
                f"With the classes of all the roots, {ids.fill} is a class's index, so it cannot "
                "mark ignored pixels. Name that level `void` in classes.txt, and leave "
                "dataset.ignore_index out."
            )
        return matches

    def take(self, rows: np.ndarray) -> Self:
        """Return a column of only these rows, with their pixel counts."""
        counts = None if self.counts is None else self.counts[rows]
        return replace(super().take(rows), counts=counts)

    def compute_fingerprint(self, row: int) -> bytes:
        """Return bytes that change when a row's mask or the order of the classes changes."""
        content = self.serialize_value(row)
        # Swapping two names in classes.txt changes what is learned, although no mask changes.
        if self.is_reordered:
            return content + repr(self.ids).encode()
        return content

    def explain_nothing_to_learn(self, rows: np.ndarray) -> str:
        """Return the cause and a remedy if these masks have only the first class, or else ""."""
        assert self.counts is not None
        if self.counts[rows, 1:].any():
            return ""
        return (
            "every mask in train is empty: each pixel is of the first class or is ignored. "
            "Export the masks again, or correct the splits and dataset.ignore_index."
        )

    def find_new_classes(
        self, names: Sequence[str], trained_names: Sequence[str]
    ) -> tuple[list[str], bool]:
        """Return the classes that a run lacks, and whether it has any class but the first."""
        assert self.ids is not None
        ids = replace(self.ids, names=names)
        indices = sorted(set(ids.slots.values()) - {ids.fill})
        new_indices = [
            index for index in indices if ids.find_trained_index(index, trained_names) is None
        ]
        return [names[index] for index in new_indices], bool(set(indices) - {0, *new_indices})

    def renumber(self, names: Sequence[str], trained_names: Sequence[str]) -> Self:
        """Return the column with its `ids` and its pixel counts in a run's class order."""
        assert self.ids is not None
        assert self.counts is not None
        ids = replace(self.ids, names=names).renumber(trained_names)
        new_indices = {old_index: ids.slots[level] for level, old_index in self.ids.slots.items()}

        counts = np.zeros((len(self.values), len(trained_names)), self.counts.dtype)
        for old_index, new_index in new_indices.items():
            if old_index != ids.fill:
                counts[:, new_index] += self.counts[:, old_index]
        is_reordered = self.is_reordered or ids.slots != self.ids.slots
        return replace(self, ids=ids, counts=counts, is_reordered=is_reordered)


@dataclass(frozen=True, eq=False)
class MaskFiles(MaskColumn):
    """A column in which each value is a mask file's path, or "" for an all-background image."""

    colours: Mapping[MaskColour, int]  # the level that the class file gives each colour
    reading: Literal["indices", "colours", "brightness"]  # what is read as a pixel's level
    ignored: int | None = None  # dataset.ignore_index, if there is a threshold

    def read(self, row: int, decoder: Decoder, image: MaskImage, by_window: bool) -> StoredMask:
        """Read a row's mask file, and align it to its image's grid if both are georeferenced."""
        if not self.values[row]:
            height, width = image.read_size(decoder)
            return StoredMask(Scene((height, width, 1), _make_blank_window), orientation=UPRIGHT)

        path = Path(self.values[row])
        reader = MaskReader(decoder, self.colours, self.reading, self.ignored)
        mask = reader.open_by_window(path) if by_window else reader(path)

        mask_georeference = _read_georeference(path, decoder)
        if not mask_georeference:
            return mask
        image_georeference = _read_georeference(image.path, decoder)
        if not image_georeference:
            return mask

        image_size = image.read_size(decoder)
        try:
            levels = resample_to_grid(
                mask.levels, mask_georeference, image_georeference, image_size
            )
        except DataError as error:
            raise error.with_location(path) from error
        return mask._replace(levels=levels)

    def serialize_value(self, row: int) -> bytes:
        """Return no bytes, because the mask file's content is hashed with the other files."""
        return b""  # The mask is one of the example's files, whose bytes are hashed anyway.

    def compute_source_fingerprint(self, row: int) -> bytes:
        """Return the settings that turn a mask file into class indices, as bytes."""
        return repr((self.ids, self.colours, self.reading)).encode()


@dataclass(frozen=True, eq=False)
class MaskRunLengths(MaskColumn):
    """A column in which each value is int64 [runs, 3]: each run's start, end and class index."""

    by_rows: bool = False  # whether pixels are counted along the rows, or down the columns

    def read(self, row: int, decoder: Decoder, image: MaskImage, by_window: bool) -> StoredMask:
        """Decode a row's run lengths into a mask of its image's size."""
        height, width = image.read_size(decoder)
        levels = run_lengths.paint_runs(self.values[row], height, width, self.by_rows)
        return StoredMask(levels, orientation=UPRIGHT)

    def serialize_value(self, row: int) -> bytes:
        """Return a row's run lengths as bytes, for its fingerprint."""
        return self.values[row].tobytes()


@dataclass(frozen=True, eq=False)
class MaskPolygons(MaskColumn):
    """A column of outlines, stored as JSON because that takes far less memory than lists of floats.

    Each value is [is_normalized, [stated width, stated height], [[level, outline], ...]], where an
    outline is a list of polygons or COCO's run lengths.
    """

    trusts_stated_sizes: bool = True

    @classmethod
    def from_shapes(
        cls,
        images: Sequence[PackedImage],
        shapes: PackedShapes,
        annotation_format: AnnotationFormat,
    ) -> tuple[Self, tuple[str, ...]]:
        """Return the column and its class names, of which the first is "background"."""
        object_names = [
            name for name in shapes.labels if name.strip("_") not in ("ignore", "background")
        ]
        names = ("background", *object_names)
        if len(names) > WHITE:
            raise UserError(
                f"The polygons have {len(object_names):,} classes, and the limit is 254."
            )

        levels_by_label = dict.fromkeys(shapes.labels, 0)
        levels_by_label |= {name: level for level, name in enumerate(names)}
        levels_by_label[IGNORE_LABEL] = WHITE
        values = [
            _serialize_outlines(image, shapes, levels_by_label, annotation_format.paints_boxes)
            for image in images
        ]
        return cls(to_object_array(values), annotation_format.has_true_sizes), names

    def read(self, row: int, decoder: Decoder, image: MaskImage, by_window: bool) -> StoredMask:
        """Return a row's mask as a scene, whose outlines are painted when a window is read."""
        height, width = image.read_size(decoder)
        parse = _parse_outlines_cached if by_window else _parse_outlines
        regions = parse(self.values[row], height, width, self.trusts_stated_sizes)
        return StoredMask(Scene((height, width, 1), regions.paint), orientation=UPRIGHT)

    def serialize_value(self, row: int) -> bytes:
        """Return a row's polygons as bytes, for its fingerprint."""
        return b"outlines" + self.values[row].encode()


def _read_georeference(path: str | Path, decoder: Decoder) -> Georeference:
    """Return a file's georeference, from the file itself or else from its world file."""
    georeference = decoder.read_georeference(path)
    return read_world_file(path) if georeference is None else georeference


def _make_blank_window(window: Window) -> np.ndarray:
    """Return [height, width, 1] zeros of the window's size."""
    rows, columns = window
    return np.zeros((rows.stop - rows.start, columns.stop - columns.start, 1), np.uint8)


def _serialize_outlines(
    image: PackedImage, shapes: PackedShapes, levels_by_label: dict[str, int], paints_boxes: bool
) -> str:
    """Return one image's value for `MaskPolygons`, by joining outlines that are already JSON."""
    regions = []
    for row in range(image.start, image.stop):
        box = shapes.boxes[row]
        outline = shapes.outlines[row]
        if outline or paints_boxes:
            level = levels_by_label[shapes.labels[int(box[CLASS])]]
        else:  # A plain box does not say which of its pixels are the object's, so all are ignored.
            level = WHITE
        if not outline:
            outline = json.dumps([compute_corners(box[CORNERS])])
        regions.append(f"[{level}, {outline}]")

    is_normalized = json.dumps(image.is_normalized)
    stated_size = json.dumps([image.width, image.height])
    return f"[{is_normalized}, {stated_size}, [{', '.join(regions)}]]"


def _parse_outlines(text: str, height: int, width: int, trusts_size: bool) -> outlines.Outlines:
    """Parse a value of `MaskPolygons` into outlines in pixels, after checking its size and unit."""
    is_normalized, stated_size, stored_regions = json.loads(text)
    require_stated_size(stated_size, height, width, trusts_size)
    if not is_normalized:
        first_polygons = [
            outline[0]
            for level, outline in stored_regions
            if isinstance(outline, list) and level != WHITE
        ]
        if first_polygons:
            require_pixel_coordinates(np.concatenate(first_polygons))

    regions = stored_regions
    if is_normalized:
        regions = [(level, outlines.to_pixels(item, height, width)) for level, item in regions]
    return outlines.Outlines(regions, height, width)


# A scene's outlines are needed again for each of its patches.
_parse_outlines_cached = functools.lru_cache(maxsize=64)(_parse_outlines)
