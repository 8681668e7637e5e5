"""Polygons as masks."""

import json
from dataclasses import replace

import numpy as np

from pipelines.core import UserError
from pipelines.datasets.boxes import labelme
from pipelines.datasets.boxes.base import Annotated, Shape, corners, require_size
from pipelines.datasets.examples import Examples, texts
from pipelines.io import outlines
from pipelines.io.masks import WHITE

TAG = b"outlines"  # with which a row's `given` starts


def with_outlines(table: Examples, found: list[Annotated], classes: list[str]) -> Examples:
    if not any(shape.outline for each in found for shape in each.shapes):
        raise UserError(f"{table.root} holds boxes, and no polygons. Use dataset=image_boxes.")
    names = [
        "background",
        *(name for name in classes if name.strip("_") not in ("ignore", "background")),
    ]
    if len(names) > WHITE:
        raise UserError(f"{table.root} has {len(names) - 1:,} classes, and 254 is the most.")
    levels = (
        dict.fromkeys(classes, 0)
        | {name: at for at, name in enumerate(names)}
        | {labelme.VOID: WHITE}
    )
    is_drawn_as_meant = table.layout.startswith(labelme.TITLE)

    def outlined(shape: Shape) -> tuple[int, object]:
        """Elsewhere, a box among polygons does not say which of its pixels are the object's."""
        level = levels[shape.label] if shape.outline or is_drawn_as_meant else WHITE
        return level, shape.outline or [corners(shape.box)]

    given = ([each.is_relative, each.size, list(map(outlined, each.shapes))] for each in found)
    given_bytes = texts([TAG + json.dumps(each).encode() for each in given])
    return replace(table, given=given_bytes, classes={"mask": tuple(names)})


def painted(given: bytes, height: int, width: int) -> np.ndarray:
    is_relative, size, shapes = json.loads(given.removeprefix(TAG))
    require_size(size, height, width)
    if is_relative:
        shapes = [
            (
                k,
                own
                if isinstance(own, dict)
                else [np.reshape(p, (-1, 2)) * (width, height) for p in own],
            )
            for k, own in shapes
        ]
    return outlines.painted(shapes, height, width)
