"""Preprocesses one image as validation does: in NumPy for `predict`, or as ops for a SavedModel."""

import numpy as np
import tensorflow as tf

from pipelines.core.arrays import Array, sides_of
from pipelines.core.fields import Image
from pipelines.core.geometry import Frame, Matrix
from pipelines.data.images import ImageLoader


def framed(image: Array, loader: ImageLoader, frame: Frame | None) -> tuple[Array, Array]:
    """Apply the load steps to an image, and fit the result into the frame if there is one.

    `image` is a [height, width, channels] array or tensor. Return the new pixels, and a [2, 2]
    tensor whose rows are a scale and a shift, each as y and x. They map normalized coordinates in
    the frame back to pixels in the original image.
    """
    spec = loader.input_spec
    is_numpy = isinstance(image, np.ndarray)
    if is_numpy:
        pixels = loader.fit(image)
    else:
        pixels = tf.convert_to_tensor(loader.geometry.fit(image, spec))

    image_to_frame = Matrix(np.ones((1, 2)), np.zeros((1, 2)))
    if frame:
        image_field = Image("", spec)
        view = frame.view(sides_of(pixels)[None] // spec.scale)
        image_to_frame = view.matrix
        if is_numpy:
            pixels = image_field.batched([pixels], view)[0]
        else:
            is_resized = frame.anchor == "whole" or frame.extent != frame.size
            pixels = image_field.framed(pixels, view, is_resized)

    frame_to_pixels = image_to_frame.inverse().then_scaled(tf.cast(sides_of(image), tf.float64))
    return pixels, tf.cast(tf.concat(frame_to_pixels, 0), tf.float32)
