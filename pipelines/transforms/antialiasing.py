"""Pillow's bilinear resampling, which antialiases: in SIMD for arrays, and as ops for exports."""

import math
import threading
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from cykooz_resizer import (
    CropBox,
    FilterType,
    ImageData,
    PixelType,
    ResizeAlg,
    ResizeOptions,
    Resizer,
)

from pipelines.core.schema import Size
from pipelines.transforms.pixels import rounded

PIXEL_TYPES = {1: PixelType.U8, 3: PixelType.U8x3}


class PerThread(threading.local):
    """A resizer keeps its scratch memory, and cannot be shared."""

    def __init__(self) -> None:
        self.resizer = Resizer()
        self.options = ResizeOptions(ResizeAlg.convolution(FilterType.bilinear), use_alpha=False)


_own = PerThread()


def resampled(image: np.ndarray, box: Sequence[float], size: Size) -> np.ndarray:
    """The box is top, left, height and width, in fractions of pixels."""
    if image.shape[2] not in PIXEL_TYPES:
        return np.dstack(
            [resampled(plane, box, size) for plane in np.dsplit(image, image.shape[2])]
        )
    top, left, height, width = box
    # The library copies what it is given while it holds the interpreter lock, so give it little.
    rows, columns = _reached(top, height, size[0]), _reached(left, width, size[1])
    part = np.ascontiguousarray(image[rows, columns])
    top, left, kind = top - rows.start, left - columns.start, PIXEL_TYPES[image.shape[2]]
    height, width = min(height, part.shape[0] - top), min(width, part.shape[1] - left)
    _own.options.crop_box = CropBox(left, top, width, height)
    result = ImageData(size[1], size[0], kind)
    source = ImageData(part.shape[1], part.shape[0], kind, part.tobytes())
    _own.resizer.resize(source, result, _own.options)
    return np.frombuffer(result.get_buffer(), np.uint8).reshape(*size, -1)


def resampled_in_graph(
    image: tf.Tensor, resized: tf.Tensor, corner: tf.Tensor, size: tf.Tensor
) -> tf.Tensor:
    """The window of `size` at `corner` of the image as it would be `resized`. Outside is black."""
    resized, corner, size = (tf.cast(each, tf.int32) for each in (resized, corner, size))
    zoom = tf.cast(resized, tf.float32) / tf.cast(tf.shape(image)[:2], tf.float32)
    # One axis at a time, rounding in between, as `resampled` does.
    for axis in ([True, False], [False, True]):
        exact = tf.raw_ops.ScaleAndTranslate(
            images=image[None],
            size=tf.where(axis, size, tf.shape(image)[:2]),
            scale=tf.where(axis, zoom, 1.0),
            translation=tf.where(axis, -tf.cast(corner, tf.float32), 0.0),
            kernel_type="triangle",
        )
        image = tf.ensure_shape(rounded(exact[0]), [None, None, image.shape[-1]])
    return image


def _reached(start: float, length: float, count: int) -> slice:
    """The pixels that the filter touches along one axis."""
    reach = max(length / count, 1)
    return slice(max(0, math.floor(start - reach)), math.ceil(start + length + reach))
