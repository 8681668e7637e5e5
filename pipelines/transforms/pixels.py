"""Tensor helpers for batches of images, which are [batch, height, width, channels].

Several of them merge the width and channel axes into rows, because a last axis of 3 does not
vectorize well.
"""

from functools import partial

import numpy as np
import tensorflow as tf

from pipelines.core import FieldSpec

# A decorator that compiles a function with XLA.
xla_compile = partial(tf.function, jit_compile=True, autograph=False)


def expand_to_images(values: tf.Tensor) -> tf.Tensor:
    """Reshape [batch] values to [batch, 1, 1, 1], so that they broadcast against images."""
    return values[:, None, None, None]


def to_rows(images: tf.Tensor) -> tf.Tensor:
    """Reshape images to [batch, height, width * channels]."""
    _, height, width, channels = images.shape
    return tf.reshape(images, [-1, height, width * channels])


def tile_along_row(per_channel: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
    """Repeat [batch, channels] values so that they broadcast against `to_rows(images)`."""
    _, _, width, channels = images.shape
    # This is a matrix product because XLA would fuse `tf.tile` into the next op, and compute a
    # remainder for every value there. It is float64 because a GPU rounds the inputs of a float32
    # product to 10 bits.
    repeated = tf.matmul(tf.cast(per_channel, tf.float64), np.tile(np.eye(channels), width))
    return tf.cast(repeated, tf.float32)[:, None]


def reshape_like(rows: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
    """Reshape rows back to the height, width and channels of `images`."""
    return tf.reshape(rows, [-1, *images.shape[1:]])


def compute_channel_means(images: tf.Tensor) -> tf.Tensor:
    """Return the mean of each channel of each float image, as [batch, channels]."""
    # Columns are averaged first, because XLA vectorizes that and short sums lose less precision.
    column_means = tf.reduce_mean(to_rows(images), axis=1)
    return tf.reduce_mean(tf.reshape(column_means, [-1, *images.shape[2:]]), axis=1)


def round_to_uint8(images: tf.Tensor) -> tf.Tensor:
    """Round floats to uint8. They must already be between 0 and 255."""
    return tf.cast(images + 0.5, tf.uint8)


def get_value_span(spec: FieldSpec) -> np.ndarray | float:
    """Return the distance from black to white in a field's values: 255, or 4 std of each band.

    A raster gets 4 standard deviations because a photograph's 255 levels are about that many.
    """
    if spec.raster:
        return 4 * np.array(spec.raster.deviation, np.float32)
    return 255


def make_box_mask(
    corners: tf.Tensor, box_sizes: tf.Tensor, images: tf.Tensor, scale: int
) -> tf.Tensor:
    """Return a [batch, height, width, 1] mask that is true inside one box of each image.

    `corners` and `box_sizes` are [batch, 2], as y x in the frame's pixels. The images are `scale`
    times as large as the frame.
    """

    def make_axis_mask(axis: int) -> tf.Tensor:
        """Return which rows or columns of each image are inside its box."""
        offsets = tf.range(tf.shape(images)[axis + 1]) // scale - corners[:, axis, None]
        return (offsets >= 0) & (offsets < box_sizes[:, axis, None])

    return make_axis_mask(0)[:, :, None, None] & make_axis_mask(1)[:, None, :, None]
