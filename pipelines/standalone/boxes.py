"""Postprocessing for object detection. A box is x0 y0 x1 y1."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pipelines.standalone.common import Arrays, UserError
from pipelines.standalone.model import Model
from pipelines.standalone.preprocessing import Placement, crop
from pipelines.standalone.thresholds import Threshold, list_thresholds
from pipelines.standalone.tiles import Window, iterate_tiles

# The columns of an array of detections. An array of boxes has only the first four.
X0, Y0, X1, Y1, SCORE, LABEL = range(6)
TOP_LEFT = slice(0, 2)  # x0 y0
BOTTOM_RIGHT = slice(2, 4)  # x1 y1
COORDINATES = slice(0, 4)  # x0 y0 x1 y1

DETECTION_NAMES = ("boxes", "scores", "labels")
MIN_TILE_SIZE = 32
# Boxes from two tiles show the same object if their IoU is above this. For a box that a tile's
# edge truncates, it is enough that the other box covers this fraction of it.
DUPLICATE_OVERLAP = 0.5
EDGE_TOLERANCE = 0.02  # as a fraction of a tile's size


class Detector(Model):
    """A model that gives `boxes` of [count, 4], with `scores` and `labels`, best first."""

    scores_name = "candidates"

    def predict(
        self, image: Any, threshold: Threshold | None = None, tile: int | None = None, **inputs: Any
    ) -> Arrays:
        """Return an image's detections. One that is larger than `tile` is searched tile by tile."""
        self.check_options(threshold, tile)
        if tile and max(image.shape[:2]) > tile:
            return detect_in_tiles(lambda pixels: self.predict(pixels, threshold), image, tile)
        return super().predict(np.asarray(image), threshold, **inputs)

    def select(self, outputs: Arrays, threshold: Threshold | None) -> Arrays:
        """Return the detections that reach the threshold, without the rows that are padding."""
        if threshold is not None:
            candidates = outputs["candidates"]
            thresholds = list_thresholds(threshold, self.classes)[candidates[:, LABEL].astype(int)]
            # The network's own rows are those of `candidates`, with padding for the dropped ones.
            passes_own = np.isnan(thresholds) & (outputs["labels"] >= 0)
            passed = candidates[passes_own | (candidates[:, SCORE] >= thresholds)]
            columns = passed[:, COORDINATES], passed[:, SCORE], passed[:, LABEL].astype(np.int32)
            outputs = dict(zip(DETECTION_NAMES, columns, strict=True))
        return {name: outputs[name][outputs["labels"] >= 0] for name in DETECTION_NAMES}

    def to_original(self, outputs: Arrays, placement: Placement) -> Arrays:
        """Map the boxes to the original image, and drop those that lie wholly in its padding."""
        corners = placement.to_original(outputs["boxes"].reshape(-1, 2, 2))
        boxes = corners.clip(0, np.array(placement.original_size[::-1], np.float32)).reshape(-1, 4)
        return _take_rows(outputs | {"boxes": boxes}, _compute_areas(boxes) > 0)

    def name_outputs(self, outputs: Arrays) -> dict[str, Any]:
        """Return the name of each box's class."""
        return {"names": [self.classes[label] for label in outputs["labels"]]}

    def check_options(self, threshold: Threshold | None, tile: int | None) -> None:
        """Raise UserError if the threshold or the tile size is out of range."""
        if tile is not None and tile < MIN_TILE_SIZE:
            raise UserError(f"tile={tile} is too small. Give {MIN_TILE_SIZE} or more.")
        super().check_options(threshold, None)


def detect_in_tiles(detect: Callable[[np.ndarray], Arrays], image: Any, size: int) -> Arrays:
    """Run a detector on overlapping squares of an image, and return each object once.

    With this overlap, any object up to half of a square's size is whole in some square.
    """
    margin = size // 4
    tolerance = EDGE_TOLERANCE * size
    image_box = np.array([0, 0, image.shape[1], image.shape[0]])

    per_tile = []
    for tile_index, tile in enumerate(iterate_tiles(image.shape, margin, size - 2 * margin)):
        # Every tile is padded to the same size, so that the model sees all at the same scale.
        detections = detect(crop(image[tile.outer], (0, 0), (size, size)))

        outer_box = window_to_box(tile.outer)
        boxes = detections["boxes"] + np.tile(outer_box[TOP_LEFT], 2)
        boxes = boxes.clip(max=np.tile(outer_box[BOTTOM_RIGHT], 2))
        touches_inner_edge = (abs(boxes - outer_box) < tolerance) & (outer_box != image_box)
        detections |= {
            "boxes": boxes,
            "is_truncated": touches_inner_edge.any(axis=1),
            "tile_index": np.full(len(boxes), tile_index),
        }

        # A tile keeps the objects whose centres are in its core.
        core = window_to_box(tile.core)
        centres = (boxes[:, TOP_LEFT] + boxes[:, BOTTOM_RIGHT]) / 2
        is_after_start = centres >= core[TOP_LEFT] - tolerance
        is_before_end = centres <= core[BOTTOM_RIGHT] + tolerance
        is_kept = (is_after_start & is_before_end).all(axis=1) & (_compute_areas(boxes) > 0)
        per_tile.append(_take_rows(detections, is_kept))

    merged = {name: np.concatenate([part[name] for part in per_tile]) for name in per_tile[0]}
    kept_indices = _suppress_across_tiles(merged)
    return {name: merged[name][kept_indices] for name in DETECTION_NAMES}


def window_to_box(window: Window) -> np.ndarray:
    """Convert a window's slices of rows and columns to x0 y0 x1 y1."""
    rows, columns = window
    return np.array([columns.start, rows.start, columns.stop, rows.stop], np.float32)


def _suppress_across_tiles(detections: Arrays) -> np.ndarray:
    """Return the indices of the detections left after NMS between tiles, by descending score.

    A whole box wins over one that a tile's edge truncates, whatever their scores.
    """
    boxes, scores, labels = (detections[name] for name in DETECTION_NAMES)
    tile_indices, is_truncated = detections["tile_index"], detections["is_truncated"]
    areas = _compute_areas(boxes)

    is_kept = np.zeros(len(boxes), bool)
    for index in np.lexsort((-scores, is_truncated)):
        is_rival = is_kept & (labels == labels[index]) & (tile_indices != tile_indices[index])
        top_left = np.maximum(boxes[is_rival, TOP_LEFT], boxes[index, TOP_LEFT])
        bottom_right = np.minimum(boxes[is_rival, BOTTOM_RIGHT], boxes[index, BOTTOM_RIGHT])
        intersections = _compute_areas(np.hstack([top_left, bottom_right]))
        unions = areas[index] + areas[is_rival] - intersections
        overlaps = intersections / (areas[index] if is_truncated[index] else unions)
        is_kept[index] = not (overlaps > DUPLICATE_OVERLAP).any()
    return np.flatnonzero(is_kept)[np.argsort(-scores[is_kept], kind="stable")]


def _compute_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the area of each of [count, 4] boxes, or 0 for an inverted one."""
    return (boxes[:, BOTTOM_RIGHT] - boxes[:, TOP_LEFT]).clip(0).prod(axis=1)


def _take_rows(arrays: Arrays, is_kept: np.ndarray) -> Arrays:
    """Return the chosen rows of each array."""
    return {name: values[is_kept] for name, values in arrays.items()}
