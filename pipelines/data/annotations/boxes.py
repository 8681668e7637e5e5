"""Boxes, from any annotation format."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from pipelines.core import DataError, Example, Size, UserError, warn
from pipelines.core.fields.boxes import NO_BOX, area
from pipelines.core.names import some
from pipelines.data.annotations.base import AnnotationColumn
from pipelines.data.examples import texts
from pipelines.data.formats.base import VOID, require_pixels, require_size
from pipelines.data.formats.packed import CLASS, CORNERS, IS_CROWD, PackedImage, Shapes

# A loaded example has its boxes under this key too, before they are cut to the image, for `check`.
UNCUT = "boxes as annotated"
MOST_WARNINGS = 10


class StoredBoxes(NamedTuple):
    boxes: np.ndarray  # float64 [count, 6]
    is_normalized: bool  # or else the corners are in pixels
    stated_size: tuple[float, float]  # the width and the height that it was annotated at, or zeros


@dataclass(frozen=True, eq=False)
class BoxColumn(AnnotationColumn):
    """Each value is an image's `StoredBoxes`."""

    max_boxes: int  # of any image; every example is padded to this count
    trusts_stated_sizes: bool

    @classmethod
    def from_shapes(
        cls, images: Sequence[PackedImage], shapes: Shapes, trusts_stated_sizes: bool
    ) -> tuple[Self, tuple[str, ...]]:
        """Build the column, and return it with its classes. Boxes with no area are left out."""
        has_area = area(shapes.boxes) > 0
        all_have_area, values, empty = has_area.all(), [], []
        for image in images:
            boxes = shapes.boxes[image.start : image.stop]
            if not all_have_area and not (is_kept := has_area[image.start : image.stop]).all():
                empty += [(image.where, int(index)) for index in boxes[~is_kept, CLASS]]
                boxes = boxes[is_kept]
            if VOID in shapes.labels:
                boxes = _spread_void(boxes, shapes.labels.index(VOID), len(shapes.labels) - 1)
            values.append(StoredBoxes(boxes, image.is_normalized, (image.width, image.height)))
        for where, index in empty[:MOST_WARNINGS]:
            cause = f"a box of {shapes.labels[index]} has no area, and is left out"
            warn(f"{cause} ({len(empty):,} in all).", kind="empty box", where=where)
        max_boxes = max((len(value.boxes) for value in values), default=0)
        classes = tuple(name for name in shapes.labels if name != VOID)
        return cls(texts(values), max_boxes, trusts_stated_sizes), classes

    def why_nothing_to_learn(self, rows: np.ndarray) -> str:
        if not all(stored.boxes[:, IS_CROWD].all() for stored in self.values[rows]):
            return ""
        if not any(len(stored.boxes) for stored in self.values[rows]):
            return "no training image has a box. Annotate some, or correct the splits."
        return (
            "every box in train is marked as a crowd or as difficult, so nothing would be learned. "
            "If they are single objects, set dataset.leave_out=iscrowd, which clears the mark."
        )

    def load(self, row: int, image_size: Size) -> Example:
        stored: StoredBoxes = self.values[row]
        count = len(stored.boxes)
        boxes = np.zeros((self.max_boxes, 4), np.float32)
        boxes[:count] = self.normalized_corners(row, image_size)
        labels, crowd_labels = np.full((2, self.max_boxes), NO_BOX, np.int32)
        classes, is_crowd = stored.boxes[:, CLASS], stored.boxes[:, IS_CROWD] > 0
        labels[:count] = np.where(is_crowd, NO_BOX, classes)
        crowd_labels[:count] = np.where(is_crowd, classes, NO_BOX)
        return {"boxes": boxes, UNCUT: boxes, "box_labels": labels, "crowd_labels": crowd_labels}

    def normalized_corners(self, row: int, image_size: Size) -> np.ndarray:
        """Return [count, 4] corners, where 0 and 1 are the image's edges."""
        stored: StoredBoxes = self.values[row]
        height, width = image_size
        require_size(stored.stated_size, height, width, self.trusts_stated_sizes)
        corners = stored.boxes[:, CORNERS]
        if not stored.is_normalized:
            require_pixels(corners)
        normalized = corners if stored.is_normalized else corners / (width, height, width, height)
        if len(outside := corners[area(normalized.clip(0, 1)) <= 0]):
            box = ", ".join(f"{value:g}" for value in outside[0])
            cause = f"the box at {box} lies outside the image, which is {width}x{height}."
            raise DataError(cause, kind="box outside")
        return normalized

    def fingerprint(self, row: int) -> bytes:
        stored: StoredBoxes = self.values[row]
        return np.append([stored.is_normalized, *stored.stated_size], stored.boxes).tobytes()

    def renumber(self, names: Sequence[str], trained_names: Sequence[str]) -> Self:
        used = {names[int(index)] for stored in self.values for index in stored.boxes[:, CLASS]}
        if unknown := sorted(used - set(trained_names)):
            message = f"These boxes have the class {unknown[0]}, and the run has "
            message += f"{some(trained_names)}."
            if unknown[0].isdecimal():
                message += " Name their numbers in a classes.txt, one a line."
            raise UserError(message)
        indices = np.array([trained_names.index(name) if name in used else -1 for name in names])
        values = []
        for stored in self.values:
            boxes = stored.boxes.copy()
            boxes[:, CLASS] = indices[boxes[:, CLASS].astype(int)]
            values.append(stored._replace(boxes=boxes))
        return replace(self, values=texts(values))


def _spread_void(boxes: np.ndarray, void: int, class_count: int) -> np.ndarray:
    """Return [count, 6] boxes in which each of the class `void` is a crowd of every other class."""
    is_void = boxes[:, CLASS] == void
    objects, crowds = boxes[~is_void], boxes[is_void].repeat(class_count, axis=0)
    objects[:, CLASS] -= objects[:, CLASS] > void
    crowds[:, CLASS], crowds[:, IS_CROWD] = np.tile(np.arange(class_count), is_void.sum()), 1
    return np.vstack([objects, crowds])
