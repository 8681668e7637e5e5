"""Preprocesses one image as validation does: in NumPy for `predict`, or as ops for a SavedModel."""

import numpy as np
import tensorflow as tf

from pipelines.core.arrays import Array, get_height_width
from pipelines.core.fields import ImageField
from pipelines.core.geometry import Frame, Matrix
from pipelines.data.images import ImageLoader


def preprocess_image(image: Array, loader: ImageLoader, frame: Frame | None) -> tuple[Array, Array]:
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
        image_field = ImageField("", spec)
        view = frame.make_view(get_height_width(pixels)[None] // spec.scale)
        image_to_frame = view.matrix
        if is_numpy:
            pixels = image_field.collate([pixels], view)[0]
        else:
            is_resized = frame.anchor == "whole" or frame.window_size != frame.size
            pixels = image_field.fit_to_frame(pixels, view, is_resized)

    frame_to_pixels = image_to_frame.invert().scale_output(
        tf.cast(get_height_width(image), tf.float64)
    )
    return pixels, tf.cast(tf.concat(frame_to_pixels, 0), tf.float32)
