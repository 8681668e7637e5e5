"""Where an answer came from: the last map's activations times the answer's gradients (HiResCAM)."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from pipelines.core import Schema
from pipelines.models.cpu_convolutions import quick_shapes
from pipelines.transforms.normalization import from_pixels

# From framed pixels and the index of a class or a value to a [height, width] map.
HeatmapFunction = Callable[[np.ndarray, int], np.ndarray]


def build_heatmap_function(
    network: keras.Model,
    last_map: keras.KerasTensor,
    schema: Schema,
    is_softmax: bool,
    on_cpu: bool,
) -> HeatmapFunction:
    with_map, spec = keras.Model(network.input, [last_map, network.output]), schema.fields["image"]

    def heatmap(pixels: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
        images = from_pixels(pixels[None], spec)
        with quick_shapes(on_cpu), tf.GradientTape() as tape:
            tape.watch(images)
            activations, outputs = with_map(images, training=False)
            answer = outputs[0, index]
            if is_softmax:  # It heeds only how far a class leads the others.
                answer -= tf.reduce_mean(outputs)
        return tf.nn.relu(tf.reduce_sum(activations * tape.gradient(answer, activations), -1)[0])

    signature = tf.TensorSpec(schema.image_shape, spec.pixel_type), tf.TensorSpec([], tf.int32)
    traced = tf.function(heatmap).get_concrete_function(*signature)
    return lambda pixels, index: traced(tf.constant(pixels), tf.constant(index)).numpy()
