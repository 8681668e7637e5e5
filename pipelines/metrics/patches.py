"""A Laplacian pyramid, and the patches from it that the sliced Wasserstein distance compares."""

import numpy as np
import tensorflow as tf

PATCH_SIZE = 7
MIN_LEVEL_SIZE = 16


def build_laplacian_pyramid(images: tf.Tensor) -> list[tf.Tensor]:
    """Return the Laplacian pyramid of [batch, height, width, channels] images, finest level first.

    The last level is what remains of the images after all the halvings.
    """
    levels = []
    while min(images.shape[1:3]) >= 2 * MIN_LEVEL_SIZE:
        halved = _blur(images)[:, ::2, ::2]
        levels.append(images - tf.image.resize(halved, images.shape[1:3]))
        images = halved
    return [*levels, images]


def extract_patches(images: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    """Cut square patches from the images, and return them as [batch, patches, pixels, channels].

    `positions` is [batch, patches, 2]. It places each patch by y and x, from 0 to 1.
    """
    _, height, width, channels = images.shape
    size = min(PATCH_SIZE, height, width)
    corners = tf.cast(positions * [height - size + 1, width - size + 1], tf.int32)
    tops = corners[..., :1]
    lefts = corners[..., 1:]

    offsets_in_patch = (np.arange(size)[:, None] * width + np.arange(size)).ravel()
    pixel_indices = tops * width + lefts + offsets_in_patch
    flat_images = tf.reshape(images, [-1, height * width, channels])
    return tf.gather(flat_images, pixel_indices, batch_dims=1)


def _blur(images: tf.Tensor) -> tf.Tensor:
    """Blur the images with a 5x5 binomial kernel, and keep their size."""
    weights = np.array([1, 4, 6, 4, 1], np.float32) / 16
    kernel = np.tile(np.outer(weights, weights)[:, :, None, None], (1, 1, images.shape[-1], 1))
    padded = tf.pad(images, [[0, 0], [2, 2], [2, 2], [0, 0]], "REFLECT")
    return tf.nn.depthwise_conv2d(padded, kernel, [1, 1, 1, 1], "VALID")
