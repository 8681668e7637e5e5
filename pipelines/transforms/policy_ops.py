"""The 14 ops of the augmentation policies, with Pillow's values. Each takes one amount an image.

They come in three forms: a move is an affine map, a table gives each level a new one, and a
filter works on the pixels.
"""

from collections.abc import Callable

import tensorflow as tf

from pipelines.core import Size
from pipelines.transforms import affine
from pipelines.transforms.pixels import as_rows, like, per_image

LEVELS = 256

MOVES: dict[str, Callable[[tf.Tensor, Size], tf.Tensor]] = {
    "shear_x": lambda amount, size: affine.matrices(amount, xy=-amount),
    "shear_y": lambda amount, size: affine.matrices(amount, yx=-amount),
    "translate_x": lambda amount, size: affine.matrices(amount, x=_whole(amount)),
    "translate_y": lambda amount, size: affine.matrices(amount, y=_whole(amount)),
    "rotate": lambda amount, size: affine.similarity(size, degrees=amount),
}


def brightness(reference: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    return _blend(0.0, _levels(), factor[:, None, None])


def contrast(reference: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    total = tf.reduce_sum(tf.cast(_luma(reference), tf.int64), axis=[1, 2, 3])
    mean = tf.floor(total / (reference.shape[1] * reference.shape[2]) + 0.5)
    return _blend(tf.cast(mean, tf.float32)[:, None, None], _levels(), factor[:, None, None])


def posterize(reference: tf.Tensor, bits: tf.Tensor) -> tf.Tensor:
    step = tf.cast(tf.bitwise.left_shift(1, 8 - tf.cast(tf.round(bits), tf.int32)), tf.float32)
    return tf.cast(tf.floor(_levels() / step[:, None, None]) * step[:, None, None], tf.uint8)


def solarize(reference: tf.Tensor, threshold: tf.Tensor) -> tf.Tensor:
    kept = _levels() < threshold[:, None, None]
    return tf.cast(tf.where(kept, _levels(), 255 - _levels()), tf.uint8)


def autocontrast(reference: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
    def extreme(reduce: Callable[..., tf.Tensor]) -> tf.Tensor:
        columns = tf.reshape(reduce(as_rows(reference), axis=1), [-1, *reference.shape[2:]])
        return tf.cast(reduce(columns, axis=1), tf.float64)[..., None]

    low, high = extreme(tf.reduce_min), extreme(tf.reduce_max)
    levels = tf.cast(_levels(), tf.float64)
    scale = 255 / tf.maximum(high - low, 1)
    stretched = tf.clip_by_value(_product(levels, scale) - _product(low, scale), 0, 255)
    return tf.cast(tf.where(high > low, stretched, levels), tf.uint8)


def equalize(reference: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
    channels = reference.shape[-1]
    bins = tf.shape(reference)[0] * channels * LEVELS
    counts = tf.raw_ops.DenseBincount(
        input=tf.reshape(_table_places(reference), [-1]), size=bins, weights=tf.zeros([0], tf.int32)
    )
    counts = tf.reshape(counts, [-1, channels, LEVELS])
    below = tf.cumsum(counts, axis=-1, exclusive=True)
    step = tf.reduce_max(tf.where(counts > 0, below, 0), axis=-1, keepdims=True) // 255
    spread = tf.minimum((below + step // 2) // tf.maximum(step, 1), 255)
    return tf.cast(tf.where(step > 0, spread, tf.range(LEVELS)), tf.uint8)


def color(images: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    grey = tf.cast(_luma(images), tf.float32)
    return _blend(grey, tf.cast(images, tf.float32), per_image(factor))


def sharpness(images: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    if min(images.shape[1:3]) < 3:
        return images
    step = images.shape[-1]
    rows = tf.cast(as_rows(images), tf.float32)
    down = rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]
    box = down[..., : -2 * step] + down[..., step:-step] + down[..., 2 * step :]
    centre = rows[:, 1:-1, step:-step]
    # Pillow's SMOOTH kernel, which leaves the border as it is.
    change = tf.floor((box + 4 * centre) / 13 + 0.5) - centre
    smooth = rows + tf.pad(change, [[0, 0], [1, 1], [step, step]])
    return like(_blend(smooth, rows, factor[:, None, None]), images)


TABLES = {
    op.__name__: op for op in (brightness, contrast, posterize, solarize, autocontrast, equalize)
}
FILTERS = {op.__name__: op for op in (color, sharpness)}
NAMES = ("identity", *MOVES, *TABLES, *FILTERS)


def look_up(images: tf.Tensor, tables: tf.Tensor) -> tf.Tensor:
    """Tables are [count, channels, 256]."""
    return like(tf.gather(tf.reshape(tables, [-1]), _table_places(images)), images)


def _table_places(images: tf.Tensor) -> tf.Tensor:
    _, _, width, channels = images.shape
    image = tf.range(tf.shape(images)[0])[:, None, None] * channels
    return tf.cast(as_rows(images), tf.int32) + (image + list(range(channels)) * width) * LEVELS


def _levels() -> tf.Tensor:
    return tf.range(LEVELS, dtype=tf.float32)


def _whole(amount: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.cast(amount, tf.int32), tf.float32)


def _blend(start: tf.Tensor, end: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.clip_by_value(start + _product(factor, end - start), 0.0, 255.0), tf.uint8)


def _product(one: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    """The bound keeps XLA from fusing it with a sum, which would round to another level."""
    return tf.minimum(one * other, 1e9)


def _luma(images: tf.Tensor) -> tf.Tensor:
    if images.shape[-1] == 1:
        return images
    red, green, blue = tf.split(tf.cast(images, tf.int32), 3, axis=-1)
    return tf.bitwise.right_shift(19595 * red + 38470 * green + 7471 * blue + 0x8000, 16)
