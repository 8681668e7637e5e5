"""Polygons and COCO's run lengths, as pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco

from pipelines.core import DataError


def box_of(runs: dict[str, Any]) -> tuple[float, float, float, float]:
    x, y, width, height = coco.toBbox(_encoded(runs, *runs["size"])).tolist()
    return x, y, x + width, y + height


def painted(outlines: Sequence[tuple[int, Any]], height: int, width: int) -> np.ndarray:
    """Each is a level, and polygons in pixels or run lengths. The smaller lie on top."""
    encoded = [(level, _encoded(outline, height, width)) for level, outline in outlines]
    levels = np.zeros((height, width), np.uint8, order="F")
    for level, runs in sorted(encoded, key=lambda pair: -int(coco.area(pair[1]))):
        np.copyto(levels, level, "unsafe", where=coco.decode(runs) > 0)
    return np.ascontiguousarray(levels)[..., None]


def _encoded(outline: Any, height: int, width: int) -> dict[str, Any]:
    if not isinstance(outline, dict):
        reach = 4 * max(height, width)  # the library walks along each edge, however long
        polygons = [np.clip(each, -reach, reach).ravel().tolist() for each in outline]
        return dict(coco.merge(coco.frPyObjects(polygons, height, width)))
    counts = outline.get("counts")
    is_whole = isinstance(counts, str) or (
        isinstance(counts, list) and sum(counts) == height * width
    )
    if outline.get("size") != [height, width] or not is_whole:
        cause = f"its run lengths are not those of a {width}x{height} image."
        raise DataError(cause, kind="bad annotation")
    return outline if isinstance(counts, str) else dict(coco.frPyObjects(outline, height, width))
