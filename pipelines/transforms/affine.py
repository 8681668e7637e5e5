"""Affine maps, one [2, 3] matrix an example, in pixels from the image's top-left corner."""

import math
from typing import TypeAlias

import tensorflow as tf

from pipelines.schema import Batch, Kind, Schema, Size
from pipelines.transforms.pixels import rounded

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


def moved_points(batch: Batch, maps: tf.Tensor, schema: Schema) -> Batch:
    extent = tf.constant(schema.fixed_size[::-1], tf.float32)

    def moved(points: tf.Tensor) -> tf.Tensor:
        x, y = tf.split(points * extent, 2, axis=-1)
        return (maps[:, None, :, 0] * x + maps[:, None, :, 1] * y + maps[:, None, :, 2]) / extent

    return {name: moved(batch[name]) for name in schema.named(Kind.POINTS)}


def nearest(images: tf.Tensor, maps: tf.Tensor) -> tf.Tensor:
    x, y = _origins(images, maps)
    return _pixels_at(images, tf.floor(x), tf.floor(y))


def bilinear(images: tf.Tensor, maps: tf.Tensor) -> tf.Tensor:
    x, y = (origin - 0.5 for origin in _origins(images, maps))
    left, top = tf.floor(x), tf.floor(y)
    across, down = (x - left)[..., None], (y - top)[..., None]

    def row(at: tf.Tensor) -> tf.Tensor:
        one, two = (tf.cast(_pixels_at(images, left + i, at), tf.float32) for i in (0, 1))
        return one + across * (two - one)

    upper, lower = row(top), row(top + 1)
    return rounded(upper + down * (lower - upper))


compiled_nearest = tf.function(nearest, jit_compile=True, autograph=False)
compiled_bilinear = tf.function(bilinear, jit_compile=True, autograph=False)


def _origins(images: tf.Tensor, maps: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Where each output pixel's centre comes from."""
    xx, xy, dx, yx, yy, dy = tf.unstack(tf.reshape(maps, [-1, 6, 1, 1]), axis=1)
    x = tf.range(images.shape[2], dtype=tf.float32)[None, None, :] + 0.5 - dx
    y = tf.range(images.shape[1], dtype=tf.float32)[None, :, None] + 0.5 - dy
    scale = 1 / (xx * yy - xy * yx)
    return (yy * scale) * x - (xy * scale) * y, (xx * scale) * y - (yx * scale) * x


def _pixels_at(images: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """Everything outside is read from a black border."""
    _, height, width, channels = images.shape
    bordered = tf.pad(images, [[0, 0], [1, 1], [1, 1], [0, 0]])
    column = tf.cast(tf.clip_by_value(x, -1.0, float(width)), tf.int32) + 1
    row = tf.cast(tf.clip_by_value(y, -1.0, float(height)), tf.int32) + 1
    image = tf.range(tf.shape(images)[0])[:, None, None]
    flat = (image * (height + 2) + row) * (width + 2) + column
    return tf.gather(tf.reshape(bordered, [-1, channels]), flat)
