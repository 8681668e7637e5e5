"""The validation steps on one image, as ops that can be exported."""

import tensorflow as tf

from pipelines.core.fields import FieldSpec
from pipelines.datasets.base import Dataset
from pipelines.transforms.framing import Frame
from pipelines.transforms.normalization import normalization_of
from pipelines.transforms.resizing import Pixels


def preprocess(image: Pixels, dataset: Dataset, frame: Frame | None, spec: FieldSpec) -> tf.Tensor:
    """From uint8 [height, width, channels] to what the model takes."""
    pixels = tf.convert_to_tensor(image)
    if frame and dataset.late_resize:
        pixels = frame.cut_resized_in_graph(
            pixels, dataset.late_resize.size_for(tf.shape(pixels)[:2])
        )
    else:
        pixels = tf.convert_to_tensor(dataset.fit(pixels))
        pixels = frame.cut_in_graph(pixels, spec) if frame else pixels
    images = tf.ensure_shape(tf.cast(pixels, tf.float32)[None], [1, None, None, spec.channels])
    # This form takes any shape, and has no matrix product for a GPU to round.
    return normalization_of(spec).normalized_within(images, tf.constant(True))[0]
