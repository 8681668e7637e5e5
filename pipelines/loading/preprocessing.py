"""The validation steps on one image: in NumPy for `predict`, and as ops for a SavedModel."""

import numpy as np
import tensorflow as tf

from pipelines.core.arrays import Array, sides_of
from pipelines.core.fields import Image
from pipelines.core.geometry import Frame, Matrix
from pipelines.data.images import ImageLoader


def framed(image: Array, loader: ImageLoader, frame: Frame | None) -> tuple[Array, Array]:
    """The frame's pixels. Then the scale and the shift from the frame to the image's pixels."""
    spec, is_array = loader.input_spec, isinstance(image, np.ndarray)
    pixels = (
        loader.fit(image) if is_array else tf.convert_to_tensor(loader.geometry.fit(image, spec))
    )
    matrix, own = Matrix(np.ones((1, 2)), np.zeros((1, 2))), Image("", spec)
    if frame:
        view = frame.view(sides_of(pixels)[None] // spec.scale)
        is_resized, matrix = frame.anchor == "whole" or frame.extent != frame.size, view.matrix
        pixels = (
            own.batched([pixels], view)[0] if is_array else own.framed(pixels, view, is_resized)
        )
    back = matrix.inverse().then_scaled(tf.cast(sides_of(image), tf.float64))
    return pixels, tf.cast(tf.concat(back, 0), tf.float32)
