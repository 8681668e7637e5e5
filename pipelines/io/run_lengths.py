"""Masks as competitions' run lengths: `START LENGTH ...`, from 1, and mostly by columns."""

import re

import numpy as np

from pipelines.core import DataError
from pipelines.core.scenes import TILE, Pixels, Scene, Window

CELL = re.compile(r"\[?\s*\d{1,15}(?:[\s,]+\d{1,15})+\s*\]?")
EMPTY = ("", "nan", "na", "null", "none", "-1", "[]", "1 0")
COLUMN = re.compile(r"encod|rle|run.?len|segmentation|annotation|mask|predict|pixels", re.I)
CLASS_COLUMN = re.compile(r"(class|label|category|defect)([ _-]?(id|name|type))?", re.I)


def parsed(cell: str) -> np.ndarray:
    """[runs, 2]: where each starts and ends, counted from 0."""
    if cell.lower() in EMPTY:
        return np.zeros((0, 2), np.int64)
    numbers = re.findall(r"\d+", cell)
    if not CELL.fullmatch(cell) or len(numbers) % 2:
        raise ValueError(f"{cell[:40]!r} is not pairs of a start and a length.")
    runs = np.array(numbers, np.int64).reshape(-1, 2).cumsum(axis=1) - 1
    if runs.min() < 0:
        raise ValueError("a run starts at 0, and pixels count from 1. Add 1 to every start.")
    if (runs[1:, 0] < runs[:-1, 1]).any():
        raise ValueError(
            "a run starts before the last one ends. Count starts from the first pixel."
        )
    return runs


def painted(runs: np.ndarray, height: int, width: int, by_rows: bool) -> Scene:
    """Each run has its level too. Where levels overlap, the highest shows."""
    if (end := runs[:, 1].max(initial=0)) > height * width:
        cause = f"a run ends at pixel {end:,}, and the image is {width}x{height}."
        raise DataError(cause, kind="unequal pair")
    runs = runs[runs[:, 0].argsort()]

    def read(window: Window) -> np.ndarray:
        rows, columns = (np.arange(each.start, each.stop) for each in window)
        places = columns[:, None] + rows * width if by_rows else columns[:, None] * height + rows
        levels = np.zeros(places.shape, np.uint8)
        for level in np.unique(runs[:, 2]):
            levels[_covered(runs[runs[:, 2] == level], places)] = level
        return levels.T[..., None]

    return Scene((height, width, 1), read)


def continued(runs: np.ndarray, line: int) -> int:
    """How many runs have another beside their middle, if a line has this many pixels."""
    beside = (runs[:, 0] + runs[:, 1]) // 2 + line
    return int(_covered(runs[runs[:, 0].argsort()], beside).sum())


def _covered(runs: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Whether each place lies in one of the runs, which are in the order of their starts."""
    reached = np.maximum.accumulate(np.append(0, runs[:, 1]))
    return np.asarray(places < reached[np.searchsorted(runs[:, 0], places, "right")])


def encoded(mask: Pixels, slot: int, by_rows: bool) -> str:
    (height, width, _), edges, last = mask.shape, [], False
    for first in range(0, height if by_rows else width, TILE):
        lines = slice(first, first + TILE)
        inside = (mask[lines, :][..., 0] if by_rows else mask[:, lines][..., 0].T).ravel() == slot
        before = first * (width if by_rows else height)
        edges.append(np.flatnonzero(np.diff(inside, prepend=last)) + before)
        last = inside[-1]
    starts, ends = np.concatenate([*edges, np.full(int(last), height * width)]).reshape(-1, 2).T
    return " ".join(map(str, np.stack([starts + 1, ends - starts], axis=1).ravel().tolist()))
