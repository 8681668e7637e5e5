"""The validation steps on one image: in NumPy for `predict`, and as ops for a SavedModel."""

import numpy as np
import tensorflow as tf

from pipelines.core.arrays import Array, sides_of
from pipelines.core.fields import Image
from pipelines.core.geometry import Frame, Matrix
from pipelines.datasets.base import Dataset


def framed(image: Array, dataset: Dataset, frame: Frame | None) -> tuple[Array, Array]:
    """The frame's pixels. Then the scale and the shift from the frame to the image's pixels."""
    spec, is_array = dataset.first_image, isinstance(image, np.ndarray)
    pixels = dataset.decode_and_fit(image) if is_array else tf.convert_to_tensor(dataset.fit(image))
    matrix, own = Matrix(np.ones((1, 2)), np.zeros((1, 2))), Image("", spec)
    if frame:
        view = frame.view(sides_of(pixels)[None] // spec.scale)
        is_resized, matrix = frame.anchor == "whole" or frame.extent != frame.size, view.matrix
        pixels = (
            own.batched([pixels], view)[0] if is_array else own.framed(pixels, view, is_resized)
        )
    back = matrix.inverse().then_scaled(tf.cast(sides_of(image), tf.float64))
    return pixels, tf.cast(tf.concat(back, 0), tf.float32)
