"""Resizing one image: an array for the loader, or a tensor for an exported model."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import cykooz_resizer as simd
import numpy as np
from PIL import Image

from pipelines.core.arrays import Array, numpy_for
from pipelines.core.geometry import Method, Size
from pipelines.core.runtime import on_host

BILINEAR = simd.ResizeAlg.convolution(simd.FilterType.bilinear)
FILTERS = {
    "antialias": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "area": Image.Resampling.BOX,
}
PIXEL_TYPES = {1: simd.PixelType.U8, 3: simd.PixelType.U8x3}


class PerThread(threading.local):
    """A resizer keeps its scratch memory, and cannot be shared."""

    def __init__(self) -> None:
        self.resizer = simd.Resizer()
        self.options = simd.ResizeOptions(BILINEAR, use_alpha=False)


_own = PerThread()


def resize(image: Array, size: Array, method: Method) -> Array:
    """Of uint8, which is rounded, or of float32, in which NaN is missing."""
    if not isinstance(image, np.ndarray):
        return _resize_in_graph(image, size, method)
    if method == "bilinear_tf1":
        with on_host():
            return np.asarray(_resize_in_graph(image, size, method))
    (height, width), (tall, wide, channels) = map(int, size), image.shape
    if method == "nearest":
        return image[_nearest(tall, height)][:, _nearest(wide, width)]
    if image.dtype != np.uint8:
        return _of_values(image, (0, 0, tall, wide), (height, width), method)
    if method == "bicubic":  # by Pillow itself, whose rounding DINOv2 can tell from another's
        planes = (Image.fromarray(image[..., at]) for at in range(channels))
        resized = (each.resize((width, height), Image.Resampling.BICUBIC) for each in planes)
        return np.dstack(list(map(np.asarray, resized)))
    if method != "area":
        return resampled(image, (0, 0, tall, wide), (height, width))
    rows = (_overlaps(tall, height) @ image.reshape(tall, -1)).reshape(height, wide, channels)
    sums = _overlaps(wide, width) @ rows.swapaxes(0, 1).reshape(wide, -1)
    means = (sums / (tall * wide) + 0.5).astype(np.uint8)
    return means.reshape(width, height, channels).swapaxes(0, 1)


def resampled(image: np.ndarray, box: Sequence[float], size: Size) -> np.ndarray:
    """Pillow's bilinear, which antialiases. The box is top, left, height and width."""
    if image.dtype != np.uint8:
        return _of_values(image, box, size, "antialias")
    if image.shape[2] not in PIXEL_TYPES:
        planes = np.dsplit(image, image.shape[2])
        return np.dstack([resampled(plane, box, size) for plane in planes])
    top, left, height, width = box
    # The library copies what it is given while it holds the interpreter lock, so give it little.
    rows, columns = _reached(top, height, size[0]), _reached(left, width, size[1])
    part = np.ascontiguousarray(image[rows, columns])
    top, left, kind = top - rows.start, left - columns.start, PIXEL_TYPES[image.shape[2]]
    height, width = min(height, part.shape[0] - top), min(width, part.shape[1] - left)
    _own.options.crop_box = simd.CropBox(left, top, width, height)
    result = simd.ImageData(size[1], size[0], kind)
    source = simd.ImageData(part.shape[1], part.shape[0], kind, part.tobytes())
    _own.resizer.resize(source, result, _own.options)
    return np.frombuffer(result.get_buffer(), np.uint8).reshape(*size, -1)


def without_missing(blend: Callable[[Array], Array], values: Array) -> Array:
    """Blends only what is there. A result is missing if most of what it comes from is."""
    ops = numpy_for(values)
    is_there, zero = ops.equal(values, values), np.float32(0)
    weights = blend(ops.where(is_there, np.float32(1), zero))
    sums = blend(ops.where(is_there, values, zero))
    return sums / ops.where(weights >= 0.5, weights, np.float32(np.nan))


def _of_values(image: np.ndarray, box: Sequence[float], size: Size, method: Method) -> np.ndarray:
    top, left, height, width = box
    corners = left, top, min(left + width, image.shape[1]), min(top + height, image.shape[0])

    def blend(values: np.ndarray) -> np.ndarray:
        planes = map(Image.fromarray, np.moveaxis(values, 2, 0))
        resized = (each.resize(size[::-1], FILTERS[method], corners) for each in planes)
        return np.dstack(list(map(np.asarray, resized)))

    return without_missing(blend, image) if np.isnan(image).any() else blend(image)


def _resize_in_graph(image: Array, size: Array, method: Method) -> Array:
    import tensorflow as tf

    if method == "nearest":
        return tf.raw_ops.ResizeNearestNeighbor(
            images=image[None], size=size, half_pixel_centers=True
        )[0]
    if image.dtype == tf.float32:
        return without_missing(lambda values: _blended_in_graph(values, size, method), image)
    return _blended_in_graph(image, size, method)


def _blended_in_graph(image: Array, size: Array, method: Method) -> Array:
    import tensorflow as tf

    def stored(exact: Array) -> Array:
        is_deep = image.dtype == tf.float32
        return exact if is_deep else tf.cast(tf.clip_by_value(exact + 0.5, 0, 255), tf.uint8)

    if method in ("area", "bilinear_tf1"):
        operation = tf.raw_ops.ResizeArea if method == "area" else tf.raw_ops.ResizeBilinear
        return stored(operation(images=image[None], size=size)[0])
    known: Any = size if isinstance(size, np.ndarray | tuple) else (None, None)
    size = tf.cast(size, tf.int32)
    zoom = tf.cast(size / tf.shape(image)[:2], tf.float32)
    # One axis at a time, rounding in between, and in the order that the loader takes them.
    kernel, order = ("keyscubic", -1) if method == "bicubic" else ("triangle", 1)
    for axis in [[True, False], [False, True]][::order]:
        exact = tf.raw_ops.ScaleAndTranslate(
            images=image[None],
            size=tf.where(axis, size, tf.shape(image)[:2]),
            scale=tf.where(axis, zoom, 1.0),
            translation=[0.0, 0.0],
            kernel_type=kernel,
        )
        image = tf.ensure_shape(stored(exact[0]), [None, None, image.shape[-1]])
    return tf.ensure_shape(image, [*known, None])


def _reached(start: float, length: float, count: int) -> slice:
    """The pixels that the filter touches along one axis."""
    reach = max(length / count, 1)
    return slice(max(0, math.floor(start - reach)), math.ceil(start + length + reach))


def _nearest(before: int, after: int) -> np.ndarray:
    """In float32, to pick the pixels that an export does."""
    centres = (np.arange(after, dtype=np.float32) + 0.5) * (np.float32(before) / np.float32(after))
    return centres.astype(int).clip(max=before - 1)


@functools.lru_cache(maxsize=256)
def _overlaps(before: int, after: int) -> Any:
    """How much of each old pixel lies in each new one, in whole numbers, so sums are exact."""
    from scipy.sparse import csr_array

    edges = np.union1d(np.arange(before + 1) * after, np.arange(after + 1) * before)
    return csr_array((np.diff(edges), (edges[:-1] // before, edges[:-1] // after)))
