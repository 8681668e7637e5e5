"""Where a source image lies in the frame: one invertible matrix for each example.

Training, validation, `predict` and exports all get it from `Frame.view`, so pixels, points,
padding and the way back to the original cannot disagree. Pairs of numbers are y, then x.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from pipelines.core.arrays import Array, numpy_for

Size = tuple[int, int]  # height, width
Method = Literal["antialias", "bicubic", "area", "nearest", "bilinear_tf1"]


def scaled(size: Size, scale: int) -> Size:
    return size[0] * scale, size[1] * scale


class Matrix(NamedTuple):
    """An affine matrix that neither turns nor shears: its diagonal and its last column."""

    scale: Array  # [examples, 2]
    shift: Array

    def __call__(self, points: Array) -> Array:
        """Of [examples, count, 2]."""
        return points * self.scale[:, None] + self.shift[:, None]

    def inverse(self) -> "Matrix":
        return Matrix(1 / self.scale, -self.shift / self.scale)

    def then_scaled(self, factor: Array) -> "Matrix":
        return Matrix(self.scale * factor, self.shift * factor)


class View(NamedTuple):
    """A window on each example, which fills the frame. Past an image's edge is its field's fill."""

    sizes: Array  # [examples, 2], after the load steps
    windows: Array  # [examples, 4]: top, left, height and width, in those pixels
    size: Size
    method: Method
    is_padding: bool = False  # there is no frame, only room for the batch's largest image
    # Where the load steps' resize is left to this view: each decoded image's images.Original.
    originals: np.ndarray | None = None

    @property
    def matrix(self) -> Matrix:
        """From the source to the frame, where 0 and 1 are the edges of each."""
        sizes, windows = (numpy_for(v).asarray(v, np.float64) for v in (self.sizes, self.windows))
        return Matrix(sizes / windows[:, 2:], -windows[:, :2] / windows[:, 2:])

    def real_boxes(self) -> np.ndarray:
        """The frame's pixels that are no padding: top, left, bottom, right."""
        corners = self.matrix(np.array([[[0], [1]]])).clip(0, 1) * self.size
        return (corners + 1e-6).astype(int).reshape(-1, 4)


@dataclass(frozen=True, kw_only=True)
class Frame:
    """A dataset's way to its fixed size, unless a crop draws the window."""

    size: Size
    window: Size | None = None  # cut this much, then resize to `size`
    anchor: Literal["centre", "top_left", "whole"] = "centre"
    method: Method = "antialias"

    @property
    def extent(self) -> Size:
        return self.window or self.size

    def windows(self, sizes: Array) -> Array:
        ops = numpy_for(sizes)
        if self.anchor == "whole":
            return ops.concatenate([0 * sizes, sizes], axis=1)
        slack = (sizes - self.extent) * int(self.anchor == "centre")
        corners = ops.sign(slack) * (abs(slack) // 2)
        return ops.concatenate([corners, 0 * sizes + self.extent], axis=1)

    def view(self, sizes: Array, windows: Array = None) -> View:
        chosen = self.windows(sizes) if windows is None else windows
        return View(sizes, chosen, self.size, self.method)


def padded_view(sizes: np.ndarray) -> View:
    height, width = sizes.max(axis=0).tolist()
    return Frame(size=(height, width), anchor="top_left").view(sizes)._replace(is_padding=True)
