"""How close images are to their targets, on the 0-255 scale."""

import tensorflow as tf

SSIM_WINDOW = 11


def psnr(output: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """At most 100 dB, so that one perfect image leaves the mean finite."""
    return tf.minimum(tf.image.psnr(output, target, 255.0), 100.0)


def ssim(output: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Wang et al., 2004. The window shrinks for a tiny image, whose size may not be static."""
    side = tf.minimum(tf.reduce_min(tf.shape(target)[1:3]), SSIM_WINDOW)
    offsets = tf.cast(2 * tf.range(side) + 1 - side, tf.float32) / 2
    taps = tf.nn.softmax(-tf.square(offsets / 1.5) / 2)

    def mean(images: tf.Tensor) -> tf.Tensor:
        for shape in ([-1, 1, 1, 1], [1, -1, 1, 1]):
            kernel = tf.tile(tf.reshape(taps, shape), [1, 1, target.shape[-1], 1])
            images = tf.nn.depthwise_conv2d(images, kernel, [1, 1, 1, 1], "VALID")
        return images

    # About mid-grey, so that the variances keep their digits.
    x, y = output - 128, target - 128
    mean_x, mean_y = mean(x), mean(y)
    variances = mean(x * x + y * y) - mean_x**2 - mean_y**2
    covariance = mean(x * y) - mean_x * mean_y
    mean_x, mean_y, c1, c2 = mean_x + 128, mean_y + 128, (0.01 * 255) ** 2, (0.03 * 255) ** 2
    brightness = (2 * mean_x * mean_y + c1) / (mean_x**2 + mean_y**2 + c1)
    return tf.reduce_mean(brightness * (2 * covariance + c2) / (variances + c2), [1, 2, 3])


def luma(images: tf.Tensor) -> tf.Tensor:
    """BT.601, from 16 to 235, as super-resolution papers score it."""
    weights = [65.481, 128.553, 24.966] if images.shape[-1] == 3 else [219.0]
    return 16 + tf.reduce_sum(images * weights, axis=-1, keepdims=True) / 255
