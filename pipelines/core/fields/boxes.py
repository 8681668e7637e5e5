"""The fields for bounding boxes and their labels, and functions for areas and IoU.

An example's boxes are [count, 4], as x0 y0 x1 y1 in normalized coordinates. A row that is unused,
or whose box has been removed, is all zeros.
"""

from collections.abc import Sequence

import numpy as np

from pipelines.core.arrays import Array, get_array_module
from pipelines.core.fields.base import Field, Resampler
from pipelines.core.fields.points import transform_points
from pipelines.core.geometry import Size, View

NO_BOX = -1  # the label of a row that holds no box
# A clipped box must keep more than this fraction of its area, or of the frame's if that is smaller.
MIN_VISIBLE_FRACTION = 0.25

# The columns of an array of boxes. Further columns, such as a score, may follow.
TOP_LEFT = slice(0, 2)
BOTTOM_RIGHT = slice(2, 4)


class BoxesField(Field):
    """Bounding boxes, which move with their image and are clipped to the frame."""

    @property
    def row_padding(self) -> float:
        """The value of the rows that pad an example's boxes to a fixed count."""
        return 0

    def validate(self, value: Array) -> Array:
        """Check the shape of an example's boxes, and return them clipped to the image."""
        return super().validate(value).clip(0, 1)

    def collate(self, values: Sequence[np.ndarray], view: View) -> np.ndarray:
        """Stack the examples' boxes, map them into the frame, and clip them to it."""
        boxes = super().collate(values, view)
        corners = transform_points(boxes.reshape(len(boxes), -1, 2), view.matrix)
        return clip_to_frame(corners.reshape(boxes.shape).astype(np.float32))

    def warp(self, values: Array, matrices: Array, size: Size, resample: Resampler) -> Array:
        """Warp the ellipse inside each box, and return the box around the result.

        A box around the four rotated corners would be far too loose.
        """
        import tensorflow as tf

        frame_xy = np.array(size[::-1], np.float32)
        box_matrices = matrices[:, None]
        top_left = values[..., None, TOP_LEFT] * frame_xy
        bottom_right = values[..., None, BOTTOM_RIGHT] * frame_xy

        linear_part, shift = box_matrices[..., :2], box_matrices[..., 2]
        centre = tf.reduce_sum(linear_part * (top_left + bottom_right) / 2, -1) + shift
        half_size = tf.norm(linear_part * (bottom_right - top_left) / 2, axis=-1)

        corners = [(centre - half_size) / frame_xy, (centre + half_size) / frame_xy]
        return clip_to_frame(tf.concat(corners, -1))

    def flip(self, values: Array, is_flipped: Array, widths: Array | None) -> Array:
        """Flip the boxes of the chosen examples horizontally. Padding rows stay zero."""
        import tensorflow as tf

        x0, y0, x1, y1 = tf.unstack(values, axis=-1)
        should_flip = is_flipped[:, None] & (x1 > x0)  # An unused row must stay all zeros.
        return tf.where(should_flip[..., None], tf.stack([1 - x1, y0, 1 - x0, y1], -1), values)


class BoxLabelsField(Field):
    """The class index of each box, with `NO_BOX` in the unused rows."""

    @property
    def row_padding(self) -> float:
        """The label of the rows that pad an example's boxes to a fixed count."""
        return NO_BOX

    @property
    def stored_type(self) -> type:
        """The dtype of the box labels in a batch."""
        return np.int32


def compute_area(boxes: Array) -> Array:
    """Return the area of each box, or 0 for an inverted one. Boxes are [..., 4], as x0 y0 x1 y1."""
    sizes = get_array_module(boxes).maximum(
        boxes[..., BOTTOM_RIGHT] - boxes[..., TOP_LEFT], np.float32(0)
    )
    return sizes[..., 0] * sizes[..., 1]


def compute_intersection(boxes1: Array, boxes2: Array) -> Array:
    """Return the area of the intersection of each pair of boxes.

    Both arrays are [..., 4], as x0 y0 x1 y1, and are broadcast against each other.
    """
    ops = get_array_module(boxes1)
    top_left = ops.maximum(boxes1[..., TOP_LEFT], boxes2[..., TOP_LEFT])
    bottom_right = ops.minimum(boxes1[..., BOTTOM_RIGHT], boxes2[..., BOTTOM_RIGHT])
    sizes = ops.maximum(bottom_right - top_left, np.float32(0))
    return sizes[..., 0] * sizes[..., 1]


def compute_iou(boxes1: Array, boxes2: Array) -> Array:
    """Return the IoU (intersection over union) of each pair of boxes.

    Both arrays are [..., 4], as x0 y0 x1 y1, and are broadcast against each other.
    """
    intersection = compute_intersection(boxes1, boxes2)
    union = compute_area(boxes1) + compute_area(boxes2) - intersection
    return intersection / get_array_module(boxes1).maximum(union, np.float32(1e-12))


def clip_to_frame(boxes: Array) -> Array:
    """Clip normalized [..., 4] boxes to the frame, and zero those of which too little is left.

    The limit is `MIN_VISIBLE_FRACTION`: a sliver of a box does not show a recognizable object.
    """
    ops = get_array_module(boxes)
    clipped = ops.minimum(ops.maximum(boxes, np.float32(0)), np.float32(1))
    is_visible = compute_area(clipped) > MIN_VISIBLE_FRACTION * ops.minimum(
        compute_area(boxes), np.float32(1)
    )
    return ops.where(is_visible[..., None], clipped, np.float32(0))
