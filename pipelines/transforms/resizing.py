"""Resizing one uint8 image. It serves the loader's arrays and an exported model's tensors."""

import functools
from typing import Any, Literal, TypeVar

import numpy as np
import tensorflow as tf

from pipelines.core.fields import FieldSpec
from pipelines.core.schema import Size
from pipelines.system.arrays import as_tensor, on_host
from pipelines.transforms.antialiasing import resampled, resampled_in_graph
from pipelines.transforms.pixels import rounded

Method = Literal["bilinear", "bilinear_tf1", "antialias", "area", "nearest"]
Pixels = TypeVar("Pixels", np.ndarray, tf.Tensor)


def resize(image: Pixels, size: tf.Tensor | Size, method: Method) -> Pixels:
    if method == "antialias":
        if isinstance(image, np.ndarray):
            return resampled(image, (0, 0, *image.shape[:2]), (int(size[0]), int(size[1])))
        known: Any = size if isinstance(size, np.ndarray | tuple) else (None, None)
        return tf.ensure_shape(resampled_in_graph(image, size, (0, 0), size), [*known, None])
    if not isinstance(image, np.ndarray):
        return rounded(tf.cast(_resized(image[None], size, method)[0], tf.float32))
    # Between two decodes, each further eager op would cost a tenth of the whole load.
    with on_host():
        exact = np.asarray(_resized(as_tensor(image[None]), _constant(*size), method))[0]
    return np.add(exact, np.float32(0.5), out=np.empty(exact.shape, np.uint8), casting="unsafe")


def method_for(spec: FieldSpec, usual: Method) -> Method:
    return "nearest" if spec.interpolation == "nearest" else usual


def _resized(images: tf.Tensor, size: tf.Tensor | Size, method: Method) -> tf.Tensor:
    if method == "area":
        return tf.raw_ops.ResizeArea(images=images, size=size)
    if method == "nearest":
        return tf.raw_ops.ResizeNearestNeighbor(images=images, size=size, half_pixel_centers=True)
    centred = method == "bilinear"
    return tf.raw_ops.ResizeBilinear(images=images, size=size, half_pixel_centers=centred)


@functools.lru_cache(maxsize=1024)
def _constant(height: int, width: int) -> tf.Tensor:
    return tf.constant([height, width], tf.int32)
