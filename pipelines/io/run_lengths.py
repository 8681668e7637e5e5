"""Masks in the run-length encoding (RLE) that competitions use: `START LENGTH START LENGTH ...`.

Pixels are counted from 1, usually down the columns and sometimes along the rows.
"""

import re
from typing import Literal

import numpy as np

from pipelines.core import DataError
from pipelines.core.scenes import Pixels, Scene
from pipelines.standalone.tiles import TILE_SIZE, Window

RLE_CELL = re.compile(r"\[?\s*\d{1,15}(?:[\s,]+\d{1,15})+\s*\]?")
EMPTY_CELLS = ("", "nan", "na", "null", "none", "-1", "[]", "1 0")
RLE_COLUMN_NAME = re.compile(
    r"encod|rle|run.?len|segmentation|annotation|mask|predict|pixels", re.I
)
CLASS_COLUMN_NAME = re.compile(r"(class|label|category|defect)([ _-]?(id|name|type))?", re.I)

# The columns of an array of runs. Only the runs of instance masks have the last.
START, END, LEVEL, OBJECT = range(4)


def parse_runs(cell: str) -> np.ndarray:
    """Parse an RLE cell to int64 [runs, 2]: each run's start and exclusive end, counted from 0.

    Raise a `ValueError` if the cell is malformed, or if its runs overlap or are out of order.
    """
    if cell.lower() in EMPTY_CELLS:
        return np.zeros((0, 2), np.int64)
    numbers = re.findall(r"\d+", cell)
    if not RLE_CELL.fullmatch(cell) or len(numbers) % 2:
        raise ValueError(f"{cell[:40]!r} is not pairs of a start and a length.")

    runs = np.array(numbers, np.int64).reshape(-1, 2).cumsum(axis=1) - 1
    if runs.min() < 0:
        raise ValueError("a run starts at 0, but pixels count from 1. Add 1 to every start.")
    if (runs[1:, START] < runs[:-1, END]).any():
        raise ValueError(
            "a run starts before the last one ends. Count starts from the first pixel."
        )
    return runs


def paint_runs(runs: np.ndarray, height: int, width: int, by_rows: bool) -> Scene:
    """Return runs as a lazy uint8 [height, width, 1] mask, with higher levels on top.

    `runs` is [runs, 3], as start, end and level. A run past the image's end raises a `DataError`.
    """
    _require_runs_inside(runs, height, width)
    runs = runs[runs[:, START].argsort()]

    def paint_window(window: Window) -> np.ndarray:
        """Return the mask levels that the run lengths give inside one window."""
        rows, columns = (np.arange(span.start, span.stop) for span in window)
        row_stride, column_stride = (width, 1) if by_rows else (1, height)
        positions = columns[:, None] * column_stride + rows * row_stride

        levels = np.zeros(positions.shape, np.uint8)
        for level in np.unique(runs[:, LEVEL]):
            levels[_is_in_runs(runs[runs[:, LEVEL] == level], positions)] = level
        return levels.T[..., None]

    return Scene((height, width, 1), paint_window)


def paint_patch(
    runs: np.ndarray, height: int, width: int, by_rows: bool
) -> tuple[np.ndarray, int, int]:
    """Return the smallest boolean patch that holds one object's runs, and its top and left."""
    _require_runs_inside(runs, height, width)
    positions = np.concatenate([np.arange(start, end) for start, end in runs[:, [START, END]]])
    if not len(positions):
        return np.zeros((0, 0), bool), 0, 0
    ys, xs = np.unravel_index(positions, (height, width), "C" if by_rows else "F")
    patch = np.zeros((np.ptp(ys) + 1, np.ptp(xs) + 1), bool)
    patch[ys - ys.min(), xs - xs.min()] = True
    return patch, int(ys.min()), int(xs.min())


def _require_runs_inside(runs: np.ndarray, height: int, width: int) -> None:
    """Raise a `DataError` if a run goes past the end of an image of this size."""
    last_end = runs[:, END].max(initial=0)
    if last_end > height * width:
        cause = f"a run ends at pixel {last_end:,}, and the image is {width}x{height}."
        raise DataError(cause, kind="unequal pair")


def count_continued_runs(runs: np.ndarray, line_length: int) -> int:
    """Count the runs whose middle touches a run in the next line, for lines of this many pixels.

    Shapes continue from line to line, so the right length gives the higher count.
    """
    next_line_positions = (runs[:, START] + runs[:, END]) // 2 + line_length
    return int(_is_in_runs(runs[runs[:, START].argsort()], next_line_positions).sum())


def _is_in_runs(runs: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return whether each pixel position is in one of the runs, which are sorted by start."""
    furthest_ends = np.maximum.accumulate(np.append(0, runs[:, END]))
    started_counts = np.searchsorted(runs[:, START], positions, "right")
    return np.asarray(positions < furthest_ends[started_counts])


def encode_mask(mask: Pixels, class_index: int, by_rows: bool) -> str:
    """Return the RLE text for one class of a [height, width, 1] mask, reading it strip by strip."""
    height, width, _ = mask.shape
    line_count, line_length = (height, width) if by_rows else (width, height)

    edges = [np.zeros(0, np.int64)]
    ends_inside = False
    for first_line in range(0, line_count, TILE_SIZE):
        lines = slice(first_line, first_line + TILE_SIZE)
        strip = mask[lines, :][..., 0] if by_rows else mask[:, lines][..., 0].T
        is_inside = strip.ravel() == class_index
        strip_edges = np.flatnonzero(np.diff(is_inside, prepend=ends_inside))
        edges.append(strip_edges + first_line * line_length)
        ends_inside = is_inside[-1]
    if ends_inside:
        edges.append(np.array([height * width]))

    return _format_runs(np.concatenate(edges))


def encode_patch(
    patch: np.ndarray, top: int, left: int, height: int, width: int, by_rows: bool
) -> str:
    """Return the RLE text for an image that is empty, except for a boolean patch at this place."""
    ys, xs = np.nonzero(patch)
    order: Literal["C", "F"] = "C" if by_rows else "F"
    positions = np.ravel_multi_index((ys + top, xs + left), (height, width), order=order)
    # An edge that one pixel ends at and the next starts at is inside a run.
    return _format_runs(np.setxor1d(positions, positions + 1))


def _format_runs(edges: np.ndarray) -> str:
    """Return the RLE text for the sorted positions at which runs start and end."""
    starts, ends = edges.reshape(-1, 2).T
    numbers = np.stack([starts + 1, ends - starts], axis=1).ravel()
    return " ".join(map(str, numbers.tolist()))
