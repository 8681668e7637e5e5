"""`predict` for boxes: an image whole or in tiles, its overlay, and the files."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.core import Batch
from pipelines.core.fields.boxes import area, iou, shared_area
from pipelines.core.names import printable
from pipelines.core.scenes import Pixels, Scene, Window, tiles_of
from pipelines.io import storage
from pipelines.io.images import to_pillow
from pipelines.io.spreadsheet import write_csv
from pipelines.io.tiff import Tiff
from pipelines.pictures.boxes import Drawn, colour_of, with_boxes
from pipelines.runs.inputs import SOURCE
from pipelines.runs.serving import Server
from pipelines.tasks.predictions import Predictions, saved

COCO = "predictions.coco.json"
OUTPUTS = ("boxes", "scores", "labels")
SAME_OBJECT = 0.5  # the IoU of two tiles' boxes; or the share, of one that an edge cuts
NEAR = 0.02  # of a tile's side


def detected(server: Server, image: Pixels, tile: int | None) -> Batch:
    """Without padding, best first."""
    if tile and max(image.shape[:2]) > tile:
        return _in_tiles(server, image, tile)
    found = server(images=np.asarray(image))
    return {name: found[name][found["labels"] >= 0] for name in OUTPUTS}


def _in_tiles(server: Server, image: Pixels, side: int) -> Batch:
    """A tile answers for the objects in its middle, which are whole if at most half its size."""
    parts, margin, near = list[Batch](), side // 4, NEAR * side
    for tile in tiles_of(image.shape, margin, side - 2 * margin):
        pixels = image[tile.outer]
        # Padded, so that all are seen at one scale.
        room = [(0, side - length) for length in pixels.shape[:2]] + [(0, 0)]
        padded = np.pad(pixels, room, constant_values=server.dataset.first_image.padding)
        found, (outer, core) = detected(server, padded, None), map(_as_box, tile[::-1])
        boxes = (found["boxes"] + np.tile(outer[:2], 2)).clip(max=np.tile(outer[2:], 2))
        middle = (boxes[:, :2] + boxes[:, 2:]) / 2
        is_own = ((middle >= core[:2] - near) & (middle <= core[2:] + near)).all(1) & (
            area(boxes) > 0
        )
        is_inner = outer != _as_box((slice(0, image.shape[0]), slice(0, image.shape[1])))
        is_cut = ((abs(boxes - outer) < near) & is_inner).any(axis=1)
        own = found | {"boxes": boxes, "is_cut": is_cut, "tile": np.full(len(boxes), len(parts))}
        parts.append({name: values[is_own] for name, values in own.items()})
    every = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    boxes, is_kept = every["boxes"], np.zeros(len(every["boxes"]), bool)
    for at in np.lexsort((-every["scores"], every["is_cut"])):
        rivals = boxes[
            is_kept
            & (every["labels"] == every["labels"][at])
            & (every["tile"] != every["tile"][at])
        ]
        share = shared_area(boxes[at], rivals) / area(boxes[at]) * every["is_cut"][at]
        is_kept[at] = not (np.maximum(iou(boxes[at], rivals), share) > SAME_OBJECT).any()
    order = np.flatnonzero(is_kept)[np.argsort(-every["scores"][is_kept], kind="stable")]
    return {name: every[name][order] for name in OUTPUTS}


def _as_box(window: Window) -> np.ndarray:
    rows, columns = window
    return np.array([columns.start, rows.start, columns.stop, rows.stop], np.float32)


def overlay(colour: Pixels, found: Batch, names: Sequence[str]) -> Pixels:
    zoom = 1.5 if isinstance(colour, Scene) else float(np.clip(max(colour.shape) / 640, 1, 4))
    rows = list(zip(*(found[name][::-1] for name in OUTPUTS), strict=True))

    def drawn(window: Window) -> np.ndarray:
        corner = np.tile(_as_box(window)[:2], 2)
        is_seen = shared_area(found["boxes"][::-1], _as_box(window) + [-300, -30, 30, 30]) > 0  # noqa: RUF005
        chosen = (rows[at] for at in np.flatnonzero(is_seen))
        boxes = (Drawn(box - corner, colour_of(k), f"{names[k]} {p:.2f}") for box, p, k in chosen)
        return np.asarray(with_boxes(to_pillow(colour[window]), boxes, zoom))

    scene = Scene(colour.shape, drawn)
    return scene if isinstance(colour, Scene) else np.asarray(scene)


def write_detections(predictions: Predictions, folder: Path, names: Sequence[str]) -> int:
    """predictions.csv has a row for each box. The JSON also has the images that have none."""
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []

    def rows() -> Iterator[Sequence[object]]:
        yield "path", "class", "score", "x0", "y0", "x1", "y1"
        for name, found in (each for each in predictions if each[1]):
            source = found[SOURCE]
            about = {"id": len(images) + 1, "file_name": printable(name)}
            about |= {"height": source.sides[0], "width": source.sides[1]}
            images.append(about | ({"path": str(source.file)} if source.file else {}))
            if (shown := found.get("overlay")) is not None:
                saved(
                    folder,
                    name,
                    "overlay",
                    Tiff(shown, source.place or ())
                    if isinstance(shown, Scene)
                    else to_pillow(shown),
                )
            for box, score, label in zip(*(found[key].tolist() for key in OUTPUTS), strict=True):
                (x0, y0, x1, y1), score = (round(each, 2) for each in box), round(score, 5)
                yield name, names[label], score, x0, y0, x1, y1
                bbox = [x0, y0, round(x1 - x0, 2), round(y1 - y0, 2)]
                ids = {
                    "id": len(annotations) + 1,
                    "image_id": len(images),
                    "category_id": label + 1,
                }
                size = round(bbox[2] * bbox[3], 2)
                annotations.append(ids | {"bbox": bbox, "area": size, "iscrowd": 0, "score": score})

    write_csv(folder / "predictions.csv", rows())
    categories = [{"id": at, "name": name} for at, name in enumerate(names, 1)]
    content = {"info": {}, "images": images, "categories": categories, "annotations": annotations}
    storage.write_json(folder / COCO, content)
    return len(annotations)
