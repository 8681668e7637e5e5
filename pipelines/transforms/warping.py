"""Warps batches of images with affine matrices.

Images are [batch, height, width, channels]. Matrices are [batch, 2, 3], and map a pixel's x and y
to its new position. Pixels that come from outside an image get a fill value.
"""

import tensorflow as tf

from pipelines.core import FieldSpec
from pipelines.core.resizing import interpolate_ignoring_nan
from pipelines.transforms.pixels import round_to_uint8, to_rows, xla_compile

# Where a packed int32 holds a pixel, and its neighbours to the right, below, and below right.
BIT_SHIFTS = (0, 8, 16, 24)


def warp_images(
    images: tf.Tensor, matrices: tf.Tensor, spec: FieldSpec, by_nearest: bool
) -> tf.Tensor:
    """Warp a field's images by nearest or bilinear interpolation, filling as its spec says."""
    if by_nearest:
        return warp_nearest(images, matrices, spec.padding)
    if spec.raster:
        return _warp_raster_bilinear(images, matrices)
    return warp_bilinear(images, matrices, spec.fill)


@xla_compile
def warp_nearest(images: tf.Tensor, matrices: tf.Tensor, fill: float = 0) -> tf.Tensor:
    """Warp images of any dtype by nearest-neighbour interpolation."""
    padded = tf.pad(images, [[0, 0], [1, 1], [1, 1], [0, 0]], constant_values=fill)
    x, y = _compute_source_coordinates(images, matrices)
    x, y = _clip_to_border(images, x, y)
    return _gather_pixels(padded, _compute_flat_indices(images, x, y))


def warp_bilinear(images: tf.Tensor, matrices: tf.Tensor, fill: int = 0) -> tf.Tensor:
    """Warp images by bilinear interpolation, and return uint8. Floats are rounded first."""
    if images.dtype != tf.uint8:
        images = tf.saturate_cast(tf.round(images), tf.uint8)

    # Each step is compiled separately. Fused with the gather, no arithmetic would be vectorized.
    x, y = _compute_bilinear_coordinates(images, matrices)
    packed = _pack_neighbours(_pad_for_bilinear(images, fill))
    neighbours = _gather_pixels(packed, _compute_flat_indices(images, x, y))
    return _interpolate_packed(neighbours, x, y)


@xla_compile
def _warp_raster_bilinear(images: tf.Tensor, matrices: tf.Tensor) -> tf.Tensor:
    """Warp float32 rasters by bilinear interpolation, ignoring NaN and filling with NaN."""
    x, y = _compute_bilinear_coordinates(images, matrices)
    x_weight, y_weight = _compute_weights(x), _compute_weights(y)
    indices = _compute_flat_indices(images, x, y)

    def interpolate(values: tf.Tensor) -> tf.Tensor:
        """Interpolate bilinearly between the four pixels around each sampling position."""
        padded = _pad_for_bilinear(values, 0)
        corners = [
            _gather_pixels(padded[:, :-1, :-1], indices),
            _gather_pixels(padded[:, :-1, 1:], indices),
            _gather_pixels(padded[:, 1:, :-1], indices),
            _gather_pixels(padded[:, 1:, 1:], indices),
        ]
        return _interpolate_corners(corners, x_weight, y_weight)

    return interpolate_ignoring_nan(interpolate, images)


@xla_compile
def _pad_for_bilinear(images: tf.Tensor, fill: int) -> tf.Tensor:
    """Pad images with one pixel at the top and left, and two at the bottom and right."""
    _, height, width, channels = images.shape
    rows = tf.pad(to_rows(images), [[0, 0], [1, 2], [channels, 2 * channels]], constant_values=fill)
    return tf.reshape(rows, [-1, height + 3, width + 3, channels])


@xla_compile
def _pack_neighbours(padded: tf.Tensor) -> tf.Tensor:
    """Pack each 2x2 block of uint8 values into one int32, so that one gather fetches all four.

    The result has one row and one column fewer than the input.
    """
    _, height, width, channels = padded.shape
    rows = tf.cast(to_rows(padded), tf.int32)
    upper, lower = rows[:, :-1], rows[:, 1:]
    corners = [
        upper[:, :, :-channels],
        upper[:, :, channels:],
        lower[:, :, :-channels],
        lower[:, :, channels:],
    ]
    shifted = [
        tf.bitwise.left_shift(corner, bits)
        for corner, bits in zip(corners, BIT_SHIFTS, strict=True)
    ]
    return tf.reshape(tf.add_n(shifted), [-1, height - 1, width - 1, channels])


@xla_compile
def _compute_bilinear_coordinates(
    images: tf.Tensor, matrices: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the source x and y of each output pixel, where whole numbers are pixel centres.

    They are computed once, so that their whole and fractional parts cannot round differently.
    """
    x, y = _compute_source_coordinates(images, matrices)
    return _clip_to_border(images, x - 0.5, y - 0.5)


@xla_compile
def _gather_pixels(padded: tf.Tensor, flat_indices: tf.Tensor) -> tf.Tensor:
    """Return the pixels at these indices, which count through all the pixels of the batch."""
    return tf.gather(tf.reshape(padded, [-1, padded.shape[-1]]), flat_indices)


@xla_compile
def _interpolate_packed(packed: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """Unpack each int32 into a 2x2 block, interpolate in it at x and y, and round to uint8."""
    x_weight, y_weight = _compute_weights(x), _compute_weights(y)
    corners = [
        tf.cast(tf.bitwise.right_shift(packed, bits) & 255, tf.float32) for bits in BIT_SHIFTS
    ]
    return round_to_uint8(_interpolate_corners(corners, x_weight, y_weight))


def _compute_weights(coordinates: tf.Tensor) -> tf.Tensor:
    """Return the weight of the next pixel, which is the fractional part, with a channel axis."""
    return (coordinates - tf.floor(coordinates))[..., None]


def _interpolate_corners(
    corners: list[tf.Tensor], x_weight: tf.Tensor, y_weight: tf.Tensor
) -> tf.Tensor:
    """Interpolate bilinearly between the four corners of 2x2 blocks, given in reading order."""
    top_left, top_right, bottom_left, bottom_right = corners
    top = top_left + x_weight * (top_right - top_left)
    bottom = bottom_left + x_weight * (bottom_right - bottom_left)
    return top + y_weight * (bottom - top)


def _compute_source_coordinates(
    images: tf.Tensor, matrices: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the x and y from which each output pixel's centre comes, as [batch, height, width]."""
    xx, xy, dx, yx, yy, dy = tf.unstack(tf.reshape(matrices, [-1, 6, 1, 1]), axis=1)
    x = tf.range(images.shape[2], dtype=tf.float32)[None, None, :] + 0.5 - dx
    y = tf.range(images.shape[1], dtype=tf.float32)[None, :, None] + 0.5 - dy

    # This applies the inverse of each 2x2 matrix.
    scale = 1 / (xx * yy - xy * yx)
    source_x = (yy * scale) * x - (xy * scale) * y
    source_y = (xx * scale) * y - (yx * scale) * x
    return source_x, source_y


def _clip_to_border(images: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Clip coordinates to the image and a border of one pixel around it."""
    _, height, width, _ = images.shape
    return tf.clip_by_value(x, -1.0, float(width)), tf.clip_by_value(y, -1.0, float(height))


@xla_compile
def _compute_flat_indices(images: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """Convert coordinates to indices into all the batch's pixels, with a one-pixel border added."""
    _, height, width, _ = images.shape
    column = tf.cast(tf.floor(x), tf.int32) + 1
    row = tf.cast(tf.floor(y), tf.int32) + 1
    image_index = tf.range(tf.shape(images)[0])[:, None, None]
    return (image_index * (height + 2) + row) * (width + 2) + column
