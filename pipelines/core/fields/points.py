"""The fields for key points.

An example's points are [count, 2], as x y in normalized coordinates. A missing point is NaN.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import PIL.Image
import PIL.ImageDraw

from pipelines.core.arrays import Array
from pipelines.core.fields.base import Field, Resampler
from pipelines.core.geometry import Matrix, Size, View

GROUND_TRUTH_COLOUR = "#00ff66"
PREDICTION_COLOUR = "#ff3355"
DOT_RADIUS = 1.2  # in pixels
FRAME_EXTENT = "frame_extent"  # the name of the `FrameExtentField` in a batch


@dataclass(frozen=True)
class PointsField(Field):
    """Key points, which move with their image and may leave the frame."""

    # For each point, the index of the point that it swaps with in a flip, such as the other eye.
    mirror_map: tuple[int, ...] | None = None

    @property
    def can_flip(self) -> bool:
        """Whether it is known which points swap places in a horizontal flip."""
        return self.mirror_map is not None

    def collate(self, values: Sequence[np.ndarray], view: View) -> np.ndarray:
        """Stack the examples' points, and map them into the frame."""
        points = super().collate(values, view)
        if view.is_padding:
            return points
        return transform_points(points, view.matrix).astype(np.float32)

    def warp(self, values: Array, matrices: Array, size: Size, resample: Resampler) -> Array:
        """Move normalized [batch, count, 2] points as the affine matrices move their image."""
        frame_xy = np.array(size[::-1], np.float32)
        point_matrices = matrices[:, None]
        pixel_points = values * frame_xy

        x, y = pixel_points[..., :1], pixel_points[..., 1:]
        new_points = (
            point_matrices[..., 0] * x + point_matrices[..., 1] * y + point_matrices[..., 2]
        )
        return new_points / frame_xy

    def flip(self, values: Array, is_flipped: Array, widths: Array | None) -> Array:
        """Flip the chosen examples' points horizontally, and swap the left and right points."""
        import tensorflow as tf

        swapped = tf.gather(values, self.mirror_map, axis=1)
        return tf.where(is_flipped[:, None, None], swapped * [-1.0, 1.0] + [1.0, 0.0], values)

    def draw_on(self, picture: PIL.Image.Image, value: np.ndarray, colour: str = "") -> None:
        """Draw a dot on the picture for each point that is not missing."""
        draw = PIL.ImageDraw.Draw(picture)
        is_missing = np.isnan(value).any(axis=1)
        for x, y in value[~is_missing].clip(-1, 2) * picture.size:
            draw.circle((x, y), DOT_RADIUS, colour or GROUND_TRUTH_COLOUR)


class FrameExtentField(Field):
    """The frame's height and width, in pixels of the original image.

    Distances between points are measured in those pixels, which no resize has distorted.
    """

    def collate(self, values: Sequence[np.ndarray], view: View) -> np.ndarray:
        """Return the size of each example's frame, in pixels of its original image."""
        original_sizes = super().collate(values, view)
        if view.is_padding:
            return original_sizes
        return (original_sizes / view.matrix.scale).astype(np.float32)


def transform_points(points: Array, matrix: Matrix) -> Array:
    """Apply each example's matrix to its points, which are [batch, count, 2], as x y."""
    # A `Matrix` has y first, and points have x first.
    xy_matrix = Matrix(matrix.scale[:, ::-1], matrix.shift[:, ::-1])
    return xy_matrix(points)
