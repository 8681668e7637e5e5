"""Layouts of a batch of images that vectorize well. A trailing axis of 3 does not."""

import math

import numpy as np
import tensorflow as tf

CACHE_LINE = 64


def per_image(values: tf.Tensor) -> tf.Tensor:
    return values[:, None, None, None]


def as_rows(images: tf.Tensor) -> tf.Tensor:
    """[count, height, width * channels]"""
    _, height, width, channels = images.shape
    return tf.reshape(images, [-1, height, width * channels])


def along_row(per_channel: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
    """[count, channels], repeated to broadcast against as_rows(images)."""
    return tf.tile(per_channel, [1, images.shape[2]])[:, None]


def like(rows: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
    return tf.reshape(rows, [-1, *images.shape[1:]])


def channel_means(images: tf.Tensor) -> tf.Tensor:
    """Down the columns first: XLA vectorizes that, and short sums keep their digits."""
    columns = tf.reduce_mean(as_rows(images), axis=1)
    return tf.reduce_mean(tf.reshape(columns, [-1, *images.shape[2:]]), axis=1)


def rounded(images: tf.Tensor) -> tf.Tensor:
    """Floats that are already within 0-255, to uint8."""
    return tf.cast(images + 0.5, tf.uint8)


def inside(corners: tf.Tensor, extents: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
    """A mask of one box an image. Corners and extents are [count, 2], y then x."""

    def span(axis: int) -> tf.Tensor:
        offsets = tf.range(tf.shape(images)[axis + 1]) - corners[:, axis, None]
        return (offsets >= 0) & (offsets < extents[:, axis, None])

    return span(0)[:, :, None, None] & span(1)[:, None, :, None]


def aligned_array(shape: tuple[int, ...], dtype: type | np.dtype) -> np.ndarray:
    """TensorFlow takes over an array that starts on a cache line, and copies any other."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + CACHE_LINE, np.uint8)
    start = -room.ctypes.data % CACHE_LINE
    return room[start : start + size].view(dtype).reshape(shape)
