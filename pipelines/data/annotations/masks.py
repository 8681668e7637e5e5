"""Masks of class ids: from files, from run lengths or from polygons."""

import functools
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np

from pipelines.core import DataError, Size, UserError
from pipelines.core.scenes import Scene, Window
from pipelines.data.annotations.base import AnnotationColumn
from pipelines.data.annotations.mask_ids import MaskIds
from pipelines.data.examples import texts
from pipelines.data.formats.base import (
    VOID,
    AnnotationFormat,
    corners,
    require_pixels,
    require_size,
)
from pipelines.data.formats.packed import CLASS, CORNERS, PackedImage, Shapes
from pipelines.io import outlines, run_lengths
from pipelines.io.decoding import Decoder, Opened
from pipelines.io.geotiff import place_by_world_file
from pipelines.io.masks import WHITE, Colour, Mask, MaskReader
from pipelines.io.place import Place, on_grid_of


class MaskImage(NamedTuple):
    """A mask's image, which is opened only if the mask needs its size."""

    path: str
    opened: Opened | None = None

    def size(self, decoder: Decoder) -> Size:
        return decoder.sides_of(self.opened or decoder.open(self.path))


@dataclass(frozen=True, eq=False)
class MaskColumn(AnnotationColumn, ABC):
    """Gives each row's mask as levels. `ids` turns those into classes, once they are counted."""

    ids: MaskIds | None = field(default=None, kw_only=True)
    counts: np.ndarray | None = field(default=None, kw_only=True, repr=False)
    is_reordered: bool = field(default=False, kw_only=True)  # a run numbers its classes otherwise

    @abstractmethod
    def read(self, row: int, decoder: Decoder, image: MaskImage, by_window: bool) -> Mask:
        """Return a row's levels. `by_window` asks for a scene that is read piece by piece."""

    @abstractmethod
    def content(self, row: int) -> bytes:
        """Return what the column itself holds of a row's mask."""

    @property
    def pixel_counts(self) -> np.ndarray | None:
        return self.counts

    def take(self, rows: np.ndarray) -> Self:
        counts = None if self.counts is None else self.counts[rows]
        return replace(super().take(rows), counts=counts)

    def fingerprint(self, row: int) -> bytes:
        # Swapping two names in classes.txt changes what is learned, although no mask changes.
        return self.content(row) + (repr(self.ids).encode() if self.is_reordered else b"")

    def why_nothing_to_learn(self, rows: np.ndarray) -> str:
        assert self.counts is not None
        if self.counts[rows, 1:].any():
            return ""
        return (
            "every mask in train is empty: each pixel is of the first class or is ignored. "
            "Export the masks again, or correct the splits and dataset.ignore_index."
        )

    def renumber(self, names: Sequence[str], trained_names: Sequence[str]) -> Self:
        assert self.ids is not None
        assert self.counts is not None
        ids = self.ids.as_in(trained_names)
        new_index = {index: ids.slots[level] for level, index in self.ids.slots.items()}
        counts = np.zeros((len(self.values), len(trained_names)), self.counts.dtype)
        for old, new in new_index.items():
            if old != ids.fill:
                counts[:, new] += self.counts[:, old]
        return replace(self, ids=ids, counts=counts, is_reordered=ids.slots != self.ids.slots)


@dataclass(frozen=True, eq=False)
class MaskFiles(MaskColumn):
    """Each value is the path of a mask file, or "" for an image that shows only background."""

    colours: Mapping[Colour, int]  # the ids that a table gives them
    reading: Literal["indices", "colours", "brightness"]
    ignored: int | None = None  # dataset.ignore_index, where there is a threshold

    def read(self, row: int, decoder: Decoder, image: MaskImage, by_window: bool) -> Mask:
        if not self.values[row]:
            return Mask(Scene((*image.size(decoder), 1), _blank), orientation=1)
        reader, path = (
            MaskReader(decoder, self.colours, self.reading, self.ignored),
            Path(self.values[row]),
        )
        mask = reader.by_window(path) if by_window else reader(path)
        if not (place := _place_of(path, decoder)) or not (
            image_place := _place_of(image.path, decoder)
        ):
            return mask
        size = image.size(decoder)
        try:
            levels = on_grid_of(mask.levels, place, image_place, size)
        except DataError as error:
            raise error.at(path) from error
        return mask._replace(levels=levels)

    def content(self, row: int) -> bytes:
        return b""  # The file is among the example's files, whose bytes are hashed.

    def source_key(self, row: int) -> bytes:
        return repr((self.ids, self.colours, self.reading)).encode()


@dataclass(frozen=True, eq=False)
class MaskRunLengths(MaskColumn):
    """Each value is int64 [runs, 3]: a run's start, its end and its class."""

    by_rows: bool = False  # or else pixels are counted down the columns

    def read(self, row: int, decoder: Decoder, image: MaskImage, by_window: bool) -> Mask:
        levels = run_lengths.painted(self.values[row], *image.size(decoder), self.by_rows)
        return Mask(levels, orientation=1)

    def content(self, row: int) -> bytes:
        return self.values[row].tobytes()


@dataclass(frozen=True, eq=False)
class MaskPolygons(MaskColumn):
    """Each value is JSON, which takes far less memory than lists of floats.

    It has whether the coordinates are normalized, the stated size, and each shape's level with
    its polygons or COCO's run lengths.
    """

    trusts_stated_sizes: bool = True

    @classmethod
    def from_shapes(
        cls, images: Sequence[PackedImage], shapes: Shapes, format: AnnotationFormat
    ) -> tuple[Self, tuple[str, ...]]:
        """Build the column, and return it with the masks' classes, which start with background."""
        objects = [
            name for name in shapes.labels if name.strip("_") not in ("ignore", "background")
        ]
        names = ("background", *objects)
        if len(names) > WHITE:
            raise UserError(f"The polygons have {len(objects):,} classes, and 254 is the most.")
        levels = dict.fromkeys(shapes.labels, 0) | {name: level for level, name in enumerate(names)}
        levels[VOID] = WHITE
        values = []
        for image in images:
            regions = []
            for row in range(image.start, image.stop):
                box, outline = shapes.boxes[row], shapes.outlines[row]
                # A bare box does not say which of its pixels are the object's, so they are ignored.
                level = (
                    levels[shapes.labels[int(box[CLASS])]]
                    if outline or format.paints_boxes
                    else WHITE
                )
                regions.append(f"[{level}, {outline or json.dumps([corners(box[CORNERS])])}]")
            about = json.dumps([image.is_normalized, [image.width, image.height]])
            values.append(f"{about[:-1]}, [{', '.join(regions)}]]")
        return cls(texts(values), format.has_true_sizes), names

    def read(self, row: int, decoder: Decoder, image: MaskImage, by_window: bool) -> Mask:
        height, width = image.size(decoder)
        parse = _parse_scene if by_window else _parse_outlines
        return Mask(
            Scene(
                (height, width, 1),
                parse(self.values[row], height, width, self.trusts_stated_sizes).paint,
            ),
            1,
        )

    def content(self, row: int) -> bytes:
        return b"outlines" + self.values[row].encode()


def _place_of(path: str | Path, decoder: Decoder) -> Place:
    place = decoder.place_of(path)
    return place_by_world_file(path) if place is None else place


def _blank(window: Window) -> np.ndarray:
    return np.zeros((*(span.stop - span.start for span in window), 1), np.uint8)


def _parse_outlines(text: str, height: int, width: int, trusts_size: bool) -> outlines.Outlines:
    is_normalized, stated_size, stored = json.loads(text)
    require_size(stated_size, height, width, trusts_size)
    drawn = [outline for level, outline in stored if isinstance(outline, list) and level != WHITE]
    if drawn and not is_normalized:
        require_pixels(np.concatenate([outline[0] for outline in drawn]))
    regions = []
    for level, outline in stored:
        if is_normalized and isinstance(outline, list):
            outline = [np.reshape(polygon, (-1, 2)) * (width, height) for polygon in outline]
        regions.append((level, outline))
    return outlines.Outlines(regions, height, width)


_parse_scene = functools.lru_cache(maxsize=64)(_parse_outlines)  # It is asked for each patch.
