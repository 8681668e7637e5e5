"""Painting polygons and COCO's run-length encoding (RLE) as mask pixels.

A region is stored as its edges: the sorted positions at which its runs start and end, counted down
the image's columns. One window of it can then be painted without painting the rest.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco

from pipelines.core import DataError
from pipelines.standalone.tiles import Window

MAX_RLE_PIXELS = (1 << 32) - 1  # COCO's run lengths are 32-bit numbers.
MAX_RUN_CHARACTERS = 7  # This many hold any run length in COCO's compressed text.
# The parts of one character of that text.
VALUE_BITS = 0x1F
SIGN_BIT = 0x10
CONTINUATION_BIT = 0x20


class Outlines:
    """The regions of one image, which can be painted one window at a time.

    A region is a level and an outline. An outline is a list of polygons in pixels, or COCO's RLE.
    """

    def __init__(self, regions: Sequence[tuple[int, Any]], height: int, width: int) -> None:
        """Prepare an image's polygons for painting. Raise a `DataError` if it is too large."""
        if height * width > MAX_RLE_PIXELS:
            cause = (
                f"polygons can be painted on at most {MAX_RLE_PIXELS:,} pixels. "
                "Cut the image into smaller ones."
            )
            raise DataError(cause, kind="over a limit")
        self._regions = regions
        self._height = height
        self._width = width
        self._edges: dict[int, np.ndarray] = {}

        boxes = np.zeros((len(regions), 4))  # Each is x0 y0 x1 y1.
        for index, (_, outline) in enumerate(regions):
            if isinstance(outline, dict):
                self._edges[index] = _parse_rle(outline, height, width)
                boxes[index] = _compute_edges_box(self._edges[index], height)
            else:
                points = np.concatenate([np.reshape(polygon, (-1, 2)) for polygon in outline])
                boxes[index] = *(points.min(axis=0) - 2), *(points.max(axis=0) + 2)
        self._boxes = boxes.clip(0, (width, height, width, height)).astype(int)

    @classmethod
    def from_numbers(cls, numbers: np.ndarray) -> "Outlines":
        """Return a region for each number from 1 to the highest in a [height, width] image."""
        from scipy.ndimage import find_objects

        height, width = numbers.shape
        regions = []
        for number, window in enumerate(find_objects(numbers), 1):
            rows, columns = window or (slice(0, 0), slice(0, 0))
            patch = numbers[rows, columns] == number
            regions.append(
                (number, to_run_lengths(patch, rows.start, columns.start, height, width))
            )
        return cls(regions, height, width)

    def paint(self, window: Window, dtype: type = np.uint8) -> np.ndarray:
        """Return a window's [height, width, 1] levels, with smaller regions on top."""
        rows, columns = window
        origin = columns.start, rows.start
        top_lefts = np.maximum(self._boxes[:, :2], origin)
        bottom_rights = np.minimum(self._boxes[:, 2:], (columns.stop, rows.stop))
        visible_indices = np.flatnonzero((top_lefts < bottom_rights).all(axis=1)).tolist()

        # The levels are [columns, rows] until the end, because RLE counts down the columns.
        levels: np.ndarray = np.zeros((columns.stop - columns.start, rows.stop - rows.start), dtype)
        for index in sorted(visible_indices, key=self._compute_area, reverse=True):
            level, _ = self._regions[index]
            is_inside = _fill_rectangle(
                self._get_edges(index), self._height, *top_lefts[index], *bottom_rights[index]
            )
            left, top = top_lefts[index] - origin
            right, bottom = bottom_rights[index] - origin
            levels[left:right, top:bottom][is_inside] = level
        return np.ascontiguousarray(levels.T)[..., None]

    @property
    def areas(self) -> list[int]:
        """The number of pixels in each region."""
        return [self._compute_area(index) for index in range(len(self._regions))]

    def iterate_patches(self) -> Iterator[tuple[Window, np.ndarray]]:
        """Yield a window around each region, and which of that window's pixels are inside it."""
        for index, (left, top, right, bottom) in enumerate(self._boxes.tolist()):
            is_inside = np.zeros((right - left, bottom - top), bool)
            if is_inside.size:
                edges = self._get_edges(index)
                is_inside = _fill_rectangle(edges, self._height, left, top, right, bottom)
            yield (slice(top, bottom), slice(left, right)), is_inside.T

    def _compute_area(self, index: int) -> int:
        """Return the number of pixels in a region."""
        return int(np.diff(self._get_edges(index))[::2].sum())

    def _get_edges(self, index: int) -> np.ndarray:
        """Return a region's edges, and rasterize its polygons when they are first needed."""
        if index not in self._edges:
            _, outline = self._regions[index]
            rle = to_compressed_rle(outline, self._height, self._width)
            self._edges[index] = _to_edges(_decompress_counts(rle["counts"]))
        return self._edges[index]


def compute_rle_box(rle: dict[str, Any]) -> tuple[float, float, float, float]:
    """Return the bounding box of a COCO RLE mask, as x0 y0 x1 y1 in pixels."""
    height, width = map(int, rle["size"])
    x0, y0, x1, y1 = map(float, _compute_edges_box(_parse_rle(rle, height, width), height))
    return x0, y0, x1, y1


def to_run_lengths(
    patch: np.ndarray, top: int, left: int, height: int, width: int
) -> dict[str, Any]:
    """Return the COCO RLE of an image that is empty except for a boolean [rows, columns] patch.

    The patch starts at `top` and `left`. Any part of it outside the image is dropped.
    """
    patch = patch[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    columns, rows = np.nonzero(np.diff(patch.T, axis=1, prepend=False, append=False))
    edges = (columns + max(left, 0)) * height + rows + max(top, 0)
    return {"size": [height, width], "counts": np.diff([0, *edges, height * width]).tolist()}


def encode_patch(patch: np.ndarray, top: int, left: int, height: int, width: int) -> dict[str, Any]:
    """Return the same RLE as `to_run_lengths`, with its counts as COCO's compressed text."""
    rle = to_compressed_rle(to_run_lengths(patch, top, left, height, width), height, width)
    return {"size": [height, width], "counts": rle["counts"].decode()}


def to_pixels(outline: Any, height: int, width: int) -> Any:
    """Convert an outline's polygons from normalized coordinates to pixels. An RLE is unchanged."""
    if isinstance(outline, dict):
        return outline
    return [np.reshape(polygon, (-1, 2)) * (width, height) for polygon in outline]


def to_compressed_rle(outline: Any, height: int, width: int) -> dict[str, Any]:
    """Return an outline as the RLE that pycocotools takes. Raise a `DataError` if it is invalid."""
    if isinstance(outline, dict):
        lengths = np.diff([0, *_parse_rle(outline, height, width), height * width])
        return dict(coco.frPyObjects({"size": [height, width], "counts": lengths}, height, width))

    # pycocotools walks along every side of a polygon, even far outside the image.
    limit = 4 * max(height, width)
    polygons = [np.clip(polygon, -limit, limit).ravel().tolist() for polygon in outline]
    return dict(coco.merge(coco.frPyObjects(polygons, height, width)))


def compute_iou(first: Any, second: Any, height: int, width: int) -> float:
    """Return the IoU of two outlines in one image."""
    rles = [[to_compressed_rle(outline, height, width)] for outline in (first, second)]
    return float(coco.iou(*rles, [False])[0, 0])


def unite(parts: Sequence[Any], height: int, width: int) -> dict[str, Any]:
    """Return the RLE of the pixels that are in any of these outlines."""
    united = coco.merge([to_compressed_rle(part, height, width) for part in parts])
    return {"size": [height, width], "counts": united["counts"].decode()}


def subtract(outline: Any, others: Sequence[Any], height: int, width: int) -> dict[str, Any]:
    """Return the RLE of an outline's pixels that are in none of the others."""
    covered = coco.merge([to_compressed_rle(other, height, width) for other in others])
    lengths = [0, *_decompress_counts(covered["counts"])]  # A further run swaps inside and outside.
    uncovered = coco.frPyObjects({"size": [height, width], "counts": lengths}, height, width)
    rest = coco.merge([to_compressed_rle(outline, height, width), uncovered], intersect=True)
    return {"size": [height, width], "counts": rest["counts"].decode()}


def _parse_rle(rle: dict[str, Any], height: int, width: int) -> np.ndarray:
    """Return the edges of a COCO RLE mask. Raise a `DataError` unless it fits the image."""
    counts = rle.get("counts")
    if rle.get("size") != [height, width]:
        raise _make_rle_error(f"are not those of a {width}x{height} image")

    if isinstance(counts, str):
        lengths = _decompress_counts(counts.encode(errors="replace"))
    elif isinstance(counts, list) and all(type(count) in (int, float) for count in counts):
        # The clipping keeps an absurd count within int64, so that the check below rejects it.
        lengths = np.array([min(max(-1, count), MAX_RLE_PIXELS) for count in counts], np.int64)
    else:
        raise _make_rle_error("are neither a string nor a list of numbers")

    if lengths.min(initial=0) < 0 or lengths.sum() != height * width:
        raise _make_rle_error(
            f"cover {lengths.sum():,} pixels, and a {width}x{height} image has {height * width:,}"
        )
    return _to_edges(lengths)


def _decompress_counts(text: bytes) -> np.ndarray:
    """Return the run lengths in COCO's compressed text, or raise a `DataError` if it is invalid.

    pycocotools has no such function, and does not validate the text. Each character holds five bits
    of a number, lowest first. From the fourth on, a number is the difference from two runs earlier.
    """
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - ord("0")
    last_indices = np.flatnonzero(codes & CONTINUATION_BIT == 0)
    character_counts = np.diff(last_indices, prepend=-1)
    is_valid = (
        len(last_indices) > 0
        and last_indices[-1] == len(codes) - 1
        and character_counts.max() <= MAX_RUN_CHARACTERS
        and 0 <= codes.min() <= codes.max() < 64
    )
    if not is_valid:
        raise _make_rle_error("are not in COCO's compressed text")

    first_indices = last_indices - character_counts + 1
    shifts = 5 * (np.arange(len(codes)) - first_indices.repeat(character_counts))
    lengths = np.add.reduceat((codes & VALUE_BITS) << shifts, first_indices)
    is_negative = codes[last_indices] & SIGN_BIT > 0
    lengths -= is_negative << 5 * character_counts

    lengths[1::2] = lengths[1::2].cumsum()
    lengths[2::2] = lengths[2::2].cumsum()
    return lengths


def _to_edges(lengths: np.ndarray) -> np.ndarray:
    """Return the edges for run lengths that alternate between outside and inside a region.

    The first run is outside. If the last run is outside too, it adds no edge.
    """
    return lengths.cumsum()[: len(lengths) // 2 * 2]


def _compute_edges_box(edges: np.ndarray, height: int) -> tuple[int, int, int, int]:
    """Return x0 y0 x1 y1 around the region that has these edges, or zeros if it is empty."""
    runs = edges.reshape(-1, 2)
    starts, ends = runs.T
    runs = runs[starts < ends]
    if not len(runs):
        return 0, 0, 0, 0

    # Both are [runs, 2], for each run's first and last pixel.
    columns, rows = np.divmod(runs - [0, 1], height)
    crosses_columns = (columns[:, 0] != columns[:, 1]).any()
    top, bottom = (0, height) if crosses_columns else (rows.min(), rows.max() + 1)
    return columns.min(), top, columns.max() + 1, bottom


def _fill_rectangle(
    edges: np.ndarray, height: int, left: int, top: int, right: int, bottom: int
) -> np.ndarray:
    """Return whether each pixel of a rectangle is inside a region, as [columns, rows]."""
    # A pixel is inside if an odd number of edges come at or before it.
    toggles = np.zeros((right - left, bottom - top), bool)
    toggles[:, 0] = np.searchsorted(edges, np.arange(left, right) * height + top, "right") % 2

    first, last = np.searchsorted(edges, [left * height, right * height])
    columns, rows = np.divmod(edges[first:last], height)
    is_within = (top < rows) & (rows < bottom)
    np.logical_xor.at(toggles, (columns[is_within] - left, rows[is_within] - top), True)
    return np.logical_xor.accumulate(toggles, axis=1)


def _make_rle_error(problem: str) -> DataError:
    """Return the error for an invalid RLE. `problem` continues the words "its run lengths"."""
    return DataError(f"its run lengths (RLE) {problem}. Export it again.", kind="bad annotation")
