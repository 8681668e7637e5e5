"""The 14 ops of the augmentation policies, which give the same pixel values as Pillow.

Each op takes one amount for each image. Apart from the identity, there are three kinds:

- An affine op returns [batch, 2, 3] matrices.
- A table op returns uint8 lookup tables, [batch, channels or 1, 256], with the new value of each
  level. It takes any statistics from the uint8 `reference` images.
- A filter op takes uint8 images, and returns new ones.
"""

from collections.abc import Callable

import tensorflow as tf

from pipelines.core import Size
from pipelines.transforms import affine
from pipelines.transforms.pixels import expand_to_images, reshape_like, to_rows

NUM_LEVELS = 256


def make_brightness_table(reference: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """Return lookup tables that multiply each level by `factor`."""
    return _blend(0.0, _make_levels(), factor[:, None, None])


def make_contrast_table(reference: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """Return lookup tables that scale each level's distance from the image's mean grey level."""
    total = tf.reduce_sum(tf.cast(_to_grey(reference), tf.int64), axis=[1, 2, 3])
    mean = tf.floor(total / (reference.shape[1] * reference.shape[2]) + 0.5)
    return _blend(tf.cast(mean, tf.float32)[:, None, None], _make_levels(), factor[:, None, None])


def make_posterize_table(reference: tf.Tensor, bits: tf.Tensor) -> tf.Tensor:
    """Return lookup tables that keep only the top `bits` bits of each level."""
    bits_lost = 8 - tf.cast(tf.round(bits), tf.int32)
    step = tf.cast(tf.bitwise.left_shift(1, bits_lost), tf.float32)[:, None, None]
    return tf.cast(tf.floor(_make_levels() / step) * step, tf.uint8)


def make_solarize_table(reference: tf.Tensor, threshold: tf.Tensor) -> tf.Tensor:
    """Return lookup tables that invert the levels at or above `threshold`."""
    levels = _make_levels()
    return tf.cast(tf.where(levels < threshold[:, None, None], levels, 255 - levels), tf.uint8)


def make_autocontrast_table(reference: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
    """Return lookup tables that stretch each channel to the full range, unless it is flat."""

    def reduce_by_channel(reduce: Callable[..., tf.Tensor]) -> tf.Tensor:
        """Return each image's minimum or maximum for each channel."""
        columns = tf.reshape(reduce(to_rows(reference), axis=1), [-1, *reference.shape[2:]])
        return tf.cast(reduce(columns, axis=1), tf.float64)[..., None]

    low, high = reduce_by_channel(tf.reduce_min), reduce_by_channel(tf.reduce_max)
    levels = tf.cast(_make_levels(), tf.float64)
    scale = 255 / tf.maximum(high - low, 1)

    stretched = _multiply_unfused(levels, scale) - _multiply_unfused(low, scale)
    stretched = tf.clip_by_value(stretched, 0, 255)
    return tf.cast(tf.where(high > low, stretched, levels), tf.uint8)


def make_equalize_table(reference: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
    """Return lookup tables that equalize the histogram of each channel."""
    channels = reference.shape[-1]
    num_bins = tf.shape(reference)[0] * channels * NUM_LEVELS
    counts = tf.raw_ops.DenseBincount(
        input=tf.reshape(_compute_table_indices(reference), [-1]),
        size=num_bins,
        weights=tf.zeros([0], tf.int32),
    )
    histograms = tf.reshape(counts, [-1, channels, NUM_LEVELS])

    counts_below = tf.cumsum(histograms, axis=-1, exclusive=True)
    step = tf.reduce_max(tf.where(histograms > 0, counts_below, 0), axis=-1, keepdims=True) // 255
    equalized = tf.minimum((counts_below + step // 2) // tf.maximum(step, 1), 255)
    return tf.cast(tf.where(step > 0, equalized, tf.range(NUM_LEVELS)), tf.uint8)


def adjust_saturation(images: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """Scale each image's distance from its grey version by `factor`. Pillow calls this Color."""
    grey = tf.cast(_to_grey(images), tf.float32)
    return _blend(grey, tf.cast(images, tf.float32), expand_to_images(factor))


def adjust_sharpness(images: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """Scale each image's distance from a smoothed version of itself by `factor`."""
    if min(images.shape[1:3]) < 3:
        return images
    step = images.shape[-1]  # the distance from a pixel to its neighbour in a row
    rows = tf.cast(to_rows(images), tf.float32)

    column_sums = rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]
    box_sums = (
        column_sums[..., : -2 * step] + column_sums[..., step:-step] + column_sums[..., 2 * step :]
    )
    centre = rows[:, 1:-1, step:-step]

    # This is Pillow's 3x3 SMOOTH kernel, which leaves the border unchanged.
    change = tf.floor((box_sums + 4 * centre) / 13 + 0.5) - centre
    smoothed = rows + tf.pad(change, [[0, 0], [1, 1], [step, step]])
    return reshape_like(_blend(smoothed, rows, factor[:, None, None]), images)


AFFINE_OPS: dict[str, Callable[[tf.Tensor, Size], tf.Tensor]] = {
    "shear_x": lambda amount, size: affine.make_matrices(amount, xy=-amount),
    "shear_y": lambda amount, size: affine.make_matrices(amount, yx=-amount),
    "translate_x": lambda amount, size: affine.make_matrices(amount, x=_truncate(amount)),
    "translate_y": lambda amount, size: affine.make_matrices(amount, y=_truncate(amount)),
    "rotate": lambda amount, size: affine.make_similarity_matrices(size, degrees=amount),
}
TABLE_OPS: dict[str, Callable[[tf.Tensor, tf.Tensor], tf.Tensor]] = {
    "brightness": make_brightness_table,
    "contrast": make_contrast_table,
    "posterize": make_posterize_table,
    "solarize": make_solarize_table,
    "autocontrast": make_autocontrast_table,
    "equalize": make_equalize_table,
}
FILTER_OPS = {"color": adjust_saturation, "sharpness": adjust_sharpness}
# Ops are drawn by their index here, so a change of order would change every seeded run.
OP_NAMES = ("identity", *AFFINE_OPS, *TABLE_OPS, *FILTER_OPS)


def apply_tables(images: tf.Tensor, tables: tf.Tensor) -> tf.Tensor:
    """Replace each value of uint8 images with its entry in [batch, channels, 256] lookup tables."""
    flat_tables = tf.reshape(tables, [-1])
    return reshape_like(tf.gather(flat_tables, _compute_table_indices(images)), images)


def _compute_table_indices(images: tf.Tensor) -> tf.Tensor:
    """Return the index of each pixel value in a flattened [batch, channels, 256] table."""
    _, _, width, channels = images.shape
    first_table_of_image = tf.range(tf.shape(images)[0])[:, None, None] * channels
    channel_of_column = list(range(channels)) * width
    levels = tf.cast(to_rows(images), tf.int32)
    return levels + (first_table_of_image + channel_of_column) * NUM_LEVELS


def _make_levels() -> tf.Tensor:
    """Return the levels from 0 to 255, as float32."""
    return tf.range(NUM_LEVELS, dtype=tf.float32)


def _truncate(amount: tf.Tensor) -> tf.Tensor:
    """Round floats towards zero."""
    return tf.cast(tf.cast(amount, tf.int32), tf.float32)


def _blend(start: tf.Tensor, end: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """Return `start + factor * (end - start)`, clipped and truncated to uint8."""
    blended = start + _multiply_unfused(factor, end - start)
    return tf.cast(tf.clip_by_value(blended, 0.0, 255.0), tf.uint8)


def _multiply_unfused(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """Multiply two tensors so that XLA cannot fuse the product with a sum that follows it.

    A fused multiply-add could round to another level. The upper bound is only there to prevent it.
    """
    return tf.minimum(left * right, 1e9)


def _to_grey(images: tf.Tensor) -> tf.Tensor:
    """Convert RGB images to one channel with Pillow's integer formula. Return grey ones as is."""
    if images.shape[-1] == 1:
        return images
    red, green, blue = tf.split(tf.cast(images, tf.int32), 3, axis=-1)
    return tf.bitwise.right_shift(19595 * red + 38470 * green + 7471 * blue + 0x8000, 16)
