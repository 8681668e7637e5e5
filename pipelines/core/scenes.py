"""Scenes, which are very large images that are read by window, and the tiles that cover them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

VERY_LARGE_PIXEL_COUNT = 2048**2  # An image with more pixels than this is very large.
# This is a multiple of every network's stride, so a tile meets the grid as the whole image would.
TILE_SIZE = 512
TILE_MARGIN = 128  # the pixels of context that a network sees on each side of a scene's tile

Window = tuple[slice, slice]  # rows, columns


@dataclass(frozen=True)
class Scene:
    """A lazy [height, width, bands] image, which reads only the window that it is sliced with."""

    shape: tuple[int, ...]
    read: Callable[[Window], np.ndarray]  # is only given windows that are inside the image

    @property
    def is_very_large(self) -> bool:
        """Whether the image has too many pixels to be read whole."""
        return self.shape[0] * self.shape[1] > VERY_LARGE_PIXEL_COUNT

    def __getitem__(self, window: Window) -> np.ndarray:
        """Read the pixels of a window. As in NumPy, the window is clipped to the image."""
        top, bottom, _ = window[0].indices(self.shape[0])
        left, right, _ = window[1].indices(self.shape[1])
        return self.read((slice(top, bottom), slice(left, right)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Read the whole image into memory."""
        return np.asarray(self[:, :], dtype)

    def map_pixels(self, function: Callable[[np.ndarray], np.ndarray], bands: int) -> "Scene":
        """Return a scene that applies a function, whose result has `bands`, to each window read."""
        return Scene((*self.shape[:2], bands), lambda window: function(self[window]))

    def crop(self, window: Window) -> "Scene":
        """Return one window of this scene as a smaller scene, without reading any pixels."""
        rows, columns = window
        shape = rows.stop - rows.start, columns.stop - columns.start, self.shape[2]
        return Scene(
            shape, lambda subwindow: self[shift_window(subwindow, rows.start, columns.start)]
        )


Pixels = np.ndarray | Scene


class SceneTile(NamedTuple):
    """One tile of an image, with and without its margin."""

    core: Window  # The cores of an image's tiles cover each pixel exactly once.
    outer: Window  # the core and its margin, clipped to the image

    @property
    def inner(self) -> Window:
        """The core, in coordinates that are relative to `outer`."""
        rows, columns = self.outer
        return shift_window(self.core, -rows.start, -columns.start)


def iterate_tiles(
    shape: Sequence[int], margin: int = 0, tile_size: int = TILE_SIZE
) -> Iterator[SceneTile]:
    """Yield the tiles that cover an image of this shape, row by row."""
    corners = itertools.product(range(0, shape[0], tile_size), range(0, shape[1], tile_size))
    return (make_tile_at(corner, shape, margin, tile_size) for corner in corners)


def make_tile_at(
    corner: Sequence[int], shape: Sequence[int], margin: int, tile_size: int = TILE_SIZE
) -> SceneTile:
    """Return the tile whose core starts at `corner` (top, left), in an image of this shape."""

    def make_slice(axis: int, border: int) -> slice:
        """Return the tile's range along one axis, widened by `border` within the image."""
        start = corner[axis]
        return slice(max(start - border, 0), min(start + tile_size + border, shape[axis]))

    core = make_slice(0, border=0), make_slice(1, border=0)
    outer = make_slice(0, border=margin), make_slice(1, border=margin)
    return SceneTile(core, outer)


def iterate_parts(image: Pixels) -> Iterator[np.ndarray]:
    """Yield arrays that hold each pixel of an image once: a scene's tiles, or an array whole."""
    if isinstance(image, Scene):
        return (image[tile.core] for tile in iterate_tiles(image.shape))
    return iter([image])


def shift_window(window: Window, dy: int, dx: int) -> Window:
    """Return a window shifted down by `dy` pixels and right by `dx` pixels."""
    rows, columns = window
    return slice(rows.start + dy, rows.stop + dy), slice(columns.start + dx, columns.stop + dx)
