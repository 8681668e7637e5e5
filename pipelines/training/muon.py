"""Muon (Jordan et al., 2024) for convolution kernels, and Adam for the other variables.

Keras's own Muon leaves convolutions to Adam.
"""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule

from pipelines.core.errors import UserError

# Each round of this quintic moves every singular value towards 1, and a rough result will do.
QUINTIC = (3.4445, -4.7750, 2.0315)
ROUNDS = 3
ADAM_BETAS = (0.85, 0.99)


class MuonOptimizer(keras.optimizers.Optimizer):
    def __init__(
        self, rates: LearningRateSchedule, momentum: float, adam_share: float, decay: float | None
    ) -> None:
        super().__init__(learning_rate=rates, weight_decay=decay)
        self.momentum = momentum
        self.adam_share = adam_share

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        if not all(np.any(v.numpy()) for v in variables if v.ndim == 4):
            raise UserError(
                "optimizer=muon keeps each kernel's norm, and this model has one that starts at "
                "zero. Use optimizer=adamw."
            )
        self.velocities = [self.add_variable_from_reference(v, "velocity") for v in variables]
        # A kernel's norm as the first step finds it, or else Adam's mean square of the gradient.
        self.sizes = [
            self.add_variable(
                () if v.ndim == 4 else v.shape, name=f"{v.path}_size".replace("/", "_")
            )
            for v in variables
        ]

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, rate: tf.Tensor) -> None:
        number = self._get_variable_index(variable)
        step = self._turn if len(variable.shape) == 4 else self._adam
        step(gradient, variable, rate, self.velocities[number], self.sizes[number])

    def _turn(
        self,
        gradient: tf.Tensor,
        kernel: tf.Variable,
        rate: tf.Tensor,
        velocity: keras.Variable,
        kept_norm: keras.Variable,
    ) -> None:
        """Under batch norm only a kernel's direction counts, so the rate is a share of its norm."""
        norm = tf.where(kept_norm > 0, kept_norm, tf.norm(kernel))
        ahead = self.momentum * velocity + gradient
        filters = kernel.shape[-1]
        step = _orthogonalized(tf.reshape(gradient + self.momentum * ahead, [-1, filters]))
        moved = kernel - rate * norm / filters**0.5 * tf.reshape(step, kernel.shape)
        self.assign(kept_norm, norm)
        self.assign(velocity, ahead)
        self.assign(kernel, moved * tf.math.divide_no_nan(norm, tf.norm(moved)))

    def _adam(
        self,
        gradient: tf.Tensor,
        variable: tf.Variable,
        rate: tf.Tensor,
        mean: keras.Variable,
        square: keras.Variable,
    ) -> None:
        first, second = ADAM_BETAS
        self.assign_add(mean, (1 - first) * (gradient - mean))
        self.assign_add(square, (1 - second) * (tf.square(gradient) - square))
        steps = tf.cast(self.iterations + 1, tf.float32)
        rate *= self.adam_share * tf.sqrt(1 - second**steps) / (1 - first**steps)
        self.assign_sub(variable, rate * mean / (tf.sqrt(square) + 1e-7))


def _orthogonalized(matrix: tf.Tensor) -> tf.Tensor:
    if matrix.shape[0] < matrix.shape[1]:  # the same, by way of the smaller square
        return tf.transpose(_orthogonalized(tf.transpose(matrix)))
    a, b, c = QUINTIC
    matrix = tf.math.divide_no_nan(matrix, tf.norm(matrix))
    for _ in range(ROUNDS):
        gram = tf.matmul(matrix, matrix, transpose_a=True)
        matrix = a * matrix + matrix @ (b * gram + c * gram @ gram)
    return matrix
