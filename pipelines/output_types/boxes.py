"""The output type of object detection: bounding boxes, with their scores and labels."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.core import Batch, UserError
from pipelines.core.fields.boxes import compute_area, compute_intersection, compute_iou
from pipelines.core.names import to_printable
from pipelines.core.scenes import Pixels, Scene, Window, iterate_tiles
from pipelines.core.settings import PredictOptions
from pipelines.io import storage
from pipelines.io.images import to_pillow
from pipelines.io.spreadsheet import write_csv
from pipelines.io.tiff import TiffImage
from pipelines.output_types.base import OutputType, Prediction, ServeImageFn
from pipelines.output_types.files import save_image
from pipelines.output_types.submission import Submission, SubmissionRequest
from pipelines.pictures.boxes import BoxToDraw, draw_boxes, get_class_colour

# The columns of an array of detections. An array of boxes has only the first four.
X0, Y0, X1, Y1, SCORE, LABEL = range(6)
TOP_LEFT = slice(0, 2)  # x0 y0
BOTTOM_RIGHT = slice(2, 4)  # x1 y1
COORDINATES = slice(0, 4)  # x0 y0 x1 y1
SCORE_AND_LABEL = slice(4, 6)

COCO_FILE = "predictions.coco.json"
OUTPUT_NAMES = ("boxes", "scores", "labels")
# Boxes from two tiles show the same object if their IoU is above this. For a box that a tile's
# edge truncates, it is enough that the other box covers this fraction of it.
DUPLICATE_OVERLAP = 0.5
EDGE_TOLERANCE = 0.02  # as a fraction of a tile's size
# Added to a window's x0 y0 x1 y1, to include the boxes whose captions may reach into the window.
CAPTION_MARGINS = np.array([-300, -30, 30, 30])
MAX_COMPARED_BOXES = 20
MIN_MATCHING_BOX_FRACTION = 0.8


class BoxesOutput(OutputType):
    """Detected objects, in order of descending score.

    `boxes` is [count, 4], as x0 y0 x1 y1 in the pixels of the original image after its EXIF
    orientation is applied. `scores` and `labels` have a value for each box. In an export, a label
    of -1 is padding, and `candidates` is [count, 6]: rows of a box, a score and a label, which
    include the detections under the score threshold.
    """

    can_draw = True
    takes_tile_size = True
    has_ranked_rows = True

    def remove_padding(self, outputs: Batch) -> Batch:
        """Drop the padding rows from one image's boxes, scores and labels."""
        is_detection = outputs["labels"] >= 0
        return {name: outputs[name][is_detection] for name in OUTPUT_NAMES}

    def write(
        self, predictions: Iterator[Prediction], folder: Path, options: PredictOptions
    ) -> int:
        """Write predictions.csv, a COCO file and any overlays, and return the number of boxes.

        predictions.csv has a row for each box. The COCO file also lists the images with no box.
        """
        class_names = self.schema.output_names
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []

        def generate_rows() -> Iterator[Sequence[object]]:
            """Yield the CSV header and a row for each box, and collect the COCO entries."""
            yield "path", "class", "score", "x0", "y0", "x1", "y1"
            for prediction in predictions:
                image_id = len(images) + 1
                images.append(_build_coco_image(prediction, image_id))
                _save_overlay(prediction, folder)

                columns = [prediction.outputs[name].tolist() for name in OUTPUT_NAMES]
                for box, score, label in zip(*columns, strict=True):
                    box = [round(coordinate, 2) for coordinate in box]
                    score = round(score, 5)
                    ids = {"id": len(annotations) + 1, "image_id": image_id}
                    annotations.append(ids | _build_coco_annotation(box, score, label))
                    yield prediction.name, class_names[label], score, *box

        write_csv(folder / "predictions.csv", generate_rows())

        categories = [
            {"id": category_id, "name": name} for category_id, name in enumerate(class_names, 1)
        ]
        coco = {"info": {}, "images": images, "categories": categories, "annotations": annotations}
        storage.write_json(folder / COCO_FILE, coco)
        return len(annotations)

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
            window_box = _window_to_box(window)
            is_visible = compute_intersection(boxes, window_box + CAPTION_MARGINS) > 0
            visible_boxes = []
            for index in np.flatnonzero(is_visible):
                box = boxes[index] - np.tile(window_box[TOP_LEFT], 2)
                caption = f"{class_names[labels[index]]} {scores[index]:.2f}"
                visible_boxes.append(BoxToDraw(box, get_class_colour(labels[index]), caption))
            return np.asarray(draw_boxes(to_pillow(rgb_image[window]), visible_boxes, zoom))

        overlay = Scene(rgb_image.shape, draw_window)
        return overlay if is_scene else np.asarray(overlay)

    def merge_tiles(self, serve: ServeImageFn, image: Pixels, tile_size: int, margin: int) -> Batch:
        """Detect objects tile by tile, and return each object once, in the image's pixels.

        A tile keeps the objects whose centres are inside it. The model sees it with its margin.
        """
        input_size = tile_size + 2 * margin
        tolerance = EDGE_TOLERANCE * input_size
        image_box = np.array([0, 0, image.shape[1], image.shape[0]])
        fill_value = self.schema.fields[self.schema.image_names[0]].padding

        per_tile: list[Batch] = []
        for tile_index, tile in enumerate(iterate_tiles(image.shape, margin, tile_size)):
            # Every tile is padded to the same size, so that the model sees all at the same scale.
            pixels = _pad_to_square(image[tile.outer], input_size, fill_value)
            detections = self.remove_padding(serve(pixels))

            outer_box = _window_to_box(tile.outer)
            boxes = detections["boxes"] + np.tile(outer_box[TOP_LEFT], 2)
            boxes = boxes.clip(max=np.tile(outer_box[BOTTOM_RIGHT], 2))
            touches_tile_edge = abs(boxes - outer_box) < tolerance
            is_inner_edge = outer_box != image_box
            detections |= {
                "boxes": boxes,
                "is_truncated": (touches_tile_edge & is_inner_edge).any(axis=1),
                "tile_index": np.full(len(boxes), tile_index),
            }

            is_kept = _has_centre_inside(boxes, _window_to_box(tile.core), tolerance)
            is_kept &= compute_area(boxes) > 0
            per_tile.append({name: values[is_kept] for name, values in detections.items()})

        merged = {name: np.concatenate([part[name] for part in per_tile]) for name in per_tile[0]}
        kept_indices = _suppress_across_tiles(merged)
        return {name: merged[name][kept_indices] for name in OUTPUT_NAMES}

    def find_differing_output(self, exported: Batch, expected: Batch) -> str | None:
        """Return "boxes" or "candidates" if an export differs from its run in those, or None.

        A synthetic image may have no box above the threshold, so the candidates are compared too.
        """
        exported_detections = _stack_detections(exported)
        expected_detections = _stack_detections(expected)
        for name in expected_detections:
            exported_rows, expected_rows = _pair_with_nearest(
                exported_detections[name], expected_detections[name]
            )
            if not self.is_close(name, exported_rows, expected_rows):
                return name
        return None


def _pad_to_square(pixels: np.ndarray, size: int, fill_value: float) -> np.ndarray:
    """Pad [height, width, channels] pixels at the bottom and the right to `size` x `size`."""
    height, width = pixels.shape[:2]
    padding = [(0, size - height), (0, size - width), (0, 0)]
    return np.pad(pixels, padding, constant_values=fill_value)


def _has_centre_inside(boxes: np.ndarray, region: np.ndarray, tolerance: float) -> np.ndarray:
    """Return whether each of [count, 4] boxes has its centre in a region, within a tolerance."""
    centres = (boxes[:, TOP_LEFT] + boxes[:, BOTTOM_RIGHT]) / 2
    is_after_start = centres >= region[TOP_LEFT] - tolerance
    is_before_end = centres <= region[BOTTOM_RIGHT] + tolerance
    return (is_after_start & is_before_end).all(axis=1)


def _suppress_across_tiles(detections: Batch) -> np.ndarray:
    """Return the indices of the detections left after NMS between tiles, by descending score.

    A whole box wins over one that a tile's edge truncates, whatever their scores.
    """
    boxes = detections["boxes"]
    scores = detections["scores"]
    labels = detections["labels"]
    tile_indices = detections["tile_index"]
    is_truncated = detections["is_truncated"]

    is_kept = np.zeros(len(boxes), bool)
    for index in np.lexsort((-scores, is_truncated)):
        box = boxes[index]
        rivals = boxes[is_kept & (labels == labels[index]) & (tile_indices != tile_indices[index])]
        overlaps = compute_iou(box, rivals)
        if is_truncated[index]:
            overlaps = np.maximum(overlaps, compute_intersection(box, rivals) / compute_area(box))
        is_kept[index] = not (overlaps > DUPLICATE_OVERLAP).any()
    return np.flatnonzero(is_kept)[np.argsort(-scores[is_kept], kind="stable")]


def _stack_detections(outputs: Batch) -> Batch:
    """Return the final boxes and the candidates, each as [count, 6]: a box, a score and a label."""
    final = np.column_stack([outputs[name] for name in OUTPUT_NAMES])
    return {"boxes": final, "candidates": outputs["candidates"]}


def _pair_with_nearest(exported: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair the best expected detections with the nearest exported ones, and return both arrays.

    Detections with close scores may swap positions, so rows cannot be compared in order. All
    arrays are [count, 6]. The returned coordinates are divided by the largest expected one.
    """
    largest_coordinate = max(1, expected[:, COORDINATES].max())
    scale = np.append([largest_coordinate] * 4, [1, 1])
    exported = exported / scale
    expected = expected[:MAX_COMPARED_BOXES] / scale
    distances = np.abs(exported - expected[:, None]).max(axis=2)  # [expected, exported]

    # The worst pairs are left out, as a few boxes may be just at the score or the NMS threshold.
    pair_count = math.ceil(MIN_MATCHING_BOX_FRACTION * len(expected))
    expected_indices = np.argsort(distances.min(axis=1))[:pair_count]
    exported_indices = distances.argmin(axis=1)[expected_indices]
    return exported[exported_indices], expected[expected_indices]


def _window_to_box(window: Window) -> np.ndarray:
    """Convert a window's slices of rows and columns to x0 y0 x1 y1."""
    rows, columns = window
    return np.array([columns.start, rows.start, columns.stop, rows.stop], np.float32)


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
