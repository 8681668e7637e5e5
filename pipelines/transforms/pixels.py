"""Layouts of a batch of images that vectorize well. A trailing axis of 3 does not."""

from functools import partial

import numpy as np
import tensorflow as tf

from pipelines.core import FieldSpec

compiled = partial(tf.function, jit_compile=True, autograph=False)


def per_image(values: tf.Tensor) -> tf.Tensor:
    return values[:, None, None, None]


def as_rows(images: tf.Tensor) -> tf.Tensor:
    """[count, height, width * channels]"""
    _, height, width, channels = images.shape
    return tf.reshape(images, [-1, height, width * channels])


def along_row(per_channel: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
    """[count, channels], repeated to broadcast against as_rows(images)."""
    _, _, width, channels = images.shape
    # XLA would fuse a tile into its user, and work out a remainder for every value there.
    # In float64, as a GPU rounds a float32 product's inputs to 10 bits.
    repeated = tf.matmul(tf.cast(per_channel, tf.float64), np.tile(np.eye(channels), width))
    return tf.cast(repeated, tf.float32)[:, None]


def like(rows: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
    return tf.reshape(rows, [-1, *images.shape[1:]])


def channel_means(images: tf.Tensor) -> tf.Tensor:
    """Down the columns first: XLA vectorizes that, and short sums keep their digits."""
    columns = tf.reduce_mean(as_rows(images), axis=1)
    return tf.reduce_mean(tf.reshape(columns, [-1, *images.shape[2:]]), axis=1)


def rounded(images: tf.Tensor) -> tf.Tensor:
    """Floats that are already within 0-255, to uint8."""
    return tf.cast(images + 0.5, tf.uint8)


def span_of(spec: FieldSpec) -> np.ndarray | float:
    """From black to white. A photograph's 255 levels are about four of its deviations."""
    return 4 * np.array(spec.raster.deviation, np.float32) if spec.raster else 255


def inside(corners: tf.Tensor, extents: tf.Tensor, images: tf.Tensor, scale: int) -> tf.Tensor:
    """A mask of one box an image. Corners and extents are [count, 2], y then x, in the frame."""

    def span(axis: int) -> tf.Tensor:
        offsets = tf.range(tf.shape(images)[axis + 1]) // scale - corners[:, axis, None]
        return (offsets >= 0) & (offsets < extents[:, axis, None])

    return span(0)[:, :, None, None] & span(1)[:, None, :, None]
