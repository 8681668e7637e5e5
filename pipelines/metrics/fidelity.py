"""PSNR and SSIM. Images are [batch, height, width, channels], with values from 0 to 255."""

import tensorflow as tf

MAX_PSNR = 100.0
SSIM_WINDOW = 11
SSIM_WINDOW_STD = 1.5
SSIM_C1 = (0.01 * 255) ** 2
SSIM_C2 = (0.03 * 255) ** 2
MID_GREY = 128


def compute_psnr(output: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Return each image's PSNR, capped at 100 dB so that a perfect image leaves the mean finite."""
    return tf.minimum(tf.image.psnr(output, target, 255.0), MAX_PSNR)


def compute_ssim(output: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Return each image's SSIM (Wang et al., 2004).

    The Gaussian window shrinks to fit a tiny image, whose size need not be static.
    """
    window_size = tf.minimum(tf.reduce_min(tf.shape(target)[1:3]), SSIM_WINDOW)
    offsets = tf.cast(2 * tf.range(window_size) + 1 - window_size, tf.float32) / 2
    window = tf.nn.softmax(-tf.square(offsets / SSIM_WINDOW_STD) / 2)

    def blur(images: tf.Tensor) -> tf.Tensor:
        """Return the mean under the window at each position, by one pass along each axis."""
        for shape in ([-1, 1, 1, 1], [1, -1, 1, 1]):
            kernel = tf.tile(tf.reshape(window, shape), [1, 1, target.shape[-1], 1])
            images = tf.nn.depthwise_conv2d(images, kernel, [1, 1, 1, 1], "VALID")
        return images

    # The values are centred on mid-grey, so that the variances keep their precision.
    x = output - MID_GREY
    y = target - MID_GREY
    mean_x = blur(x)
    mean_y = blur(y)
    variance_sum = blur(x * x + y * y) - mean_x**2 - mean_y**2
    covariance = blur(x * y) - mean_x * mean_y

    mean_x = mean_x + MID_GREY
    mean_y = mean_y + MID_GREY
    luminance = (2 * mean_x * mean_y + SSIM_C1) / (mean_x**2 + mean_y**2 + SSIM_C1)
    similarity = luminance * (2 * covariance + SSIM_C2) / (variance_sum + SSIM_C2)
    return tf.reduce_mean(similarity, [1, 2, 3])


def to_luma(images: tf.Tensor) -> tf.Tensor:
    """Return the BT.601 luma (Y) channel, from 16 to 235, which super-resolution papers score."""
    weights = [65.481, 128.553, 24.966] if images.shape[-1] == 3 else [219.0]
    return 16 + tf.reduce_sum(images * weights, axis=-1, keepdims=True) / 255
