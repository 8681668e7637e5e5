"""The mean and variance of each channel of each image."""

from typing import NamedTuple

import tensorflow as tf

from pipelines.transforms.pixels import along_row, as_rows, channel_means, like

BANDS = 16


class Moments(NamedTuple):
    """Float64 [count, channels]."""

    mean: tf.Tensor
    variance: tf.Tensor
    values: int  # in one image, over all its channels

    def after(self, gain: tf.Tensor, offset: tf.Tensor) -> "Moments":
        return Moments(self.mean * gain + offset, self.variance * tf.square(gain), self.values)


def measure(images: tf.Tensor) -> Moments:
    _, height, width, channels = images.shape
    if images.dtype == tf.uint8:
        mean, square = (total / (height * width) for total in _exact_sums(images))
        variance = square - tf.square(mean)
    else:
        mean = channel_means(images)
        variance = channel_means(like(tf.square(as_rows(images) - along_row(mean, images)), images))
    return Moments(
        tf.cast(mean, tf.float64), tf.cast(variance, tf.float64), height * width * channels
    )


def _exact_sums(images: tf.Tensor) -> list[tf.Tensor]:
    """Of the values and of their squares. XLA adds bands of rows far faster than it reduces."""
    _, height, width, channels = images.shape
    rows = tf.pad(as_rows(images), [[0, 0], [0, -height % BANDS], [0, 0]])
    bands = [tf.cast(band, tf.int32) for band in tf.split(rows, BANDS, axis=1)]

    def total(parts: list[tf.Tensor]) -> tf.Tensor:
        columns = tf.reduce_sum(tf.cast(tf.add_n(parts), tf.float64), axis=1)
        return tf.reduce_sum(tf.reshape(columns, [-1, width, channels]), axis=1)

    return [total(bands), total([band * band for band in bands])]
