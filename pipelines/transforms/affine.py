"""Builds affine matrices: a [2, 3] matrix for each example, in pixels from the top-left corner."""

import math
from typing import TypeAlias

import tensorflow as tf

from pipelines.core import Size

MatrixEntry: TypeAlias = tf.Tensor | float  # one value for each example, or one for all
IDENTITY = {"xx": 1.0, "xy": 0.0, "x": 0.0, "yx": 0.0, "yy": 1.0, "y": 0.0}


def make_matrices(like: tf.Tensor, **entries: MatrixEntry) -> tf.Tensor:
    """Return [batch, 2, 3] matrices that equal the identity, except for the named entries.

    The entries are [[xx, xy, x], [yx, yy, y]]. `like` is any [batch] tensor, and gives the count.
    """
    columns = [tf.zeros_like(like, tf.float32) + entry for entry in (IDENTITY | entries).values()]
    return tf.reshape(tf.stack(columns, axis=1), [-1, 2, 3])


def make_similarity_matrices(
    size: Size,
    degrees: tf.Tensor,
    scale: MatrixEntry = 1.0,
    x: MatrixEntry = 0.0,
    y: MatrixEntry = 0.0,
) -> tf.Tensor:
    """Return [batch, 2, 3] matrices that rotate and scale about the image's centre, then shift.

    `degrees` is [batch], and is anticlockwise. The shifts `x` and `y` are in pixels.
    """
    radians = degrees * (math.pi / 180)
    cos, sin = scale * tf.cos(radians), scale * tf.sin(radians)

    centre_y, centre_x = size[0] / 2, size[1] / 2
    x += centre_x - cos * centre_x - sin * centre_y
    y += centre_y + sin * centre_x - cos * centre_y
    return make_matrices(degrees, xx=cos, xy=sin, x=x, yx=-sin, yy=cos, y=y)
