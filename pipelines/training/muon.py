"""Muon (Jordan et al., 2024) for convolution kernels, and Adam or SGD for the other variables.

Keras's own Muon leaves convolutions to Adam.
"""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule

from pipelines.core import UserError

# Each round of this quintic moves every singular value towards 1, and a rough result will do.
QUINTIC = (3.4445, -4.7750, 2.0315)
ROUNDS = 3
ADAM_BETAS = (0.85, 0.99)
SGD_MOMENTUM = 0.85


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
        shapes = ((v.path.replace("/", "_"), () if v.ndim == 4 else v.shape) for v in variables)
        self.sizes = [self.add_variable(shape, name=f"{name}_size") for name, shape in shapes]

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, rate: tf.Tensor) -> None:
        number = self._get_variable_index(variable)
        velocity, size = self.velocities[number], self.sizes[number]
        if len(variable.shape) == 4:
            # Under batch norm only a kernel's direction counts, so the rate is a share of its norm.
            norm, filters = tf.where(size > 0, size, tf.norm(variable)), variable.shape[-1]
            ahead = self.momentum * velocity + gradient
            step = _orthogonalized(tf.reshape(gradient + self.momentum * ahead, [-1, filters]))
            moved = variable - rate * norm / filters**0.5 * tf.reshape(step, variable.shape)
            self.assign(size, norm)
            self.assign(velocity, ahead)
            self.assign(variable, moved * tf.math.divide_no_nan(norm, tf.norm(moved)))
        else:
            self._update_other(gradient, variable, rate, number)

    def _update_other(
        self, gradient: tf.Tensor, variable: tf.Variable, rate: tf.Tensor, number: int
    ) -> None:
        velocity, size = self.velocities[number], self.sizes[number]
        (first, second), steps = ADAM_BETAS, tf.cast(self.iterations + 1, tf.float32)
        self.assign_add(velocity, (1 - first) * (gradient - velocity))
        self.assign_add(size, (1 - second) * (tf.square(gradient) - size))
        rate *= self.adam_share * tf.sqrt(1 - second**steps) / (1 - first**steps)
        self.assign_sub(variable, rate * velocity / (tf.sqrt(size) + 1e-7))


class MuonWithSGD(MuonOptimizer):
    """The other variables learn by Nesterov's momentum, and all of them decay."""

    def __init__(
        self,
        rates: LearningRateSchedule,
        momentum: float,
        bias_share: float,
        head_share: float,
        decay: float,
    ) -> None:
        super().__init__(rates, momentum, adam_share=0, decay=None)
        self.bias_share, self.head_share, self.decay = bias_share, head_share, decay

    def _update_other(
        self, gradient: tf.Tensor, variable: tf.Variable, rate: tf.Tensor, number: int
    ) -> None:
        is_norms = self._trainable_variables[number].name == "beta"
        pull = (self.bias_share if is_norms else self.head_share) * gradient + self.decay * variable
        ahead = SGD_MOMENTUM * self.velocities[number] + pull
        self.assign(self.velocities[number], ahead)
        self.assign_sub(variable, rate * (pull + SGD_MOMENTUM * ahead))


def _orthogonalized(matrix: tf.Tensor) -> tf.Tensor:
    if matrix.shape[0] < matrix.shape[1]:  # the same, by way of the smaller square
        return tf.transpose(_orthogonalized(tf.transpose(matrix)))
    a, b, c = QUINTIC
    matrix = tf.math.divide_no_nan(matrix, tf.norm(matrix))
    for _ in range(ROUNDS):
        gram = tf.matmul(matrix, matrix, transpose_a=True)
        matrix = a * matrix + matrix @ (b * gram + c * gram @ gram)
    return matrix
