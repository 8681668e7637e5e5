"""Scenes, which are very large images that are read by window."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipelines.standalone.tiles import Window, iterate_tiles, shift_window

VERY_LARGE_PIXEL_COUNT = 2048**2  # An image with more pixels than this is very large.
TILE_MARGIN = 128  # the pixels of context that a network sees on each side of a scene's tile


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


def iterate_parts(image: Pixels) -> Iterator[np.ndarray]:
    """Yield arrays that hold each pixel of an image once: a scene's tiles, or an array whole."""
    if isinstance(image, Scene):
        return (image[tile.core] for tile in iterate_tiles(image.shape))
    return iter([image])
