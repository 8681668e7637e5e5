"""Code that serves both the loader's arrays and an exported model's tensors."""

import math
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # NumPy's, or a tensor
CACHE_LINE = 64


def numpy_for(array: Array) -> Any:
    """NumPy, or TensorFlow's copy of its functions. Arrays never import TensorFlow."""
    if isinstance(array, np.ndarray):
        return np
    import tensorflow as tf

    return tf.experimental.numpy


def sides_of(image: Array) -> Array:
    """Height and width."""
    if isinstance(image, np.ndarray):
        return np.array(image.shape[:2])
    import tensorflow as tf

    return tf.shape(image)[:2]


def aligned_array(shape: tuple[int, ...], dtype: type | np.dtype) -> np.ndarray:
    """TensorFlow takes over an array that starts on a cache line, and copies any other."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + CACHE_LINE, np.uint8)
    start = -room.ctypes.data % CACHE_LINE
    return room[start : start + size].view(dtype).reshape(shape)


def spread_order(count: int) -> np.ndarray:
    """Any start of it is spread evenly. The golden ratio cannot fall in with a pattern of files."""
    return np.argsort(np.arange(count) * 0.6180339887 % 1)
