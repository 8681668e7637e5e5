"""The validation steps on one image, as ops that can be exported."""

import tensorflow as tf

from pipelines.core.arrays import Array, sides_of
from pipelines.core.fields import Image
from pipelines.core.geometry import Frame, Matrix
from pipelines.core.resizing import resampled_in_graph
from pipelines.datasets.base import Dataset
from pipelines.transforms.normalization import from_pixels


def preprocess(image: Array, dataset: Dataset, frame: Frame | None) -> tuple[tf.Tensor, Matrix]:
    """From uint8 [height, width, channels] to what the model takes, and the way back."""
    pixels, to_source = framed(image, dataset, frame)
    images = tf.ensure_shape(pixels[None], [1, None, None, dataset.first_image.channels])
    return from_pixels(images, dataset.first_image)[0], to_source


def framed(image: Array, dataset: Dataset, frame: Frame | None) -> tuple[tf.Tensor, Matrix]:
    """All but the normalization. The matrix leads from the frame to the image's own pixels."""
    pixels, spec = tf.convert_to_tensor(image), dataset.first_image
    sides = sides_of(pixels)
    matrix = Matrix(tf.ones([1, 2], tf.float64), tf.zeros([1, 2], tf.float64))
    if frame and dataset.late_resize:
        matrix = frame.view(tf.convert_to_tensor(dataset.late_resize.size_for(sides))[None]).matrix
        pixels = resampled_in_graph(pixels, matrix, frame.size)
    else:
        pixels = tf.convert_to_tensor(dataset.fit(pixels))
        if frame:
            view = frame.view(sides_of(pixels)[None] // spec.scale)
            is_resized = frame.anchor == "whole" or frame.extent != frame.size
            pixels, matrix = Image("", spec).framed(pixels, view, is_resized), view.matrix
    back = matrix.inverse().then_scaled(tf.cast(sides, tf.float64))
    return pixels, Matrix(*(tf.cast(part, tf.float32) for part in back))
