"""Computing heatmaps, which show the parts of an image that a prediction came from."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from pipelines.core import Schema
from pipelines.models.cpu_convolutions import use_fast_cpu_convolutions
from pipelines.models.vit import record_attention
from pipelines.transforms.normalization import from_pixels

# Takes one framed image's pixels and the index of a class or a value. Returns [height, width] heat.
HeatmapFunction = Callable[[np.ndarray, int], np.ndarray]


def trace_heatmap_function(
    network: keras.Model,
    last_feature_map: keras.KerasTensor,
    schema: Schema,
    is_softmax: bool,
    on_cpu: bool,
) -> HeatmapFunction:
    """Return a traced function that computes the heatmap of one of the network's outputs.

    The method is HiResCAM, or attention rollout for a transformer that predicts from its class
    token. The heatmap has the size of the last feature map.
    """
    network_with_features = keras.Model(network.input, [last_feature_map, network.output])
    spec = schema.fields["image"]

    def compute_heatmap(pixels: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
        """Return a map of how much each region of one image raises the output at `index`."""
        images = from_pixels(pixels[None], spec)
        with (
            use_fast_cpu_convolutions(on_cpu),
            record_attention() as attention,
            tf.GradientTape() as tape,
        ):
            tape.watch(images)
            activations, outputs = network_with_features(images, training=False)
            explained_output = outputs[0, index]
            if is_softmax:  # A softmax depends only on how far a logit is above the others.
                explained_output -= tf.reduce_mean(outputs)
        gradient, attention_gradients = tape.gradient(explained_output, [activations, attention])

        if gradient is not None:  # HiResCAM
            return tf.nn.relu(tf.reduce_sum(activations * gradient, -1)[0])

        # The output comes from a transformer's class token, and not from its last feature map.
        relevance = compute_attention_rollout(attention, attention_gradients)
        return _blur_and_square(tf.reshape(relevance, tf.shape(activations)[1:3]))

    signature = tf.TensorSpec(schema.image_shape, spec.pixel_type), tf.TensorSpec([], tf.int32)
    traced = tf.function(compute_heatmap).get_concrete_function(*signature)
    return lambda pixels, index: traced(tf.constant(pixels), tf.constant(index)).numpy()


def compute_attention_rollout(attention: list[tf.Tensor], gradients: list[tf.Tensor]) -> tf.Tensor:
    """Return each patch's relevance to the class token (Chefer, Gur and Wolf, 2021).

    `attention` has each block's [1, heads, tokens, tokens] weights, and `gradients` has the
    output's gradient for them. Relevance flows back through the attention that raises the output,
    and through the skip connections.
    """
    relevance = tf.one_hot([0], tf.shape(attention[0])[-1])  # Token 0 is the class token.
    for weights, gradient in zip(attention[::-1], gradients[::-1], strict=True):
        flow = tf.reduce_mean(tf.nn.relu(weights * gradient)[0], axis=0)
        relevance += relevance @ flow
    return relevance[0, 1:]


def _blur_and_square(heatmap: tf.Tensor) -> tf.Tensor:
    """Blur and square a [height, width] heatmap, so that an object outweighs a single patch.

    Transformers store information in a few patches of plain background, which get much attention.
    """
    kernel = np.outer([1, 2, 1], [1, 2, 1]).astype(np.float32)[..., None, None]
    blurred = tf.nn.conv2d(heatmap[None, ..., None], kernel, 1, "SAME")[0, ..., 0]
    return blurred**2
