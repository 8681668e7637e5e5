"""Patches from the levels of a Laplacian pyramid."""

import numpy as np
import tensorflow as tf

PATCH = 7
SMALLEST_LEVEL = 16


def laplacian_pyramid(images: tf.Tensor) -> list[tf.Tensor]:
    levels = []
    while min(images.shape[1:3]) >= 2 * SMALLEST_LEVEL:
        smaller = _blurred(images)[:, ::2, ::2]
        levels.append(images - tf.image.resize(smaller, images.shape[1:3]))
        images = smaller
    return [*levels, images]


def patches(images: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """[count, patches, pixels, channels], at places [count, patches, 2] given from 0 to 1."""
    _, height, width, channels = images.shape
    side = min(PATCH, height, width)
    corners = tf.cast(places * [height - side + 1, width - side + 1], tf.int32)
    within = (np.arange(side)[:, None] * width + np.arange(side)).ravel()
    pixels = corners[..., :1] * width + corners[..., 1:] + within
    return tf.gather(tf.reshape(images, [-1, height * width, channels]), pixels, batch_dims=1)


def _blurred(images: tf.Tensor) -> tf.Tensor:
    taps = np.array([1, 4, 6, 4, 1], np.float32) / 16
    kernel = np.tile(np.outer(taps, taps)[:, :, None, None], (1, 1, images.shape[-1], 1))
    padded = tf.pad(images, [[0, 0], [2, 2], [2, 2], [0, 0]], "REFLECT")
    return tf.nn.depthwise_conv2d(padded, kernel, [1, 1, 1, 1], "VALID")
