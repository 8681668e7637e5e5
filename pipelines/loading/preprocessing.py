"""The validation steps on one image, as ops that can be exported."""

from pathlib import Path

import tensorflow as tf

from pipelines.datasets.base import Dataset
from pipelines.schema import NormalizationName, Schema
from pipelines.transforms.normalization import NORMALIZATIONS


def preprocess(image: tf.Tensor, dataset: Dataset, schema: Schema, framed: bool) -> tf.Tensor:
    """From uint8 [height, width, channels] to a finished batch of one."""
    image = tf.convert_to_tensor(dataset.fit(image))
    frame = dataset.frame(lambda: schema.fixed_size)
    if framed and frame:
        image = tf.ensure_shape(frame.cut_in_graph(image), schema.image_shape)
    images = tf.cast(image, tf.float32)[None]
    # This form takes any shape, and has no matrix product for a GPU to round.
    return NORMALIZATIONS[schema.normalization].normalized_within(images, tf.constant(True))


def preprocess_file(
    path: Path, dataset: Dataset, normalization: NormalizationName | None
) -> tf.Tensor:
    image = dataset.decoder.read(path)
    frame = dataset.frame(lambda: (image.shape[0], image.shape[1]))
    schema = Schema(
        kinds={},
        size=frame.size if frame else None,
        channels=dataset.channels,
        normalization=normalization or dataset.normalization,
    )
    return preprocess(tf.constant(image), dataset, schema, framed=True)[0]
