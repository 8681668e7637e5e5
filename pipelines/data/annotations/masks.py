"""Masks of class ids: from files, from run lengths or from polygons."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np

from pipelines.core import Size, UserError
from pipelines.data.annotations.base import AnnotationColumn
from pipelines.data.annotations.mask_ids import MaskIds
from pipelines.data.examples import texts
from pipelines.data.formats.base import VOID, AnnotatedImage, corners, require_size
from pipelines.io import outlines, run_lengths
from pipelines.io.decoding import Decoder
from pipelines.io.masks import WHITE, Colour, Mask, MaskReader

ImageSize = Callable[[], Size]  # It is a function because it has to open the image.


@dataclass(frozen=True, eq=False)
class MaskColumn(AnnotationColumn, ABC):
    """Gives each row's mask as levels. `ids` turns those into classes, once they are counted."""

    ids: MaskIds | None = field(default=None, kw_only=True)
    counts: np.ndarray | None = field(default=None, kw_only=True, repr=False)
    is_reordered: bool = field(default=False, kw_only=True)  # a run numbers its classes otherwise

    @abstractmethod
    def read(self, row: int, decoder: Decoder, image_size: ImageSize, by_window: bool) -> Mask:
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
    """Each value is the path of a mask file."""

    colours: Mapping[Colour, int]  # the ids that a table gives them
    reading: Literal["indices", "colours", "brightness"]

    def read(self, row: int, decoder: Decoder, image_size: ImageSize, by_window: bool) -> Mask:
        reader, path = MaskReader(decoder, self.colours, self.reading), Path(self.values[row])
        return reader.by_window(path) if by_window else reader(path)

    def content(self, row: int) -> bytes:
        return b""  # The file is among the example's files, whose bytes are hashed.

    def source_key(self, row: int) -> bytes:
        return repr((self.ids, self.colours, self.reading)).encode()


@dataclass(frozen=True, eq=False)
class MaskRunLengths(MaskColumn):
    """Each value is int64 [runs, 3]: a run's start, its end and its class."""

    by_rows: bool = False  # or else pixels are counted down the columns

    def read(self, row: int, decoder: Decoder, image_size: ImageSize, by_window: bool) -> Mask:
        levels = run_lengths.painted(self.values[row], *image_size(), self.by_rows)
        return Mask(levels, orientation=1)

    def content(self, row: int) -> bytes:
        return self.values[row].tobytes()


class MaskPolygons(MaskColumn):
    """Each value is JSON, which takes far less memory than lists of floats.

    It has whether the coordinates are normalized, the stated size, and each shape's level with
    its polygons or COCO's run lengths.
    """

    @classmethod
    def from_images(
        cls, images: Sequence[AnnotatedImage], class_names: Sequence[str], paints_boxes: bool
    ) -> tuple[Self, tuple[str, ...]]:
        """Build the column, and return it with the masks' classes, which start with background."""
        objects = [name for name in class_names if name.strip("_") not in ("ignore", "background")]
        names = ("background", *objects)
        if len(names) > WHITE:
            raise UserError(f"The polygons have {len(objects):,} classes, and 254 is the most.")
        levels = dict.fromkeys(class_names, 0) | {name: level for level, name in enumerate(names)}
        levels[VOID] = WHITE
        values = []
        for image in images:
            shapes = []
            for shape in image.shapes:
                # A bare box does not say which of its pixels are the object's, so they are ignored.
                level = levels[shape.label] if shape.outline or paints_boxes else WHITE
                shapes.append((level, shape.outline or [corners(shape.box)]))
            values.append(json.dumps([image.is_normalized, image.size, shapes]))
        return cls(texts(values)), names

    def read(self, row: int, decoder: Decoder, image_size: ImageSize, by_window: bool) -> Mask:
        is_normalized, stated_size, stored_shapes = json.loads(self.values[row])
        height, width = image_size()
        require_size(stated_size, height, width)
        shapes = []
        for level, outline in stored_shapes:
            if is_normalized and isinstance(outline, list):
                outline = [np.reshape(polygon, (-1, 2)) * (width, height) for polygon in outline]
            shapes.append((level, outline))
        return Mask(outlines.painted(shapes, height, width), orientation=1)

    def content(self, row: int) -> bytes:
        return b"outlines" + self.values[row].encode()
