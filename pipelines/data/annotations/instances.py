"""`InstanceColumn`, which holds each example's objects with their outlines, from any source."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pipelines.core import DataError, Example, Size, UserError, warn
from pipelines.core.names import format_list
from pipelines.data.annotations.boxes import BoxColumn, StoredBoxes
from pipelines.data.examples import to_object_array
from pipelines.data.formats.base import compute_corners
from pipelines.data.formats.packed import (
    COLUMN_COUNT,
    CORNERS,
    IS_CROWD,
    PackedImage,
    PackedShapes,
)
from pipelines.io import outlines

OBJECT_CLASS = "object"  # Mask files do not say what their objects are.


@dataclass(frozen=True, eq=False)
class InstanceColumn(BoxColumn):
    """A column of boxes, each of which has an outline: a list of polygons, or COCO's run lengths.

    Outlines take memory in proportion to their length, and keep the pixels that objects share.
    """

    @classmethod
    def from_outlines(
        cls,
        images: Sequence[PackedImage],
        shapes: PackedShapes,
        trusts_stated_sizes: bool = True,
        paints_boxes: bool = False,
    ) -> tuple[Self, tuple[str, ...]]:
        """Return the column and its class names.

        A plain box does not say which pixels are its object's, so it becomes a crowd, unless the
        format `paints_boxes`. An image with `errors` raises the first of them when it is loaded.
        """
        # A further column follows each shape's row, as boxes may be dropped or repeated.
        rows = np.column_stack([shapes.boxes, np.arange(len(shapes.boxes))])
        column, names = cls.from_shapes(images, replace(shapes, boxes=rows), trusts_stated_sizes)

        values = []
        plain_locations = []
        for image, stored in zip(images, column.values, strict=True):
            boxes = stored.boxes[:, :COLUMN_COUNT].copy()
            texts = []
            for box, row in zip(boxes, stored.boxes[:, -1].astype(int), strict=True):
                texts.append(shapes.outlines[row] or json.dumps([compute_corners(box[CORNERS])]))
                if not (shapes.outlines[row] or paints_boxes or box[IS_CROWD]):
                    box[IS_CROWD] = 1
                    plain_locations.append(image.where)
            text = f"[{','.join(texts)}]"
            values.append(stored._replace(boxes=boxes, outlines=text, errors=image.errors))

        if plain_locations:
            cause = (
                f"{len(plain_locations):,} object(s) have a box and no outline, so they are "
                "neither learned nor scored. Draw their outlines."
            )
            warn(cause, kind="no outline", where=plain_locations[0])
        return replace(column, values=to_object_array(values)), names

    def load(self, row: int, image_size: Size) -> Example:
        """Return a row's boxes and labels, and its `instances` with smaller objects on top."""
        regions = self.read_outlines(row, image_size)
        whole_image = slice(0, image_size[0]), slice(0, image_size[1])
        return self.load_boxes(row, image_size) | {
            "instances": regions.paint(whole_image, np.int32)
        }

    def load_boxes(self, row: int, image_size: Size) -> Example:
        """Return a row's boxes and labels as they were annotated, without painting a mask."""
        return super().load(row, image_size)

    def read_outlines(self, row: int, image_size: Size) -> outlines.Outlines:
        """Return a row's objects, numbered from 1 in the order of its boxes."""
        stored: StoredBoxes = self.values[row]
        for error in stored.errors:
            raise DataError(error.cause, kind=error.kind, where=error.where)
        self.compute_normalized_corners(row, image_size)  # This checks the size and the unit.

        items = json.loads(stored.outlines)
        if stored.is_normalized:
            items = [outlines.to_pixels(item, *image_size) for item in items]
        return outlines.Outlines(list(enumerate(items, 1)), *image_size)

    def match_default_names(self, names: Sequence[str], known: Sequence[str]) -> dict[str, str]:
        """Match the one class of mask files to that of other roots. Raise if they have several."""
        all_names = dict.fromkeys([*known, *names])
        is_unnamed = [OBJECT_CLASS] in (list(names), list(known))
        if not (is_unnamed and names and known) or set(names) & set(known):
            return {}
        if len(all_names) > 2:
            del all_names[OBJECT_CLASS]
            raise UserError(
                "The masks of one root have no classes, so they cannot be joined with the classes "
                f"{format_list(list(all_names))}. Give its objects classes, or leave it out."
            )
        return {names[0]: known[0]}

    def compute_fingerprint(self, row: int) -> bytes:
        """Return a row's boxes, outlines and errors as bytes, to detect changes."""
        stored: StoredBoxes = self.values[row]
        return (
            super().compute_fingerprint(row) + stored.outlines.encode() + bytes(len(stored.errors))
        )

    def are_alike(self, first: int, second: int, image_size: Size) -> bool:
        """Return whether two rows have the same boxes, and their objects the same areas."""
        areas = [sorted(self.read_outlines(row, image_size).areas) for row in (first, second)]
        return areas[0] == areas[1] and super().are_alike(first, second, image_size)
