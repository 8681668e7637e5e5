"""Images with boxes around their objects, in any of the usual formats."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from pydantic import PositiveInt

from pipelines.core import DataError, Frame, Kind, Schema, Size, UserError, caught, report
from pipelines.core.arrays import spread_order
from pipelines.core.fields.boxes import area
from pipelines.core.names import SPLITS
from pipelines.data.annotations.boxes import BoxColumn, StoredBoxes
from pipelines.data.examples import Examples
from pipelines.data.families import Photographs
from pipelines.data.formats.files import AnnotationSettings
from pipelines.data.formats.reading import no_annotations_error, read_annotations
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.load_steps import LoadStep, ResizeKeepingAspect
from pipelines.data.reader import Reader
from pipelines.data.splits.stated import Splitter
from pipelines.io.images import MAX_PIXELS

SHORTEST, LONGEST = 320, 512  # of the longer side, for a frame that follows the data
# That frame gives all but this fraction of the boxes so many pixels.
SMALL_FRACTION, ENOUGH_PIXELS = 0.03, 20
GRID = 32
IMAGES_MEASURED = 64  # for the frame's proportions


@dataclass(frozen=True, kw_only=True)
class ImageBoxes(Photographs, AnnotationSettings):
    fields: ClassVar = {
        "image": Kind.INPUT,
        "boxes": Kind.BOXES,
        "box_labels": Kind.BOX_LABELS,
        "crowd_labels": Kind.BOX_LABELS,
        "path": Kind.TEXT,
    }

    longer_side: PositiveInt | None = None

    def build_reader(self) -> Reader:
        return BoxesReader(self)

    def as_trained(self, schema: Schema) -> Self:
        return replace(super().as_trained(schema), size=self.size or schema.size)

    def preprocessing(self) -> list[LoadStep]:
        size = self.requested_size
        return [ResizeKeepingAspect("longer", size, self.resize_method, MAX_PIXELS)] if size else []

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        """The image is letterboxed: it keeps its proportions, and is padded right or below."""
        size = self.requested_size or first_size()
        return Frame(size=size, anchor="top_left", method=self.resize_method)


@dataclass(frozen=True)
class BoxesReader(Reader):
    dataset: ImageBoxes

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        if not (annotated := read_annotations(index, splitter, self.dataset)):
            raise no_annotations_error(index, self.dataset)
        examples, images, shapes, format = annotated
        boxes, classes = BoxColumn.from_shapes(images, shapes, format.has_true_sizes)
        if not (count := boxes.max_boxes):
            raise UserError(f"No image in {index.root} has a box.")
        for split in SPLITS:
            _require_visible_boxes(examples, boxes, split, self.dataset.adapted.images)
        return replace(
            examples,
            annotations=boxes,
            shapes={"boxes": (count, 4), "box_labels": (count,), "crowd_labels": (count,)},
            classes={"box_labels": classes},
        )

    def choose_size(self, examples: Examples, images: ImageLoader) -> Size | None:
        """The frame has most images' proportions, and is no larger than their boxes need."""
        if self.dataset.size:
            return None
        sizes, box_fractions = _measure(examples, images)
        longer_sides = sizes.max(axis=1, keepdims=True)
        needed = ENOUGH_PIXELS / np.quantile(box_fractions or 1e-3, SMALL_FRACTION)
        needed = np.clip(np.ceil(needed / GRID) * GRID, SHORTEST, LONGEST)
        longer_side = self.dataset.longer_side or min(np.median(longer_sides), needed)
        usual = np.quantile(sizes / longer_sides * longer_side, 0.7, axis=0, method="lower")
        height, width = (np.ceil(usual.round().clip(1) / GRID) * GRID).astype(int).tolist()
        return height, width


def _require_visible_boxes(
    examples: Examples, boxes: BoxColumn, split: str, images: ImageLoader
) -> None:
    """Refuse a split in which no box is over a pixel across, as its unit must be another."""
    tiny, measured = [], 0
    for row in examples.rows_of(split):
        stored: StoredBoxes = boxes.values[row]
        if not len(stored.boxes):
            continue
        sides = stored.boxes[:, 2:4] - stored.boxes[:, :2]
        if stored.is_normalized:  # Only the image can say how large these are.
            size = caught(
                lambda file: images.decoder.sides_of(images.decoder.open(file)), examples.file(row)
            )
            if isinstance(size, DataError):  # Loading reports it.
                return
            sides, measured = sides * size[::-1], measured + 1
        if sides.max() > 1:
            return
        tiny.append(row)
        if measured == IMAGES_MEASURED:
            break
    if tiny:
        remedy = "This format takes pixels: multiply normalized coordinates by the image's size."
        if measured:
            remedy = "Their normalized coordinates may have been divided by the size twice."
        report(
            examples.fault(
                tiny[0], f"no box in {split} is over a pixel across. {remedy}", "bad annotation"
            )
        )


def _measure(examples: Examples, images: ImageLoader) -> tuple[np.ndarray, list[float]]:
    """Return some images' [count, 2] sizes, and their boxes' sides over the image's longer one."""
    assert isinstance(examples.annotations, BoxColumn)
    sizes, fractions, train = [], list[float](), examples.rows_of("train")
    for row in train[spread_order(len(train))[:IMAGES_MEASURED]]:
        with suppress(DataError):  # Loading reports it.
            size = images.decoder.sides_of(images.decoder.open(examples.file(row)))
            areas = area(examples.annotations.normalized_corners(row, size)) * np.prod(size)
            fractions += (np.sqrt(areas) / max(size)).tolist()
            sizes.append(size)
    return np.array(sizes or [(LONGEST, LONGEST)]), fractions
