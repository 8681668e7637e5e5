"""Boxes: [count, 4] as x0 y0 x1 y1, where 0 and 1 are the edges. One that is gone is all zeros."""

from collections.abc import Sequence

import numpy as np

from pipelines.core.arrays import Array, numpy_for
from pipelines.core.fields.base import Field, Resample
from pipelines.core.fields.points import mapped
from pipelines.core.geometry import Size, View

NO_BOX = -1  # as a label
SLIVER = 0.25  # of a box's area; of the frame's, for a box that is larger


class Boxes(Field):
    @property
    def row_padding(self) -> float:
        return 0

    def checked(self, value: Array) -> Array:
        return super().checked(value).clip(0, 1)

    def batched(self, values: Sequence[np.ndarray], view: View) -> np.ndarray:
        boxes = super().batched(values, view)
        moved = mapped(boxes.reshape(len(boxes), -1, 2), view.matrix)
        return cut_to_frame(moved.reshape(boxes.shape).astype(np.float32))

    def warped(self, values: Array, matrices: Array, size: Size, resample: Resample) -> Array:
        """The ellipse within the box is turned: its corners would leave it far too loose."""
        import tensorflow as tf

        extent, maps = np.array(size[::-1], np.float32), matrices[:, None]
        low, high = values[..., None, :2] * extent, values[..., None, 2:] * extent
        centre = tf.reduce_sum(maps[..., :2] * (low + high) / 2, -1) + maps[..., 2]
        half = tf.norm(maps[..., :2] * (high - low) / 2, axis=-1)
        return cut_to_frame(tf.concat([(centre - half) / extent, (centre + half) / extent], -1))

    def mirrored(self, values: Array, flipped: Array, widths: Array | None) -> Array:
        import tensorflow as tf

        x0, y0, x1, y1 = tf.unstack(values, axis=-1)
        is_due = flipped[:, None] & (x1 > x0)
        return tf.where(is_due[..., None], tf.stack([1 - x1, y0, 1 - x0, y1], -1), values)


class BoxLabels(Field):
    @property
    def row_padding(self) -> float:
        return NO_BOX

    @property
    def stored_type(self) -> type:
        return np.int32


def area(boxes: Array) -> Array:
    sides = numpy_for(boxes).maximum(boxes[..., 2:4] - boxes[..., :2], np.float32(0))
    return sides[..., 0] * sides[..., 1]


def shared_area(one: Array, other: Array) -> Array:
    """The two broadcast, as in the next."""
    ops = numpy_for(one)
    low, high = (
        ops.maximum(one[..., :2], other[..., :2]),
        ops.minimum(one[..., 2:4], other[..., 2:4]),
    )
    sides = ops.maximum(high - low, np.float32(0))
    return sides[..., 0] * sides[..., 1]


def iou(one: Array, other: Array) -> Array:
    shared = shared_area(one, other)
    return shared / numpy_for(one).maximum(area(one) + area(other) - shared, np.float32(1e-12))


def cut_to_frame(boxes: Array) -> Array:
    """What lies within the frame. A sliver shows no object, and is gone."""
    ops = numpy_for(boxes)
    cut = ops.minimum(ops.maximum(boxes, np.float32(0)), np.float32(1))
    is_kept = area(cut) > SLIVER * ops.minimum(area(boxes), np.float32(1))
    return ops.where(is_kept[..., None], cut, np.float32(0))
