"""The validation steps on one image, as ops that can be exported."""

import tensorflow as tf

from pipelines.core.fields import FieldSpec
from pipelines.datasets.base import Dataset
from pipelines.transforms.framing import Frame
from pipelines.transforms.normalization import from_pixels
from pipelines.transforms.resizing import Pixels


def preprocess(image: Pixels, dataset: Dataset, frame: Frame | None, spec: FieldSpec) -> tf.Tensor:
    """From uint8 [height, width, channels] to what the model takes."""
    images = framed(image, dataset, frame, spec)[None]
    return from_pixels(tf.ensure_shape(images, [1, None, None, spec.channels]), spec)[0]


def framed(image: Pixels, dataset: Dataset, frame: Frame | None, spec: FieldSpec) -> tf.Tensor:
    """All but the normalization."""
    pixels = tf.convert_to_tensor(image)
    if frame and dataset.late_resize:
        resized = dataset.late_resize.size_for(tf.shape(pixels)[:2])
        return frame.cut_resized_in_graph(pixels, resized)
    pixels = tf.convert_to_tensor(dataset.fit(pixels))
    return frame.cut_in_graph(pixels, spec) if frame else pixels
