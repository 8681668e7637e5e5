"""The output type of object detection: bounding boxes, with their scores and labels."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pipelines.core import Batch, UserError
from pipelines.core.fields.boxes import compute_intersection
from pipelines.core.names import to_printable
from pipelines.core.scenes import Pixels, Scene
from pipelines.core.settings import PredictOptions
from pipelines.io import storage
from pipelines.io.images import to_pillow
from pipelines.io.spreadsheet import write_csv
from pipelines.io.tiff import TiffImage
from pipelines.output_types.base import (
    OutputType,
    Prediction,
    PreLabel,
    PreLabelKind,
    measure_closeness,
)
from pipelines.output_types.files import save_image
from pipelines.output_types.submission import Submission, SubmissionRequest
from pipelines.pictures.boxes import BoxToDraw, draw_boxes, get_class_colour
from pipelines.standalone.boxes import (
    COORDINATES,
    DETECTION_NAMES,
    TOP_LEFT,
    Detector,
    window_to_box,
)
from pipelines.standalone.model import Model
from pipelines.standalone.tiles import Window

COCO_FILE = "predictions.coco.json"
# Added to a window's x0 y0 x1 y1, to include the boxes whose captions may reach into the window.
CAPTION_MARGINS = np.array([-300, -30, 30, 30])
MAX_COMPARED_BOXES = 20
MIN_MATCHING_BOX_FRACTION = 0.8


class ObjectEntry(NamedTuple):
    """What is written for one object."""

    cells: list[Any]  # its row of predictions.csv, after the columns that name the input
    annotation: dict[str, Any]  # its entry in the COCO file, without its ids


class BoxesOutput(OutputType):
    """Detected objects, in order of descending score.

    `boxes` is [count, 4], as x0 y0 x1 y1 in the pixels of the original image after its EXIF
    orientation is applied. `scores` and `labels` have a value for each box. In an export, a label
    of -1 is padding, and `candidates` is [count, 6]: rows of a box, a score and a label, which
    include the detections under the score threshold.
    """

    model_class: ClassVar[type[Model]] = Detector
    can_draw = True
    has_ranked_rows = True
    lowest_threshold = 0.0
    prelabel_kind: ClassVar[PreLabelKind | None] = "box"
    columns: ClassVar[Sequence[str]] = ("class", "score", "x0", "y0", "x1", "y1")

    def write(
        self, predictions: Iterator[Prediction], folder: Path, options: PredictOptions
    ) -> int:
        """Write predictions.csv, counts.csv, a COCO file and any overlays. Count the boxes.

        predictions.csv has a row for each box. The other two also list the images with no box. A
        video gets no COCO file, because its frames are not files.
        """
        class_names = self.schema.output_names
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        count_rows: list[Sequence[object]] = []
        box_count = 0

        def generate_rows() -> Iterator[Sequence[object]]:
            """Yield the CSV header and a row for each box, and collect the COCO entries."""
            nonlocal box_count
            for index, prediction in enumerate(predictions):
                if index == 0:
                    yield *prediction.origin, *self.columns
                    count_rows.append([*prediction.origin, *class_names])
                counts = np.bincount(prediction.outputs["labels"], minlength=len(class_names))
                count_rows.append([*prediction.origin.values(), *counts.tolist()])
                if not prediction.moment:
                    images.append(_build_coco_image(prediction, image_id=index + 1))
                _save_overlay(prediction, folder)

                for cells, annotation in self.describe_objects(prediction, folder):
                    box_count += 1
                    if not prediction.moment:
                        annotations.append({"id": box_count, "image_id": index + 1} | annotation)
                    yield *prediction.origin.values(), *cells

        write_csv(folder / "predictions.csv", generate_rows())
        write_csv(folder / "counts.csv", count_rows)

        if images:
            categories = [{"id": id, "name": name} for id, name in enumerate(class_names, 1)]
            coco = {"images": images, "categories": categories, "annotations": annotations}
            storage.write_json(folder / COCO_FILE, {"info": {}} | coco)
        return box_count

    def describe_objects(self, prediction: Prediction, folder: Path) -> Iterator[ObjectEntry]:
        """Yield the cells and the COCO entry of each of a prediction's boxes."""
        columns = [prediction.outputs[name].tolist() for name in DETECTION_NAMES]
        for box, score, label in zip(*columns, strict=True):
            box = [round(coordinate, 2) for coordinate in box]
            score = round(score, 5)
            cells = [self.schema.output_names[label], score, *box]
            yield ObjectEntry(cells, _build_coco_annotation(box, score, label))

    def build_submission(self, request: SubmissionRequest) -> Submission:
        """Raise UserError, because boxes cannot be written as a submission."""
        raise UserError(
            "submission= cannot write boxes. Leave it out to get them in predictions.csv."
        )

    def draw(self, rgb_image: Pixels, outputs: Batch) -> Pixels:
        """Return the RGB image with captioned boxes. A scene is drawn lazily, window by window."""
        is_scene = isinstance(rgb_image, Scene)
        class_names = self.schema.output_names
        zoom = 1.5 if is_scene else float(np.clip(max(rgb_image.shape) / 640, 1, 4))
        # The order is reversed so that the best box is drawn last, on top of the others.
        boxes = outputs["boxes"][::-1]
        scores = outputs["scores"][::-1]
        labels = outputs["labels"][::-1]

        def draw_window(window: Window) -> np.ndarray:
            """Return one window of the image, with the boxes that are visible in it drawn."""
            window_box = window_to_box(window)
            is_visible = compute_intersection(boxes, window_box + CAPTION_MARGINS) > 0
            visible_boxes = []
            for index in np.flatnonzero(is_visible):
                box = boxes[index] - np.tile(window_box[TOP_LEFT], 2)
                caption = f"{class_names[labels[index]]} {scores[index]:.2f}"
                visible_boxes.append(BoxToDraw(box, get_class_colour(labels[index]), caption))
            return np.asarray(draw_boxes(to_pillow(rgb_image[window]), visible_boxes, zoom))

        overlay = Scene(rgb_image.shape, draw_window)
        return overlay if is_scene else np.asarray(overlay)

    def list_prelabels(self, outputs: Batch) -> list[PreLabel]:
        """Return a label for each box."""
        rows = zip(*(outputs[name].tolist() for name in DETECTION_NAMES), strict=True)
        return [PreLabel(self.schema.output_names[label], score, box) for box, score, label in rows]

    def measure_uncertainty(self, outputs: Batch, thresholds: np.ndarray) -> float:
        """Return about how many boxes have a score that is close to their class's threshold."""
        return measure_closeness(outputs["scores"], thresholds[outputs["labels"]])

    def measure_differences(self, exported: Batch, expected: Batch) -> dict[str, float]:
        """Return how far an export's best boxes and any candidates are from its run's."""
        exported_rows, expected_rows = (
            np.column_stack([outputs[name] for name in DETECTION_NAMES])
            for outputs in (exported, expected)
        )
        differences = {"boxes": _measure_distance(exported_rows, expected_rows)}
        if "candidates" in expected:
            distance = _measure_distance(exported["candidates"], expected["candidates"])
            differences["candidates"] = distance
        return differences


def _measure_distance(exported: np.ndarray, expected: np.ndarray) -> float:
    """Return the distance within which most of the best expected detections have an exported one.

    Detections with close scores may swap positions, so rows cannot be compared in order. Both
    arrays are [count, 6]. Coordinates count relative to the largest expected one.
    """
    if not len(exported) or not len(expected):
        return float(len(exported) != len(expected))

    largest_coordinate = max(1, expected[:, COORDINATES].max())
    scale = np.append([largest_coordinate] * 4, [1, 1])
    differences = (exported - expected[:MAX_COMPARED_BOXES, None]) / scale
    distances = np.sort(np.abs(differences).max(axis=2).min(axis=1))

    # The worst pairs are left out, as a few boxes may be just at the score or the NMS threshold.
    return min(1.0, float(distances[math.ceil(MIN_MATCHING_BOX_FRACTION * len(distances)) - 1]))


def _save_overlay(prediction: Prediction, folder: Path) -> None:
    """Save a prediction's overlay, if it has one, as PNG, or as TIFF for a very large image."""
    overlay = prediction.outputs.get("overlay")
    if isinstance(overlay, Scene):
        save_image(
            folder, prediction.name, "overlay", TiffImage(overlay, prediction.image.georeference)
        )
    elif overlay is not None:
        save_image(folder, prediction.name, "overlay", to_pillow(overlay))


def _build_coco_image(prediction: Prediction, image_id: int) -> dict[str, Any]:
    """Return the entry of a COCO file's `images` for a prediction's input."""
    height, width = prediction.image.size
    entry = {
        "id": image_id,
        "file_name": to_printable(prediction.name),
        "height": height,
        "width": width,
    }
    if prediction.image.file:  # This lets the output folder serve as a dataset's root.
        entry["path"] = str(prediction.image.file)
    return entry


def _build_coco_annotation(box: list[float], score: float, label: int) -> dict[str, Any]:
    """Return the entry of a COCO file's `annotations` for an x0 y0 x1 y1 box, without its ids."""
    x0, y0, x1, y1 = box
    width = round(x1 - x0, 2)
    height = round(y1 - y0, 2)
    return {
        "category_id": label + 1,
        "bbox": [x0, y0, width, height],
        "area": round(width * height, 2),
        "iscrowd": 0,
        "score": score,
    }
