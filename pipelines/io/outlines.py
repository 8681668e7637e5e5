"""Polygons and COCO's run lengths, as pixels.

A region is kept as its edges: the sorted positions at which it starts and ends, counted down the
image's columns. A window of it can then be painted without the rest.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco

from pipelines.core import DataError
from pipelines.core.scenes import Window

MOST_PIXELS = (1 << 32) - 1  # COCO's run lengths are 32-bit numbers.
MOST_DIGITS = 7  # of one run length, in COCO's compressed text


class Outlines:
    """An image's regions. Each is a level, and polygons in pixels or COCO's run lengths."""

    def __init__(self, regions: Sequence[tuple[int, Any]], height: int, width: int) -> None:
        if height * width > MOST_PIXELS:
            cause = f"polygons are painted on up to {MOST_PIXELS:,} pixels. Cut the scene up."
            raise DataError(cause, kind="over a limit")
        self._regions, self._height, self._width = regions, height, width
        self._edges: dict[int, np.ndarray] = {}
        self._bounds = np.zeros((len(regions), 4))  # x0 y0 x1 y1
        for index, (_, outline) in enumerate(regions):
            if isinstance(outline, dict):
                self._edges[index] = _edges_of_runs(outline, height, width)
                self._bounds[index] = _box_of_edges(self._edges[index], height)
            else:
                points = np.concatenate([np.reshape(polygon, (-1, 2)) for polygon in outline])
                self._bounds[index] = *(points.min(axis=0) - 2), *(points.max(axis=0) + 2)
        self._bounds = self._bounds.clip(0, (width, height, width, height)).astype(int)

    def paint(self, window: Window) -> np.ndarray:
        """Return a window's uint8 [height, width, 1] levels. A smaller region lies on top."""
        rows, columns = window
        corner = columns.start, rows.start
        starts = np.maximum(self._bounds[:, :2], corner)
        stops = np.minimum(self._bounds[:, 2:], (columns.stop, rows.stop))
        touching = np.flatnonzero((starts < stops).all(axis=1)).tolist()
        levels = np.zeros((columns.stop - columns.start, rows.stop - rows.start), np.uint8)
        for index in sorted(touching, key=lambda index: -np.diff(self._edges_of(index))[::2].sum()):
            inside = _fill(self._edges_of(index), self._height, *starts[index], *stops[index])
            (left, top), (right, bottom) = starts[index] - corner, stops[index] - corner
            levels[left:right, top:bottom][inside] = self._regions[index][0]
        return np.ascontiguousarray(levels.T)[..., None]

    def _edges_of(self, index: int) -> np.ndarray:
        if index not in self._edges:
            height, width = self._height, self._width
            reach = 4 * max(height, width)  # The library walks along each edge, however long.
            outline = self._regions[index][1]
            polygons = [np.clip(polygon, -reach, reach).ravel().tolist() for polygon in outline]
            runs = coco.merge(coco.frPyObjects(polygons, height, width))
            self._edges[index] = _to_edges(_decompress(runs["counts"]))
        return self._edges[index]


def box_of(runs: dict[str, Any]) -> tuple[float, float, float, float]:
    """Return x0 y0 x1 y1 around COCO's run lengths."""
    height, width = map(int, runs["size"])
    x0, y0, x1, y1 = map(float, _box_of_edges(_edges_of_runs(runs, height, width), height))
    return x0, y0, x1, y1


def to_run_lengths(
    inside: np.ndarray, top: int, left: int, height: int, width: int
) -> dict[str, Any]:
    """Return COCO's run lengths of an image in which a boolean [rows, columns] patch lies."""
    inside = inside[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    columns, rows = np.nonzero(np.diff(inside.T, axis=1, prepend=False, append=False))
    edges = (columns + max(left, 0)) * height + rows + max(top, 0)
    return {"size": [height, width], "counts": np.diff([0, *edges, height * width]).tolist()}


def _edges_of_runs(runs: dict[str, Any], height: int, width: int) -> np.ndarray:
    counts = runs.get("counts")
    if runs.get("size") != [height, width]:
        raise _bad_runs(f"are not those of a {width}x{height} image")
    if isinstance(counts, str):
        lengths = _decompress(counts.encode(errors="replace"))
    elif isinstance(counts, list) and all(type(count) in (int, float) for count in counts):
        lengths = np.array([min(max(-1, count), MOST_PIXELS) for count in counts], np.int64)
    else:
        raise _bad_runs("are neither a text nor a list of numbers")
    if lengths.min(initial=0) < 0 or lengths.sum() != height * width:
        raise _bad_runs(
            f"cover {lengths.sum():,} pixels, and a {width}x{height} image has {height * width:,}"
        )
    return _to_edges(lengths)


def _decompress(text: bytes) -> np.ndarray:
    """Return the run lengths in COCO's text. pycocotools has no such call, and checks no text.

    A number is five bits to a character, lowest first. From the fourth on, it is a difference.
    """
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - ord("0")
    lasts = np.flatnonzero(codes & 0x20 == 0)
    digits = np.diff(lasts, prepend=-1)
    is_whole = len(lasts) and lasts[-1] == len(codes) - 1 and digits.max() <= MOST_DIGITS
    if not is_whole or not 0 <= codes.min() <= codes.max() < 64:
        raise _bad_runs("are not in COCO's compressed text")
    firsts = lasts - digits + 1
    shifts = 5 * (np.arange(len(codes)) - firsts.repeat(digits))
    lengths = np.add.reduceat((codes & 0x1F) << shifts, firsts)
    lengths -= (codes[lasts] & 0x10 > 0) << 5 * digits  # The last character has the sign.
    lengths[1::2], lengths[2::2] = lengths[1::2].cumsum(), lengths[2::2].cumsum()
    return lengths


def _to_edges(lengths: np.ndarray) -> np.ndarray:
    """The first run is outside the region, and a last one that is outside adds no edge."""
    return lengths.cumsum()[: len(lengths) // 2 * 2]


def _box_of_edges(edges: np.ndarray, height: int) -> tuple[int, int, int, int]:
    runs = edges.reshape(-1, 2)
    if not len(runs := runs[runs[:, 0] < runs[:, 1]]):
        return 0, 0, 0, 0
    columns, rows = np.divmod(runs - [0, 1], height)  # of each run's first and last pixel
    wraps = (columns[:, 0] != columns[:, 1]).any()
    top, bottom = (0, height) if wraps else (rows.min(), rows.max() + 1)
    return columns.min(), top, columns.max() + 1, bottom


def _fill(
    edges: np.ndarray, height: int, left: int, top: int, right: int, bottom: int
) -> np.ndarray:
    """Return whether each pixel of a rectangle is inside a region, as [columns, rows]."""
    flips = np.zeros((right - left, bottom - top), bool)
    flips[:, 0] = np.searchsorted(edges, np.arange(left, right) * height + top, "right") % 2
    first, last = np.searchsorted(edges, [left * height, right * height])
    columns, rows = np.divmod(edges[first:last], height)
    is_within = (top < rows) & (rows < bottom)
    np.logical_xor.at(flips, (columns[is_within] - left, rows[is_within] - top), True)
    return np.logical_xor.accumulate(flips, axis=1)


def _bad_runs(problem: str) -> DataError:
    return DataError(f"its run lengths (RLE) {problem}. Export it again.", kind="bad annotation")
