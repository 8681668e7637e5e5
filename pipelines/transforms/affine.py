"""Affine maps, one [2, 3] matrix an example, in pixels from the image's top-left corner."""

import math
from typing import TypeAlias

import tensorflow as tf

from pipelines.core import Size

Entry: TypeAlias = tf.Tensor | float
IDENTITY = {"xx": 1.0, "xy": 0.0, "x": 0.0, "yx": 0.0, "yy": 1.0, "y": 0.0}


def matrices(like: tf.Tensor, **given: Entry) -> tf.Tensor:
    """The identity for each row of `like`, but for the entries given."""
    entries = [tf.zeros_like(like, tf.float32) + each for each in (IDENTITY | given).values()]
    return tf.reshape(tf.stack(entries, axis=1), [-1, 2, 3])


def similarity(
    size: Size, degrees: tf.Tensor, scale: Entry = 1.0, x: Entry = 0.0, y: Entry = 0.0
) -> tf.Tensor:
    """Turn anticlockwise and scale about the centre, then shift."""
    radians = degrees * (math.pi / 180)
    cos, sin = scale * tf.cos(radians), scale * tf.sin(radians)
    centre_y, centre_x = size[0] / 2, size[1] / 2
    x += centre_x - cos * centre_x - sin * centre_y
    y += centre_y + sin * centre_x - cos * centre_y
    return matrices(degrees, xx=cos, xy=sin, x=x, yx=-sin, yy=cos, y=y)
