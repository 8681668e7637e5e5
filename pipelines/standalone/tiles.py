"""The tiles that cover a large image."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# This is a multiple of every network's stride, so a tile meets the grid as the whole image would.
TILE_SIZE = 512

Window = tuple[slice, slice]  # rows, columns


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


def shift_window(window: Window, dy: int, dx: int) -> Window:
    """Return a window shifted down by `dy` pixels and right by `dx` pixels."""
    rows, columns = window
    return slice(rows.start + dy, rows.stop + dy), slice(columns.start + dx, columns.stop + dx)
