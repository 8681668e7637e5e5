"""How close images are to their targets, on the 0-255 scale."""

import tensorflow as tf

SSIM_WINDOW = 11


def psnr(output: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """At most 100 dB, so that one perfect image leaves the mean finite."""
    return tf.minimum(tf.image.psnr(output, target, 255.0), 100.0)


def ssim(output: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    window = min(side or SSIM_WINDOW for side in (SSIM_WINDOW, *target.shape[1:3]))
    return tf.image.ssim(output, target, 255.0, filter_size=window)
