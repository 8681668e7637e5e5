"""A custom field: one circle, as x, y and radius in normalized coordinates."""

import numpy as np
import tensorflow as tf

from pipelines.core.fields import Field
from pipelines.core.fields.points import transform_points


class Circle(Field):
    def collate(self, values, view):
        circles = super().collate(values, view)
        centres = transform_points(circles[:, None, :2], view.matrix)[:, 0]
        return np.float32(np.hstack([centres, circles[:, 2:] * view.matrix.scale[:, 1:]]))

    def flip(self, values, is_flipped, widths):
        return tf.where(is_flipped[:, None], values * [-1.0, 1.0, 1.0] + [1.0, 0.0, 0.0], values)
