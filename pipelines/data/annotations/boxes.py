"""`BoxColumn`, which holds each example's boxes, from any annotation format."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from pipelines.core import DataError, Example, Size, UserError, warn
from pipelines.core.fields.boxes import NO_BOX, compute_area
from pipelines.core.names import format_list
from pipelines.data.annotations.base import AnnotationColumn
from pipelines.data.examples import Examples, to_object_array
from pipelines.data.formats.base import (
    IGNORE_LABEL,
    require_pixel_coordinates,
    require_stated_size,
)
from pipelines.data.formats.packed import CLASS, CORNERS, IS_CROWD, PackedImage, PackedShapes

# For `check`, a loaded example also has its boxes under this key, where they are never clipped.
UNCLIPPED_BOXES = "boxes as annotated"
MAX_EMPTY_BOX_WARNINGS = 10


class StoredBoxes(NamedTuple):
    """One image's boxes, in the units of its annotation."""

    boxes: np.ndarray  # float64 [count, 6], with the columns CORNERS, CLASS and IS_CROWD
    is_normalized: bool  # whether the corners are normalized to 0..1, or are in pixels
    stated_size: tuple[float, float]  # the width and height that the annotation states, or zeros
    trusts_stated_size: bool
    # Only instance masks have these: a JSON list with each box's outline, and why there is none.
    outlines: str = ""
    errors: Sequence[DataError] = ()


@dataclass(frozen=True, eq=False)
class BoxColumn(AnnotationColumn):
    """A column of boxes, in which each value is one image's `StoredBoxes`."""

    max_boxes: int  # the most that any image has; every example is padded to this count

    @classmethod
    def from_shapes(
        cls, images: Sequence[PackedImage], shapes: PackedShapes, trusts_stated_sizes: bool
    ) -> tuple[Self, tuple[str, ...]]:
        """Return the column and its class names. Boxes with no area are dropped, with a warning."""
        has_area = compute_area(shapes.boxes) > 0
        all_have_area = has_area.all()
        values = []
        empty_boxes = []  # the location and class index of each
        for image in images:
            boxes = shapes.boxes[image.start : image.stop]
            if not all_have_area:
                is_kept = has_area[image.start : image.stop]
                if not is_kept.all():
                    empty_boxes += [(image.where, int(index)) for index in boxes[~is_kept, CLASS]]
                    boxes = boxes[is_kept]
            if IGNORE_LABEL in shapes.labels:
                ignore_index = shapes.labels.index(IGNORE_LABEL)
                boxes = _expand_ignored_boxes(boxes, ignore_index, len(shapes.labels) - 1)
            size = image.width, image.height
            values.append(StoredBoxes(boxes, image.is_normalized, size, trusts_stated_sizes))

        for where, class_index in empty_boxes[:MAX_EMPTY_BOX_WARNINGS]:
            cause = f"a box of {shapes.labels[class_index]} has no area, and is left out"
            warn(f"{cause} ({len(empty_boxes):,} in all).", kind="empty box", where=where)

        max_boxes = max((len(stored.boxes) for stored in values), default=0)
        classes = tuple(name for name in shapes.labels if name != IGNORE_LABEL)
        return cls(to_object_array(values), max_boxes), classes

    def add_to(self, examples: Examples, class_names: tuple[str, ...]) -> Examples:
        """Return the examples with this column, its classes and the shapes of its fields."""
        count = max(self.max_boxes, 1)  # With no box at all, the fields still need a row.
        return replace(
            examples,
            annotations=replace(self, max_boxes=count),
            shapes={"boxes": (count, 4), "box_labels": (count,), "crowd_labels": (count,)},
            classes={"box_labels": class_names},
        )

    def explain_nothing_to_learn(self, rows: np.ndarray) -> str:
        """Return the cause and a remedy if these rows have no boxes or only crowds, or else ""."""
        if not all(stored.boxes[:, IS_CROWD].all() for stored in self.values[rows]):
            return ""
        if not any(len(stored.boxes) for stored in self.values[rows]):
            return "no training image has a box. Annotate some, or correct the splits."
        return (
            "every box in train is marked as a crowd or as difficult, so nothing would be learned. "
            "If they are single objects, set dataset.leave_out=iscrowd, which clears the mark."
        )

    def load(self, row: int, image_size: Size) -> Example:
        """Return a row's normalized boxes and their labels, padded to `max_boxes`.

        A crowd has its class in `crowd_labels`, any other box in `box_labels`. The rest is NO_BOX.
        """
        stored: StoredBoxes = self.values[row]
        count = len(stored.boxes)
        boxes = np.zeros((self.max_boxes, 4), np.float32)
        boxes[:count] = self.compute_normalized_corners(row, image_size)

        classes = stored.boxes[:, CLASS]
        is_crowd = stored.boxes[:, IS_CROWD] > 0
        labels, crowd_labels = np.full((2, self.max_boxes), NO_BOX, np.int32)
        labels[:count] = np.where(is_crowd, NO_BOX, classes)
        crowd_labels[:count] = np.where(is_crowd, classes, NO_BOX)
        return {
            "boxes": boxes,
            UNCLIPPED_BOXES: boxes,
            "box_labels": labels,
            "crowd_labels": crowd_labels,
        }

    def compute_normalized_corners(self, row: int, image_size: Size) -> np.ndarray:
        """Return a row's boxes as [count, 4] normalized x0 y0 x1 y1, without clipping them.

        Raises a `DataError` if the stated size or the unit is wrong, or a box misses the image.
        """
        stored: StoredBoxes = self.values[row]
        height, width = image_size
        require_stated_size(stored.stated_size, height, width, stored.trusts_stated_size)

        corners = stored.boxes[:, CORNERS]
        if stored.is_normalized:
            normalized = corners
        else:
            require_pixel_coordinates(corners)
            normalized = corners / (width, height, width, height)

        outside_boxes = corners[compute_area(normalized.clip(0, 1)) <= 0]
        if len(outside_boxes):
            coordinates = ", ".join(f"{value:g}" for value in outside_boxes[0])
            cause = f"the box at {coordinates} lies outside the image, which is {width}x{height}."
            raise DataError(cause, kind="box outside")
        return normalized

    def compute_fingerprint(self, row: int) -> bytes:
        """Return a row's boxes and declared image size as bytes, to detect changes."""
        stored: StoredBoxes = self.values[row]
        return np.append([stored.is_normalized, *stored.stated_size], stored.boxes).tobytes()

    def join(self, columns: Sequence[AnnotationColumn]) -> Self:
        """Return one column with the rows of several, padded to the most boxes in any."""
        values = np.concatenate([column.values for column in columns])
        return replace(self, values=values, max_boxes=max(len(stored.boxes) for stored in values))

    def are_alike(self, first: int, second: int, image_size: Size) -> bool:
        """Return whether two rows have the same boxes, in any order and up to half a pixel."""
        if len(self.values[first].boxes) != len(self.values[second].boxes):
            return False

        def to_pixels(row: int) -> np.ndarray:
            """Return a row's boxes with their corners in pixels."""
            corners = self.compute_normalized_corners(row, image_size) * np.tile(
                image_size[::-1], 2
            )
            return np.hstack([corners, self.values[row].boxes[:, CLASS:]])

        is_same = (np.abs(to_pixels(first)[:, None] - to_pixels(second)) <= 0.5).all(axis=2)
        return bool(np.all(is_same.any(axis=0) & is_same.any(axis=1)))

    def find_new_classes(
        self, names: Sequence[str], trained_names: Sequence[str]
    ) -> tuple[list[str], bool]:
        """Return the classes with boxes that a run lacks, and whether it has any of the others."""
        used_names = self._find_used_names(names)
        return sorted(used_names - set(trained_names)), not used_names.isdisjoint(trained_names)

    def _find_used_names(self, names: Sequence[str]) -> set[str]:
        """Return those of the class names that some box has."""
        return {names[int(index)] for stored in self.values for index in stored.boxes[:, CLASS]}

    def renumber(self, names: Sequence[str], trained_names: Sequence[str]) -> Self:
        """Return the column with a run's class indices, or raise a `UserError` for a new class."""
        used_names = self._find_used_names(names)
        if unknown_names := sorted(used_names - set(trained_names)):
            message = (
                f"These boxes have the class {unknown_names[0]}, and the run has "
                f"{format_list(trained_names)}."
            )
            if unknown_names[0].isdecimal():
                message += " Name the class indices in a classes.txt, with one name on each line."
            raise UserError(message)

        new_indices = np.array(
            [trained_names.index(name) if name in used_names else -1 for name in names], int
        )
        values = []
        for stored in self.values:
            boxes = stored.boxes.copy()
            boxes[:, CLASS] = new_indices[boxes[:, CLASS].astype(int)]
            values.append(stored._replace(boxes=boxes))
        return replace(self, values=to_object_array(values))


def _expand_ignored_boxes(boxes: np.ndarray, ignore_index: int, class_count: int) -> np.ndarray:
    """Replace each of [count, 6] boxes of the class `ignore_index` with a crowd of every class.

    Higher class indices move down by one. `class_count` does not include the ignored class.
    """
    is_ignored = boxes[:, CLASS] == ignore_index
    objects = boxes[~is_ignored]
    objects[objects[:, CLASS] > ignore_index, CLASS] -= 1

    crowds = boxes[is_ignored].repeat(class_count, axis=0)
    crowds[:, CLASS] = np.tile(np.arange(class_count), is_ignored.sum())
    crowds[:, IS_CROWD] = 1
    return np.vstack([objects, crowds])
