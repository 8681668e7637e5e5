"""Heatmaps, which show where in an image an answer came from."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from pipelines.core import Schema
from pipelines.models.cpu_convolutions import quick_shapes
from pipelines.models.vit import recording_attention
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
        with quick_shapes(on_cpu), recording_attention() as attention, tf.GradientTape() as tape:
            tape.watch(images)
            activations, outputs = with_map(images, training=False)
            answer = outputs[0, index]
            if is_softmax:  # It heeds only how far a class leads the others.
                answer -= tf.reduce_mean(outputs)
        gradient, attention_gradients = tape.gradient(answer, [activations, attention])
        if gradient is not None:  # HiResCAM
            return tf.nn.relu(tf.reduce_sum(activations * gradient, -1)[0])
        # The answer comes from a transformer's class token, and not from its last map.
        relevance = attention_rollout(attention, attention_gradients)
        return _concentrate(tf.reshape(relevance, tf.shape(activations)[1:3]))

    signature = tf.TensorSpec(schema.image_shape, spec.pixel_type), tf.TensorSpec([], tf.int32)
    traced = tf.function(heatmap).get_concrete_function(*signature)
    return lambda pixels, index: traced(tf.constant(pixels), tf.constant(index)).numpy()


def attention_rollout(attention: list[tf.Tensor], gradients: list[tf.Tensor]) -> tf.Tensor:
    """Return each patch's relevance to the class token (Chefer, Gur and Wolf, 2021).

    Each block has [1, heads, tokens, tokens] weights, and the answer's gradient for them.
    Relevance flows back through the attention that raises the answer, and through the skips.
    """
    relevance = tf.one_hot([0], tf.shape(attention[0])[-1])
    for weights, gradient in zip(attention[::-1], gradients[::-1], strict=True):
        flow = tf.reduce_mean(tf.nn.relu(weights * gradient)[0], axis=0)
        relevance += relevance @ flow
    return relevance[0, 1:]


def _concentrate(heat: tf.Tensor) -> tf.Tensor:
    """Blur and square a [height, width] map, so that an object outweighs a lone patch.

    Transformers keep notes in a few patches of plain background, which draw much attention.
    """
    kernel = np.outer([1, 2, 1], [1, 2, 1]).astype(np.float32)[..., None, None]
    return tf.nn.conv2d(heat[None, ..., None], kernel, 1, "SAME")[0, ..., 0] ** 2
