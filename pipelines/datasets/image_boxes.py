"""The image_boxes dataset: images with bounding boxes, for object detection."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import PositiveInt

from pipelines.core import Crop, DataError, Frame, Kind, Schema, Size, UserError, report
from pipelines.core.arrays import make_spread_order
from pipelines.core.fields.boxes import compute_area
from pipelines.core.names import SPLITS
from pipelines.data.annotations.boxes import BoxColumn, StoredBoxes
from pipelines.data.examples import Examples
from pipelines.data.families import Photographs
from pipelines.data.formats.files import AnnotationSettings
from pipelines.data.formats.reading import make_no_annotations_error, read_annotations
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.load_steps import LoadStep, ResizeKeepingAspect
from pipelines.data.reader import Reader
from pipelines.data.splits.predefined import Splitter
from pipelines.io.decoding import File
from pipelines.io.images import MAX_PIXELS

# When the frame's size is chosen from the data, all but SMALL_BOX_FRACTION of the boxes should be
# at least MIN_BOX_PIXELS across. The longer side that this requires is kept within these limits.
SMALL_BOX_FRACTION = 0.03
MIN_BOX_PIXELS = 20
MIN_LONGER_SIDE = 320
MAX_LONGER_SIDE = 512
# The frame's height and width are this quantile of the resized images' heights and widths, rounded
# up to a multiple of SIZE_MULTIPLE.
SIZE_QUANTILE = 0.7
SIZE_MULTIPLE = 32
# At most this many image files are opened to read their sizes.
MAX_IMAGES_MEASURED = 64


@dataclass(frozen=True, kw_only=True)
class ImageBoxes(Photographs, AnnotationSettings):
    """Images with bounding boxes, from COCO, YOLO, Pascal VOC or LabelMe files, or from a table."""

    fields: ClassVar = {
        "image": Kind.INPUT,
        "boxes": Kind.BOXES,
        "box_labels": Kind.BOX_LABELS,
        "crowd_labels": Kind.BOX_LABELS,
        "path": Kind.TEXT,
    }

    longer_side: PositiveInt | None = None

    def build_reader(self) -> Reader:
        """Return the reader of images with box annotations."""
        return BoxesReader(self)

    def with_trained_bands(self, schema: Schema) -> Self:
        """Return a copy that decodes as a trained run did, and has the size that the run chose."""
        return replace(super().with_trained_bands(schema), size=self.size or schema.size)

    def preprocessing(self) -> list[LoadStep]:
        """Return a resize that fits the image inside dataset.size, if that is set."""
        size = self.requested_size
        if not size:
            return []
        return [ResizeKeepingAspect("longer", size, self.resize_method, MAX_PIXELS)]

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        """Return a letterbox frame: images keep their aspect ratio, padded right or below."""
        size = self.requested_size or first_size()
        return Frame(size=size, anchor="top_left", method=self.resize_method)


@dataclass(frozen=True)
class BoxesReader(Reader):
    """Reads the boxes of any supported annotation format, and chooses a frame that suits them."""

    dataset: ImageBoxes

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        """Read the annotations, and return one example for each image, with its boxes."""
        annotated = read_annotations(index, splitter, self.dataset)
        if not annotated:
            raise make_no_annotations_error(index, self.dataset)

        examples, images, shapes, annotation_format = annotated
        boxes, class_names = BoxColumn.from_shapes(images, shapes, annotation_format.has_true_sizes)
        if not (boxes.max_boxes or splitter.is_joined):
            raise UserError(f"No image in {index.root} has a box.")
        for split in SPLITS:
            _require_visible_boxes(examples, boxes, split, self.dataset.loading_parts.images)
        return boxes.add_to(examples, class_names)

    def choose_settings(
        self, examples: Examples, images: ImageLoader, find_crop: Callable[[], Crop | None]
    ) -> dict[str, Any]:
        """Return a frame size with most images' aspect ratio, and no larger than the boxes need."""
        if self.dataset.size:
            return {}

        image_sizes, relative_box_sizes = _measure_images_and_boxes(examples, images)
        image_longer_sides = image_sizes.max(axis=1, keepdims=True)
        longer_side = self.dataset.longer_side or min(
            np.median(image_longer_sides), _compute_required_side(relative_box_sizes)
        )

        resized_sizes = image_sizes / image_longer_sides * longer_side
        typical_size = np.quantile(resized_sizes, SIZE_QUANTILE, axis=0, method="lower")
        frame_size = np.ceil(typical_size.round().clip(1) / SIZE_MULTIPLE) * SIZE_MULTIPLE
        height, width = frame_size.astype(int).tolist()
        return {"size": (height, width)}


def _compute_required_side(relative_box_sizes: list[float]) -> float:
    """Return the frame's longer side at which nearly all boxes are MIN_BOX_PIXELS across."""
    if not relative_box_sizes:
        return MAX_LONGER_SIDE

    small_box_size = np.quantile(relative_box_sizes, SMALL_BOX_FRACTION)
    longer_side = np.ceil(MIN_BOX_PIXELS / small_box_size / SIZE_MULTIPLE) * SIZE_MULTIPLE
    return float(np.clip(longer_side, MIN_LONGER_SIDE, MAX_LONGER_SIDE))


def _require_visible_boxes(
    examples: Examples, boxes: BoxColumn, split: str, images: ImageLoader
) -> None:
    """Report an error if no box in a split is over a pixel across, which suggests a wrong unit."""
    rows_with_tiny_boxes = []
    num_measured = 0
    for row in examples.find_rows(split):
        stored: StoredBoxes = boxes.values[row]
        if not len(stored.boxes):
            continue

        box_sizes = stored.boxes[:, 2:4] - stored.boxes[:, :2]  # From x0 y0 x1 y1 to width, height.
        if stored.is_normalized:  # Their size in pixels depends on the size of the image.
            file = examples.get_input_file(row)
            try:
                height, width = _read_image_size(file, images)
            except DataError:  # Loading reports this error later.
                return
            box_sizes = box_sizes * (width, height)
            num_measured += 1

        if box_sizes.max() > 1:
            return
        rows_with_tiny_boxes.append(row)
        if num_measured == MAX_IMAGES_MEASURED:
            break

    if not rows_with_tiny_boxes:
        return
    if num_measured:
        remedy = "Their normalized coordinates may have been divided by the image size twice."
    else:
        remedy = "This format takes pixels: multiply normalized coordinates by the image's size."
    cause = f"no box in {split} is over a pixel across. {remedy}"
    report(examples.make_error(rows_with_tiny_boxes[0], cause, "bad annotation"))


def _measure_images_and_boxes(
    examples: Examples, images: ImageLoader
) -> tuple[np.ndarray, list[float]]:
    """Return the sizes of a sample of training images, and the relative sizes of their boxes.

    The image sizes are [count, 2], as height and width. A box's relative size is the square root of
    its area, divided by the longer side of its image.
    """
    assert isinstance(examples.annotations, BoxColumn)
    train_rows = examples.find_rows("train")
    sample_rows = train_rows[make_spread_order(len(train_rows))[:MAX_IMAGES_MEASURED]]

    image_sizes = []
    relative_box_sizes: list[float] = []
    for row in sample_rows:
        with suppress(DataError):  # Loading reports this error later.
            size = _read_image_size(examples.get_input_file(row), images)
            corners = examples.annotations.compute_normalized_corners(row, size)
            box_areas = compute_area(corners) * np.prod(size)
            relative_box_sizes += (np.sqrt(box_areas) / max(size)).tolist()
            image_sizes.append(size)

    if not image_sizes:
        image_sizes = [(MAX_LONGER_SIDE, MAX_LONGER_SIDE)]
    return np.array(image_sizes), relative_box_sizes


def _read_image_size(file: File, images: ImageLoader) -> Size:
    """Return the height and the width of an image file. Raise DataError if it cannot be opened."""
    return images.decoder.read_size(images.decoder.open(file))
