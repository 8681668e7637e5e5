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
from pipelines.data.formats.base import AnnotatedImage, require_size

# The columns of an image's boxes.
CORNERS, CLASS, IS_CROWD = slice(0, 4), 4, 5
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
    def from_images(
        cls, images: Sequence[AnnotatedImage], class_names: Sequence[str], trusts_stated_sizes: bool
    ) -> Self:
        """Build the column. Boxes that have no area are left out, with a warning."""
        indices = {name: index for index, name in enumerate(class_names)}
        values, empty = [], []
        for image in images:
            rows = [(*shape.box, indices[shape.label], shape.is_crowd) for shape in image.shapes]
            boxes = np.array(rows, np.float64).reshape(-1, 6)
            has_area = area(boxes) > 0
            empty += [(image.where, class_names[int(index)]) for index in boxes[~has_area, CLASS]]
            values.append(StoredBoxes(boxes[has_area], image.is_normalized, image.size))
        for where, name in empty[:MOST_WARNINGS]:
            cause = f"a box of {name} has no area, and is left out ({len(empty):,} in all)."
            warn(cause, kind="empty box", where=where)
        max_boxes = max((len(value.boxes) for value in values), default=0)
        return cls(texts(values), max_boxes, trusts_stated_sizes)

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
