"""Vast images, which are never in memory whole, and the tiles in which they are gone through."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

VAST = 2048**2  # pixels
TILE = 512  # a multiple of every stride, so that each tile meets the grid as the whole would
MARGIN = 128  # what a network sees around a scene's tile
Window = tuple[slice, slice]


@dataclass(frozen=True)
class Scene:
    """Like an array of [height, width, bands], whose pixels are read when a window is taken."""

    shape: tuple[int, ...]
    read: Callable[[Window], np.ndarray]  # of a window within it

    @property
    def is_vast(self) -> bool:
        return self.shape[0] * self.shape[1] > VAST

    def __getitem__(self, window: Window) -> np.ndarray:
        rows, columns = (slice(*window[at].indices(self.shape[at])[:2]) for at in (0, 1))
        return self.read((rows, columns))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:, :], dtype)

    def mapped(self, change: Callable[[np.ndarray], np.ndarray], bands: int) -> "Scene":
        return Scene((*self.shape[:2], bands), lambda window: change(self[window]))

    def part(self, window: Window) -> "Scene":
        rows, columns = window
        shape = rows.stop - rows.start, columns.stop - columns.start, self.shape[2]
        return Scene(shape, lambda own: self[moved(own, rows.start, columns.start)])


Pixels = np.ndarray | Scene


class Tile(NamedTuple):
    core: Window  # the tiles' cores hold each pixel once
    outer: Window  # with as much of its margin as lies in the image

    @property
    def inner(self) -> Window:
        """The core, within `outer`."""
        return moved(self.core, -self.outer[0].start, -self.outer[1].start)


def tiles_of(shape: Sequence[int], margin: int = 0, side: int = TILE) -> Iterator[Tile]:
    """Row by row."""
    corners = itertools.product(range(0, shape[0], side), range(0, shape[1], side))
    return (tile_at(corner, shape, margin, side) for corner in corners)


def tile_at(corner: Sequence[int], shape: Sequence[int], margin: int, side: int = TILE) -> Tile:
    def span(at: int, more: int) -> slice:
        return slice(max(corner[at] - more, 0), min(corner[at] + side + more, shape[at]))

    return Tile((span(0, 0), span(1, 0)), (span(0, margin), span(1, margin)))


def in_parts(image: Pixels) -> Iterator[np.ndarray]:
    """Every pixel once: an array whole, and a scene tile by tile."""
    if isinstance(image, Scene):
        return (image[tile.core] for tile in tiles_of(image.shape))
    return iter([image])


def moved(window: Window, down: int, across: int) -> Window:
    rows, columns = window
    shifted = slice(columns.start + across, columns.stop + across)
    return slice(rows.start + down, rows.stop + down), shifted
