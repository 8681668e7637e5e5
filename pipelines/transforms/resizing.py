"""Resizing one uint8 image. These ops run in the loader and in exported models alike."""

from typing import Literal

import numpy as np
import tensorflow as tf

from pipelines.transforms.pixels import rounded

Method = Literal["bilinear", "bilinear_tf1", "area"]


def resize(image: tf.Tensor, size: tf.Tensor, method: Method) -> tf.Tensor:
    images, size = tf.convert_to_tensor(image[None]), tf.convert_to_tensor(size, tf.int32)
    if method == "area":
        resized = tf.raw_ops.ResizeArea(images=images, size=size)
    else:
        centred = method == "bilinear"
        resized = tf.raw_ops.ResizeBilinear(images=images, size=size, half_pixel_centers=centred)
    if tf.executing_eagerly():  # NumPy rounds one image in a fifth of the time
        return (np.asarray(resized)[0] + np.float32(0.5)).astype(np.uint8)
    return rounded(tf.squeeze(resized, 0))
