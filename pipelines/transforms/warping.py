"""Resampling images under affine maps. What comes in from outside is `fill`."""

import tensorflow as tf

from pipelines.core import FieldSpec
from pipelines.core.resizing import without_missing
from pipelines.transforms.pixels import as_rows, compiled, rounded

SHIFTS = (0, 8, 16, 24)  # of a pixel, and of its neighbours to the right, below, and both


def warped(images: tf.Tensor, maps: tf.Tensor, spec: FieldSpec, by_nearest: bool) -> tf.Tensor:
    if by_nearest:
        return nearest(images, maps, spec.padding)
    return _of_values(images, maps) if spec.raster else bilinear(images, maps, spec.fill)


@compiled
def nearest(images: tf.Tensor, maps: tf.Tensor, fill: float = 0) -> tf.Tensor:
    bordered = tf.pad(images, [[0, 0], [1, 1], [1, 1], [0, 0]], constant_values=fill)
    return _taken(bordered, _places(images, *_within_border(images, *_origins(images, maps))))


def bilinear(images: tf.Tensor, maps: tf.Tensor, fill: int = 0) -> tf.Tensor:
    """Compiled in parts: fused with the gather, none of the arithmetic would be vectorized."""
    if images.dtype != tf.uint8:
        images = tf.saturate_cast(tf.round(images), tf.uint8)
    x, y = _between_centres(images, maps)
    return _blended(_taken(_squares(_bordered(images, fill)), _places(images, x, y)), x, y)


@compiled
def _of_values(images: tf.Tensor, maps: tf.Tensor) -> tf.Tensor:
    x, y = _between_centres(images, maps)
    across, down, places = (
        (x - tf.floor(x))[..., None],
        (y - tf.floor(y))[..., None],
        _places(images, x, y),
    )

    def blend(values: tf.Tensor) -> tf.Tensor:
        bordered, sides = _bordered(values, 0), (slice(None, -1), slice(1, None))
        a, b, c, d = (_taken(bordered[:, ys, xs], places) for ys in sides for xs in sides)
        upper, lower = a + across * (b - a), c + across * (d - c)
        return upper + down * (lower - upper)

    return without_missing(blend, images)


@compiled
def _bordered(images: tf.Tensor, fill: int) -> tf.Tensor:
    _, height, width, channels = images.shape
    rows = tf.pad(as_rows(images), [[0, 0], [1, 2], [channels, 2 * channels]], constant_values=fill)
    return tf.reshape(rows, [-1, height + 3, width + 3, channels])


@compiled
def _squares(bordered: tf.Tensor) -> tf.Tensor:
    """Each value with three neighbours in one int32, so that one gather fetches all four."""
    _, height, width, channels = bordered.shape
    rows = tf.cast(as_rows(bordered), tf.int32)
    across = (slice(None, -channels), slice(channels, None))
    corners = [part[:, :, side] for part in (rows[:, :-1], rows[:, 1:]) for side in across]
    packed = tf.add_n(list(map(tf.bitwise.left_shift, corners, SHIFTS)))
    return tf.reshape(packed, [-1, height - 1, width - 1, channels])


@compiled
def _between_centres(images: tf.Tensor, maps: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Worked out once, so that the corner and the fraction cannot round differently."""
    return _within_border(images, *(origin - 0.5 for origin in _origins(images, maps)))


@compiled
def _taken(bordered: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.reshape(bordered, [-1, bordered.shape[-1]]), places)


@compiled
def _blended(squares: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    across, down = (x - tf.floor(x))[..., None], (y - tf.floor(y))[..., None]
    a, b, c, d = (tf.cast(tf.bitwise.right_shift(squares, s) & 255, tf.float32) for s in SHIFTS)
    upper, lower = a + across * (b - a), c + across * (d - c)
    return rounded(upper + down * (lower - upper))


def _origins(images: tf.Tensor, maps: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Where each output pixel's centre comes from."""
    xx, xy, dx, yx, yy, dy = tf.unstack(tf.reshape(maps, [-1, 6, 1, 1]), axis=1)
    x = tf.range(images.shape[2], dtype=tf.float32)[None, None, :] + 0.5 - dx
    y = tf.range(images.shape[1], dtype=tf.float32)[None, :, None] + 0.5 - dy
    scale = 1 / (xx * yy - xy * yx)
    return (yy * scale) * x - (xy * scale) * y, (xx * scale) * y - (yx * scale) * x


def _within_border(images: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    _, height, width, _ = images.shape
    return tf.clip_by_value(x, -1.0, float(width)), tf.clip_by_value(y, -1.0, float(height))


@compiled
def _places(images: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """Among all the batch's pixels, once each image has a border of one."""
    _, height, width, _ = images.shape
    column, row = (tf.cast(tf.floor(at), tf.int32) + 1 for at in (x, y))
    image = tf.range(tf.shape(images)[0])[:, None, None]
    return (image * (height + 2) + row) * (width + 2) + column
