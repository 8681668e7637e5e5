"""Batch norm that trains with TensorFlow's fused kernel, where Keras's takes a dozen ops."""

import keras
import tensorflow as tf
from keras import layers

MOMENTUM = 0.9  # Keras's 0.99, or MobileNetV3's 0.999, leaves the statistics behind in a short run


class BatchNormalization(layers.BatchNormalization):
    # Saved as Keras's layer, whose weights and results it has, so an export needs only Keras.
    __module__ = "keras.layers"

    def call(self, inputs: tf.Tensor, training: bool | None = None, mask: None = None) -> tf.Tensor:
        if not (training and self.trainable and inputs.ndim == 4) or self.synchronized:
            return super().call(inputs, training)
        ones = tf.ones(inputs.shape[-1])
        # It takes 16-bit maps too, and keeps its sums in float32.
        outputs, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(
            tf.cast(inputs, self.compute_dtype),
            self.gamma if self.scale else ones,
            self.beta if self.center else 0 * ones,
            epsilon=self.epsilon,
        )
        count = tf.cast(tf.reduce_prod(tf.shape(inputs)[:3]), tf.float32)
        for moving, now in (
            (self.moving_mean, mean),
            (self.moving_variance, unbiased * (1 - 1 / count)),
        ):
            moving.assign(self.momentum * moving + (1 - self.momentum) * now)
        return outputs


def adopt(model: keras.Model) -> None:
    """Gives a published network's layers this kernel, and statistics that keep up."""
    for layer in model._flatten_layers():
        if type(layer) is layers.BatchNormalization and layer.axis in (-1, 3):
            layer.__class__, layer.momentum = BatchNormalization, min(layer.momentum, MOMENTUM)
