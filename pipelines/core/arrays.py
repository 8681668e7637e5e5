"""Array helpers, some of which take both NumPy arrays (in the loader) and tensors (in exports)."""

import math
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # a NumPy array or a TensorFlow tensor
CACHE_LINE_BYTES = 64
GOLDEN_RATIO_FRACTION = 0.6180339887


def get_array_module(array: Array) -> Any:
    """Return the `numpy` module for a NumPy array, and `tf.experimental.numpy` for a tensor.

    A NumPy array never causes TensorFlow to be imported.
    """
    if isinstance(array, np.ndarray):
        return np
    import tensorflow as tf

    return tf.experimental.numpy


def get_height_width(image: Array) -> Array:
    """Return the height and width of a [height, width, channels] array or tensor."""
    if isinstance(image, np.ndarray):
        return np.array(image.shape[:2])
    import tensorflow as tf

    return tf.shape(image)[:2]


def allocate_aligned_array(shape: tuple[int, ...], dtype: type | np.dtype) -> np.ndarray:
    """Allocate an uninitialized array whose memory starts on a cache line.

    TensorFlow uses such an array in place, and copies any other.
    """
    num_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(num_bytes + CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES
    return buffer[start : start + num_bytes].view(dtype).reshape(shape)


def make_spread_order(count: int) -> np.ndarray:
    """Return a permutation of `range(count)` in which every prefix is spread evenly over the range.

    The golden ratio is used because it cannot line up with a repeating pattern in the files.
    """
    return np.argsort(np.arange(count) * GOLDEN_RATIO_FRACTION % 1)
