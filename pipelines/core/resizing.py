"""Resizes one image, with matching results for arrays (in the loader) and tensors (in exports)."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import cykooz_resizer as simd
import numpy as np
from PIL import Image

from pipelines.core.arrays import Array, get_array_module
from pipelines.core.geometry import Method, Size
from pipelines.core.runtime import place_on_host
from pipelines.standalone import preprocessing

SIMD_BILINEAR = simd.ResizeAlg.convolution(simd.FilterType.bilinear)
SIMD_PIXEL_TYPES = {1: simd.PixelType.U8, 3: simd.PixelType.U8x3}  # by count of channels
# These say which of the height and the width one pass of a resize changes.
VERTICAL_PASS = [True, False]
HORIZONTAL_PASS = [False, True]


class ThreadResizer(threading.local):
    """A SIMD resizer for each thread. A resizer keeps scratch memory, so it cannot be shared."""

    def __init__(self) -> None:
        """Create one thread's SIMD resizer, with bilinear filtering."""
        self.resizer = simd.Resizer()
        self.options = simd.ResizeOptions(SIMD_BILINEAR, use_alpha=False)


_thread_resizer = ThreadResizer()


def resize(image: Array, size: Array, method: Method) -> Array:
    """Resize a [height, width, channels] array or tensor to `size`, a height and a width.

    A uint8 image is rounded back to uint8. In a float32 image, NaN marks a missing value.
    """
    if not isinstance(image, np.ndarray):
        return _resize_tensor(image, size, method)
    if method == "bilinear_tf1":
        with place_on_host():
            return np.asarray(_resize_tensor(image, size, method))

    height, width = map(int, size)
    old_height, old_width, _ = image.shape
    whole_image = (0, 0, old_height, old_width)

    # Bicubic needs Pillow itself, because another library's rounding changes DINOv2's results.
    if method in ("nearest", "bicubic") or image.dtype != np.uint8:
        return preprocessing.resize(image, size, method)
    if method == "area":
        return _resize_by_area(image, (height, width))
    return crop_and_resize(image, whole_image, (height, width))


def crop_and_resize(image: np.ndarray, window: Sequence[float], size: Size) -> np.ndarray:
    """Crop a window from an image and resize it, with Pillow's antialiased bilinear filter.

    `image` is [height, width, channels]. `window` is top, left, height and width, in pixels that
    need not be whole.
    """
    if image.dtype != np.uint8:
        return _resample_floats(image, window, size)
    channels = image.shape[2]
    if channels not in SIMD_PIXEL_TYPES:
        return np.dstack(
            [crop_and_resize(plane, window, size) for plane in np.dsplit(image, channels)]
        )

    # The library copies its input while it holds the interpreter lock, so it gets only the pixels
    # that it needs.
    top, left, height, width = window
    rows = _find_filter_support(top, height, size[0])
    columns = _find_filter_support(left, width, size[1])
    patch = np.ascontiguousarray(image[rows, columns])

    top, left = top - rows.start, left - columns.start
    height, width = min(height, patch.shape[0] - top), min(width, patch.shape[1] - left)
    _thread_resizer.options.crop_box = simd.CropBox(left, top, width, height)

    pixel_type = SIMD_PIXEL_TYPES[channels]
    result = simd.ImageData(size[1], size[0], pixel_type)
    source = simd.ImageData(patch.shape[1], patch.shape[0], pixel_type, patch.tobytes())
    _thread_resizer.resizer.resize(source, result, _thread_resizer.options)
    return np.frombuffer(result.get_buffer(), np.uint8).reshape(*size, -1)


def interpolate_ignoring_nan(interpolate: Callable[[Array], Array], values: Array) -> Array:
    """Apply an interpolation, such as a resize, to only the values that are not NaN.

    An output is NaN if more than half of its weight comes from NaN inputs.
    """
    ops = get_array_module(values)
    is_valid = ops.equal(values, values)  # Only NaN differs from itself.
    zero = np.float32(0)

    weights = interpolate(ops.where(is_valid, np.float32(1), zero))
    sums = interpolate(ops.where(is_valid, values, zero))
    return sums / ops.where(weights >= 0.5, weights, np.float32(np.nan))


def _resize_by_area(image: np.ndarray, size: Size) -> np.ndarray:
    """Resize a uint8 image so that each new pixel is the rounded mean of the area it covers."""
    height, width = size
    old_height, old_width, channels = image.shape

    row_sums = _compute_overlaps(old_height, height) @ image.reshape(old_height, -1)
    columns = row_sums.reshape(height, old_width, channels).swapaxes(0, 1).reshape(old_width, -1)
    sums = _compute_overlaps(old_width, width) @ columns

    means = (sums / (old_height * old_width) + 0.5).astype(np.uint8)
    return means.reshape(width, height, channels).swapaxes(0, 1)


def _resample_floats(image: np.ndarray, window: Sequence[float], size: Size) -> np.ndarray:
    """Crop a window (top, left, height, width) from a float image and resize it, ignoring NaN."""
    top, left, height, width = window
    pillow_box = left, top, min(left + width, image.shape[1]), min(top + height, image.shape[0])

    def interpolate(values: np.ndarray) -> np.ndarray:
        """Resize each band of a float [height, width, bands] array with Pillow."""
        planes = []
        for plane in np.moveaxis(values, 2, 0):
            resized = Image.fromarray(plane).resize(
                size[::-1], Image.Resampling.BILINEAR, pillow_box
            )
            planes.append(np.asarray(resized))
        return np.dstack(planes)

    if np.isnan(image).any():
        return interpolate_ignoring_nan(interpolate, image)
    return interpolate(image)


def _resize_tensor(image: Array, size: Array, method: Method) -> Array:
    """Resize one image with TensorFlow ops that can be exported, ignoring NaN in a float image."""
    import tensorflow as tf

    if method == "nearest":
        return tf.raw_ops.ResizeNearestNeighbor(
            images=image[None], size=size, half_pixel_centers=True
        )[0]
    if image.dtype == tf.float32:
        return interpolate_ignoring_nan(
            lambda values: _interpolate_tensor(values, size, method), image
        )
    return _interpolate_tensor(image, size, method)


def _interpolate_tensor(image: Array, size: Array, method: Method) -> Array:
    """Resize one image with TensorFlow ops, by any method but "nearest", and keep its dtype."""
    import tensorflow as tf

    is_float = image.dtype == tf.float32

    def restore_dtype(values: Array) -> Array:
        """Round resized values back to uint8, unless the image was float."""
        if is_float:
            return values
        return tf.cast(tf.clip_by_value(values + 0.5, 0, 255), tf.uint8)

    if method == "area":
        return restore_dtype(tf.raw_ops.ResizeArea(images=image[None], size=size)[0])
    if method == "bilinear_tf1":
        return restore_dtype(tf.raw_ops.ResizeBilinear(images=image[None], size=size)[0])

    static_size: Any = size if isinstance(size, np.ndarray | tuple) else (None, None)
    size = tf.cast(size, tf.int32)
    scale = tf.cast(size / tf.shape(image)[:2], tf.float32)

    # To match the loader, one axis is resized at a time, in its order and with rounding in between.
    if method == "bicubic":
        kernel = "keyscubic"
        passes = [HORIZONTAL_PASS, VERTICAL_PASS]
    else:
        kernel = "triangle"
        passes = [VERTICAL_PASS, HORIZONTAL_PASS]
    for is_axis_resized in passes:
        resized = tf.raw_ops.ScaleAndTranslate(
            images=image[None],
            size=tf.where(is_axis_resized, size, tf.shape(image)[:2]),
            scale=tf.where(is_axis_resized, scale, 1.0),
            translation=[0.0, 0.0],
            kernel_type=kernel,
        )
        image = tf.ensure_shape(restore_dtype(resized[0]), [None, None, image.shape[-1]])
    return tf.ensure_shape(image, [*static_size, None])


def _find_filter_support(start: float, length: float, new_length: int) -> slice:
    """Return the pixels, along one axis, that the bilinear filter reads to resize this span."""
    radius = max(length / new_length, 1)
    return slice(max(0, math.floor(start - radius)), math.ceil(start + length + radius))


@functools.lru_cache(maxsize=256)
def _compute_overlaps(old_length: int, new_length: int) -> Any:
    """Return a sparse [new_length, old_length] matrix of how far new and old pixels overlap.

    The overlaps are scaled to whole numbers, so sums that use them are exact.
    """
    from scipy.sparse import csr_array

    old_edges = np.arange(old_length + 1) * new_length
    new_edges = np.arange(new_length + 1) * old_length
    edges = np.union1d(old_edges, new_edges)
    return csr_array((np.diff(edges), (edges[:-1] // old_length, edges[:-1] // new_length)))
