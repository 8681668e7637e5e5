"""Affine maps, one [2, 3] matrix an example, in pixels from the image's top-left corner."""

import math
from typing import TypeAlias

import tensorflow as tf

from pipelines.core.fields import Kind
from pipelines.core.schema import Batch, Schema, Size

Entry: TypeAlias = tf.Tensor | float


def matrices(
    like: tf.Tensor,
    *,
    xx: Entry = 1.0,
    xy: Entry = 0.0,
    x: Entry = 0.0,
    yx: Entry = 0.0,
    yy: Entry = 1.0,
    y: Entry = 0.0,
) -> tf.Tensor:
    """The identity for each row of `like`, but for the entries given."""
    zero = tf.zeros_like(like, tf.float32)
    entries = [zero + entry for entry in (xx, xy, x, yx, yy, y)]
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


def at_scale(maps: tf.Tensor, scale: int) -> tf.Tensor:
    """The same maps, for an image that is so many times the frame's size."""
    return maps if scale == 1 else maps * [1.0, 1.0, float(scale)]


def moved_points(batch: Batch, maps: tf.Tensor, schema: Schema) -> Batch:
    extent = tf.constant(schema.fixed_size[::-1], tf.float32)

    def moved(points: tf.Tensor) -> tf.Tensor:
        x, y = tf.split(points * extent, 2, axis=-1)
        return (maps[:, None, :, 0] * x + maps[:, None, :, 1] * y + maps[:, None, :, 2]) / extent

    return {name: moved(batch[name]) for name in schema.named(Kind.POINTS)}
