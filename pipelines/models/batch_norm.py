"""Batch norm that trains with TensorFlow's fused kernel, where Keras's layer takes a dozen ops."""

import keras
import tensorflow as tf
from keras import layers

# With Keras's 0.99, or MobileNetV3's 0.999, the moving statistics lag behind in a short run.
MOMENTUM = 0.9


class BatchNormalization(layers.BatchNormalization):
    """Keras's batch norm, with the fused kernel for training on [batch, height, width, depth]."""

    # The layer is saved as Keras's own, which has the same weights and results. An exported model
    # then needs only Keras.
    __module__ = "keras.layers"

    def call(self, inputs: tf.Tensor, training: bool | None = None, mask: None = None) -> tf.Tensor:
        """Normalize as Keras does, but use TensorFlow's faster fused kernel in training."""
        if not (training and self.trainable and inputs.ndim == 4) or self.synchronized:
            return super().call(inputs, training)

        ones = tf.ones(inputs.shape[-1])
        # The fused kernel also takes 16-bit inputs, and keeps its sums in float32.
        outputs, mean, unbiased_variance = tf.compat.v1.nn.fused_batch_norm(
            tf.cast(inputs, self.compute_dtype),
            self.gamma if self.scale else ones,
            self.beta if self.center else 0 * ones,
            epsilon=self.epsilon,
        )

        # Keras's layer tracks the biased variance.
        count = tf.cast(tf.reduce_prod(tf.shape(inputs)[:3]), tf.float32)
        variance = unbiased_variance * (1 - 1 / count)
        for moving, current in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(self.momentum * moving + (1 - self.momentum) * current)
        return outputs


def use_fused_batch_norm(model: keras.Model) -> None:
    """Switch a model's batch-norm layers to the fused kernel, and cap their momentum, in place."""
    for layer in model._flatten_layers():
        if type(layer) is layers.BatchNormalization and layer.axis in (-1, 3):
            layer.__class__ = BatchNormalization
            layer.momentum = min(layer.momentum, MOMENTUM)
