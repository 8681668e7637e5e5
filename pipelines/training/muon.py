"""Muon (Jordan et al., 2024) for convolution kernels, and Adam for the other variables."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule

# Each round of this quintic moves every singular value towards 1, and a rough result will do.
QUINTIC = (3.4445, -4.7750, 2.0315)
ROUNDS = 3


class MuonOptimizer(keras.optimizers.Adam):
    """Keras's own Muon leaves convolutions to Adam."""

    def __init__(
        self, rates: LearningRateSchedule, momentum: float, adam_share: float, decay: float | None
    ) -> None:
        super().__init__(rates, beta_1=0.85, beta_2=0.99, weight_decay=decay)
        self.momentum = momentum
        self.adam_share = adam_share

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        # A kernel keeps its norm, so one that starts at zero is left to Adam.
        self.kernel_velocities = {
            str(number): self.add_variable_from_reference(variable, "kernel_velocity")
            for number, variable in enumerate(variables)
            if variable.ndim == 4 and np.any(variable.numpy())
        }

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, rate: tf.Tensor) -> None:
        velocity = self.kernel_velocities.get(str(self._get_variable_index(variable)))
        if velocity is None:
            super().update_step(gradient, variable, rate * self.adam_share)
            return
        ahead = self.momentum * velocity + gradient
        self.assign(velocity, ahead)
        filters = variable.shape[-1]
        step = _orthogonalized(tf.reshape(gradient + self.momentum * ahead, [-1, filters]))
        # Under batch norm only a kernel's direction counts, so the rate is a share of its norm.
        norm = tf.norm(variable)
        moved = variable - rate * norm / filters**0.5 * tf.reshape(step, variable.shape)
        self.assign(variable, moved * (norm / tf.norm(moved)))


def _orthogonalized(matrix: tf.Tensor) -> tf.Tensor:
    a, b, c = QUINTIC
    matrix = tf.math.divide_no_nan(matrix, tf.norm(matrix))
    for _ in range(ROUNDS):
        gram = tf.matmul(matrix, matrix, transpose_a=True)
        matrix = a * matrix + matrix @ (b * gram + c * gram @ gram)
    return matrix
