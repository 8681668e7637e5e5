"""How a source image is fitted into the frame (the model's input size).

Each example has one invertible matrix. Training, validation, `predict` and exports all get it from
`Frame.make_view`, so pixels, points, padding and the mapping back to the original cannot disagree.
Pairs of numbers in this module are y, then x.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from pipelines.core.arrays import Array, get_array_module

Size = tuple[int, int]  # height, width
Method = Literal["antialias", "bicubic", "area", "nearest", "bilinear_tf1"]  # for resizing

# The columns of an array of windows.
CORNER = slice(0, 2)  # top, left
WINDOW_SIZE = slice(2, 4)  # height, width


def scale_size(size: Size, scale: int) -> Size:
    """Multiply a height and a width by a whole number."""
    return size[0] * scale, size[1] * scale


class Matrix(NamedTuple):
    """A scale and a shift for each example: an affine matrix with no rotation and no shear."""

    scale: Array  # [batch, 2], the diagonal
    shift: Array  # [batch, 2], the last column

    def __call__(self, points: Array) -> Array:
        """Apply each example's matrix to its points, which are [batch, count, 2]."""
        return points * self.scale[:, None] + self.shift[:, None]

    def invert(self) -> "Matrix":
        """Return the matrix that undoes this one."""
        return Matrix(1 / self.scale, -self.shift / self.scale)

    def scale_output(self, factor: Array) -> "Matrix":
        """Return the matrix that applies this one and then multiplies by `factor`."""
        return Matrix(self.scale * factor, self.shift * factor)


class View(NamedTuple):
    """For each example of a batch, the window of its image that is resized to fill the frame.

    Where a window reaches past the image's edge, each field is padded with its own fill value.
    """

    sizes: Array  # [batch, 2]: each image's height and width after the load steps
    windows: Array  # [batch, 4]: top, left, height and width, in the pixels of `sizes`
    size: Size  # the frame's size
    method: Method
    is_padding: bool = False  # True if there is no frame, and images are padded to the largest one
    # Set when this view also does the load steps' resize. Each row is a decoded image's original
    # height and width, the factor by which decoding reduced it, and its y and x offset.
    originals: np.ndarray | None = None

    @property
    def matrix(self) -> Matrix:
        """The matrix from normalized source coordinates to normalized frame coordinates."""
        sizes = get_array_module(self.sizes).asarray(self.sizes, np.float64)
        windows = get_array_module(self.windows).asarray(self.windows, np.float64)
        window_sizes = windows[:, WINDOW_SIZE]
        return Matrix(sizes / window_sizes, -windows[:, CORNER] / window_sizes)

    def compute_content_boxes(self) -> np.ndarray:
        """Return the part of the frame that each image covers, which is all but the padding.

        The result is [batch, 4]: top, left, bottom and right, in the frame's pixels.
        """
        image_corners = np.array([[[0], [1]]])
        corners = self.matrix(image_corners).clip(0, 1) * self.size
        return (corners + 1e-6).astype(int).reshape(-1, 4)


@dataclass(frozen=True, kw_only=True)
class Frame:
    """The model's input size, and how an image is cropped, padded or resized to that size.

    The anchor positions the crop, and "whole" resizes the whole image instead. In training, a
    random crop may choose the window.
    """

    size: Size
    window: Size | None = None  # crop to this size first, and then resize to `size`
    anchor: Literal["centre", "top_left", "whole"] = "centre"
    method: Method = "antialias"

    @property
    def window_size(self) -> Size:
        """The height and width of the crop, before it is resized to `size`."""
        return self.window or self.size

    def compute_windows(self, sizes: Array) -> Array:
        """Return the window at the anchor for each image, as [batch, 4]: top, left, height, width.

        `sizes` is [batch, 2], each image's height and width.
        """
        ops = get_array_module(sizes)
        zeros = 0 * sizes
        if self.anchor == "whole":
            return ops.concatenate([zeros, sizes], axis=1)

        if self.anchor == "centre":
            slack = sizes - self.window_size
            corners = ops.sign(slack) * (abs(slack) // 2)
        else:
            corners = zeros
        return ops.concatenate([corners, zeros + self.window_size], axis=1)

    def make_view(self, sizes: Array, windows: Array = None) -> View:
        """Return the view that fits images of these sizes into the frame.

        Without `windows`, each image gets the window at the frame's anchor.
        """
        if windows is None:
            windows = self.compute_windows(sizes)
        return View(sizes, windows, self.size, self.method)


def make_padded_view(sizes: np.ndarray) -> View:
    """Return the view that pads images at the bottom and right, to the largest height and width."""
    height, width = sizes.max(axis=0).tolist()
    frame = Frame(size=(height, width), anchor="top_left")
    return frame.make_view(sizes)._replace(is_padding=True)
