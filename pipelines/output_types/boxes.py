"""Boxes around objects."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.core import Batch, UserError
from pipelines.core.fields.boxes import area, iou, shared_area
from pipelines.core.names import printable
from pipelines.core.scenes import Pixels, Scene, Window, tiles_of
from pipelines.core.settings import PredictOptions
from pipelines.io import storage
from pipelines.io.images import to_pillow
from pipelines.io.spreadsheet import write_csv
from pipelines.io.tiff import Tiff
from pipelines.output_types.base import OutputType, Prediction, ServeImage
from pipelines.output_types.files import save_image
from pipelines.output_types.submission import Submission, SubmissionRequest
from pipelines.pictures.boxes import Drawn, colour_of, with_boxes

COCO_FILE = "predictions.coco.json"
OUTPUTS = ("boxes", "scores", "labels")
SAME_OBJECT = 0.5  # the IoU of two tiles' boxes, or the covered fraction of one that an edge cuts
NEAR_EDGE = 0.02  # of a tile's side
CAPTION_REACH = np.array([-300, -30, 30, 30])  # how far a box's drawing passes each of its sides
COMPARED_BOXES = 20


class Boxes(OutputType):
    """`boxes` is [count, 4] as x0 y0 x1 y1 in the upright original's pixels, best first.

    `scores` and `labels` have a value for each box. In an export, a label of -1 is padding, and
    `candidates` has rows of a box, a score and a label, with those under the threshold too.
    """

    can_draw = takes_tile_size = has_ranked_rows = True

    def without_padding(self, outputs: Batch) -> Batch:
        return {name: outputs[name][outputs["labels"] >= 0] for name in OUTPUTS}

    def write(
        self, predictions: Iterator[Prediction], folder: Path, options: PredictOptions
    ) -> int:
        """predictions.csv has a row for each box. COCO's JSON also has the images with none."""
        names = self.schema.output_names
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []

        def rows() -> Iterator[Sequence[object]]:
            yield "path", "class", "score", "x0", "y0", "x1", "y1"
            for prediction in predictions:
                images.append(_coco_image(prediction, len(images) + 1))
                _save_overlay(prediction, folder)
                columns = (prediction.outputs[name].tolist() for name in OUTPUTS)
                for box, score, label in zip(*columns, strict=True):
                    box, score = [round(value, 2) for value in box], round(score, 5)
                    ids = {"id": len(annotations) + 1, "image_id": len(images)}
                    annotations.append(ids | _coco_annotation(box, score, label))
                    yield prediction.name, names[label], score, *box

        write_csv(folder / "predictions.csv", rows())
        categories = [{"id": number, "name": name} for number, name in enumerate(names, 1)]
        coco = {"info": {}, "images": images, "categories": categories, "annotations": annotations}
        storage.write_json(folder / COCO_FILE, coco)
        return len(annotations)

    def submission(self, request: SubmissionRequest) -> Submission:
        raise UserError("submission= writes no boxes. They are in predictions.csv without it.")

    def draw(self, colour: Pixels, outputs: Batch) -> Pixels:
        is_scene, names = isinstance(colour, Scene), self.schema.output_names
        zoom = 1.5 if is_scene else float(np.clip(max(colour.shape) / 640, 1, 4))
        boxes, scores, labels = (outputs[name][::-1] for name in OUTPUTS)  # The best lies on top.

        def draw_window(window: Window) -> np.ndarray:
            bounds = _as_box(window)
            drawn = []
            for row in np.flatnonzero(shared_area(boxes, bounds + CAPTION_REACH) > 0):
                caption = f"{names[labels[row]]} {scores[row]:.2f}"
                drawn.append(
                    Drawn(boxes[row] - np.tile(bounds[:2], 2), colour_of(labels[row]), caption)
                )
            return np.asarray(with_boxes(to_pillow(colour[window]), drawn, zoom))

        scene = Scene(colour.shape, draw_window)
        return scene if is_scene else np.asarray(scene)

    def merge_tiles(self, serve: ServeImage, image: Pixels, side: int, margin: int) -> Batch:
        """A tile answers for the objects whose centres it holds, and sees them with its margin."""
        seen_side, parts = side + 2 * margin, list[Batch]()
        near, whole = NEAR_EDGE * seen_side, np.array([0, 0, image.shape[1], image.shape[0]])
        padding = self.schema.fields[self.schema.images[0]].padding
        for number, tile in enumerate(tiles_of(image.shape, margin, side)):
            pixels, outer, core = image[tile.outer], _as_box(tile.outer), _as_box(tile.core)
            # Each is padded to one size, so that all are seen at one scale.
            room = [(0, seen_side - length) for length in pixels.shape[:2]] + [(0, 0)]
            part = self.without_padding(serve(np.pad(pixels, room, constant_values=padding)))
            boxes = (part["boxes"] + np.tile(outer[:2], 2)).clip(max=np.tile(outer[2:], 2))
            centres = (boxes[:, :2] + boxes[:, 2:]) / 2
            is_own = ((centres >= core[:2] - near) & (centres <= core[2:] + near)).all(axis=1)
            is_cut = ((abs(boxes - outer) < near) & (outer != whole)).any(axis=1)
            part |= {"boxes": boxes, "is_cut": is_cut, "tile": np.full(len(boxes), number)}
            parts.append({name: rows[is_own & (area(boxes) > 0)] for name, rows in part.items()})
        merged = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        kept = _suppress_across_tiles(merged)
        return {name: merged[name][kept] for name in OUTPUTS}

    def differing_output(self, exported: Batch, expected: Batch) -> str | None:
        """A made-up image may have no box that passes the threshold, so candidates count too."""
        exported_rows, expected_rows = _as_rows(exported), _as_rows(expected)
        for name in expected_rows:
            if not self.agree(name, *_pair_with_nearest(exported_rows[name], expected_rows[name])):
                return name
        return None


def _suppress_across_tiles(detections: Batch) -> np.ndarray:
    """Return the rows to keep, best first. A box that no edge cuts wins over one that is cut."""
    boxes, labels, tiles = detections["boxes"], detections["labels"], detections["tile"]
    is_kept = np.zeros(len(boxes), bool)
    for row in np.lexsort((-detections["scores"], detections["is_cut"])):
        rivals = boxes[is_kept & (labels == labels[row]) & (tiles != tiles[row])]
        overlaps = iou(boxes[row], rivals)
        if detections["is_cut"][row]:
            overlaps = np.maximum(overlaps, shared_area(boxes[row], rivals) / area(boxes[row]))
        is_kept[row] = not (overlaps > SAME_OBJECT).any()
    return np.flatnonzero(is_kept)[np.argsort(-detections["scores"][is_kept], kind="stable")]


def _as_rows(outputs: Batch) -> Batch:
    """Return the final boxes and the candidates, each as [count, 6]: a box, a score and a label."""
    final = np.column_stack([outputs[name] for name in OUTPUTS])
    return {"boxes": final, "candidates": outputs["candidates"]}


def _pair_with_nearest(exported: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair the best expected rows with their nearest, since close scores may change places."""
    scale = np.append([max(1, expected[:, :4].max())] * 4, [1, 1])
    exported, expected = exported / scale, expected[:COMPARED_BOXES] / scale
    gaps = np.abs(exported - expected[:, None]).max(axis=2)
    # A few may lie just at the threshold, or at the overlap that suppresses them.
    rows = np.argsort(gaps.min(axis=1))[: math.ceil(0.8 * len(expected))]
    return exported[gaps.argmin(axis=1)[rows]], expected[rows]


def _as_box(window: Window) -> np.ndarray:
    rows, columns = window
    return np.array([columns.start, rows.start, columns.stop, rows.stop], np.float32)


def _save_overlay(prediction: Prediction, folder: Path) -> None:
    overlay = prediction.outputs.get("overlay")
    if isinstance(overlay, Scene):
        save_image(folder, prediction.name, "overlay", Tiff(overlay, prediction.image.place))
    elif overlay is not None:
        save_image(folder, prediction.name, "overlay", to_pillow(overlay))


def _coco_image(prediction: Prediction, number: int) -> dict[str, Any]:
    height, width = prediction.image.size
    entry = {
        "id": number,
        "file_name": printable(prediction.name),
        "height": height,
        "width": width,
    }
    if prediction.image.file:  # This lets the output folder serve as a dataset's root.
        entry["path"] = str(prediction.image.file)
    return entry


def _coco_annotation(box: list[float], score: float, label: int) -> dict[str, Any]:
    x0, y0, x1, y1 = box
    width, height = round(x1 - x0, 2), round(y1 - y0, 2)
    return {
        "category_id": label + 1,
        "bbox": [x0, y0, width, height],
        "area": round(width * height, 2),
        "iscrowd": 0,
        "score": score,
    }
