"""Handing NumPy's memory to TensorFlow without a copy, and keeping the work on it there."""

import math
from contextlib import AbstractContextManager

import numpy as np
import tensorflow as tf

CACHE_LINE = 64


def aligned_array(shape: tuple[int, ...], dtype: type | np.dtype) -> np.ndarray:
    """TensorFlow takes over an array that starts on a cache line, and copies any other."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + CACHE_LINE, np.uint8)
    start = -room.ctypes.data % CACHE_LINE
    return room[start : start + size].view(dtype).reshape(shape)


def as_tensor(array: np.ndarray) -> tf.Tensor:
    """It may share the array's memory, so leave the array as it is."""
    if array.flags.carray and array.ctypes.data % CACHE_LINE == 0:
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    return tf.constant(array)


def on_host() -> AbstractContextManager[None]:
    """TensorFlow would send each small op's input to a GPU, and its result back."""
    return tf.device("/device:CPU:0")
