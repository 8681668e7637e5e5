"""Muon (Jordan et al., 2024) for convolution kernels, and Adam or SGD for the other variables.

Keras's own Muon leaves convolutions to Adam.
"""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule

from pipelines.core import UserError

# Each Newton-Schulz step applies this quintic, which moves every singular value towards 1. A rough
# result is enough, so there are few steps.
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 3
ADAM_BETAS = (0.85, 0.99)
SGD_MOMENTUM = 0.85


class MuonOptimizer(keras.optimizers.Optimizer):
    """Update convolution kernels by Muon, which keeps their norms, and other variables by Adam.

    Adam's learning rate is `adam_rate_scale` times the schedule's.
    """

    def __init__(
        self,
        rates: LearningRateSchedule,
        momentum: float,
        adam_rate_scale: float,
        weight_decay: float | None,
    ) -> None:
        """Store the learning rate schedule, Muon's momentum, and Adam's factor on the rate."""
        super().__init__(learning_rate=rates, weight_decay=weight_decay)
        self.momentum = momentum
        self.adam_rate_scale = adam_rate_scale

    def build(self, variables: Sequence[keras.Variable]) -> None:
        """Create the optimizer's state. Raise a UserError if a kernel is all zeros."""
        if self.built:
            return
        super().build(variables)

        kernels = [variable for variable in variables if _is_conv_kernel(variable)]
        if not all(np.any(kernel.numpy()) for kernel in kernels):
            raise UserError(
                "The Muon optimizer keeps each kernel's norm, so it cannot train this model, which "
                "has a kernel that starts at zero. Use optimizer=adamw."
            )

        self.velocities = [
            self.add_variable_from_reference(variable, "velocity") for variable in variables
        ]
        # For a kernel, this holds its norm at the first step. For any other variable, it holds
        # Adam's mean square of the gradient.
        self.magnitudes = [self._add_magnitude(variable) for variable in variables]

    def _add_magnitude(self, variable: keras.Variable) -> keras.Variable:
        """Create a variable's entry of `magnitudes`, under the name that checkpoints store."""
        shape = () if _is_conv_kernel(variable) else variable.shape
        return self.add_variable(shape, name=f"{variable.path.replace('/', '_')}_size")

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, rate: tf.Tensor) -> None:
        """Update a convolution kernel by Muon, and any other variable by Adam or SGD."""
        index = self._get_variable_index(variable)
        if _is_conv_kernel(variable):
            self._update_kernel(gradient, variable, rate, index)
        else:
            self._update_non_kernel(gradient, variable, rate, index)

    def _update_kernel(
        self, gradient: tf.Tensor, kernel: tf.Variable, rate: tf.Tensor, index: int
    ) -> None:
        """Move a kernel along its orthogonalized Nesterov momentum, and restore its norm."""
        velocity = self.velocities[index]
        saved_norm = self.magnitudes[index]
        norm = tf.where(saved_norm > 0, saved_norm, tf.norm(kernel))
        filters = kernel.shape[-1]

        new_velocity = self.momentum * velocity + gradient
        nesterov = tf.reshape(gradient + self.momentum * new_velocity, [-1, filters])
        direction = _orthogonalize(nesterov)
        # Before batch norm only a kernel's direction matters, so the rate is relative to its norm.
        moved = kernel - rate * norm / filters**0.5 * tf.reshape(direction, kernel.shape)

        self.assign(saved_norm, norm)
        self.assign(velocity, new_velocity)
        self.assign(kernel, moved * tf.math.divide_no_nan(norm, tf.norm(moved)))

    def _update_non_kernel(
        self, gradient: tf.Tensor, variable: tf.Variable, rate: tf.Tensor, index: int
    ) -> None:
        """Take an Adam step on a variable that is not a convolution kernel."""
        velocity = self.velocities[index]
        mean_square = self.magnitudes[index]
        beta1, beta2 = ADAM_BETAS
        step = tf.cast(self.iterations + 1, tf.float32)

        self.assign_add(velocity, (1 - beta1) * (gradient - velocity))
        self.assign_add(mean_square, (1 - beta2) * (tf.square(gradient) - mean_square))
        rate *= self.adam_rate_scale * tf.sqrt(1 - beta2**step) / (1 - beta1**step)
        self.assign_sub(variable, rate * velocity / (tf.sqrt(mean_square) + 1e-7))


class MuonWithSGD(MuonOptimizer):
    """Update convolution kernels by Muon, and other variables by SGD with Nesterov momentum.

    The gradients of batch norm's biases are multiplied by `bias_scale`, and those of the remaining
    variables by `head_scale`. Both then get an L2 penalty.
    """

    def __init__(
        self,
        rates: LearningRateSchedule,
        momentum: float,
        bias_scale: float,
        head_scale: float,
        l2_penalty: float,
    ) -> None:
        """Store the momentum, the rate factors of the biases and the head, and the L2 penalty."""
        super().__init__(rates, momentum, adam_rate_scale=0, weight_decay=None)
        self.bias_scale = bias_scale
        self.head_scale = head_scale
        self.l2_penalty = l2_penalty

    def _update_non_kernel(
        self, gradient: tf.Tensor, variable: tf.Variable, rate: tf.Tensor, index: int
    ) -> None:
        """Take a Nesterov SGD step on a variable that is not a convolution kernel."""
        is_norm_bias = self._trainable_variables[index].name == "beta"
        scale = self.bias_scale if is_norm_bias else self.head_scale
        total_gradient = scale * gradient + self.l2_penalty * variable

        new_velocity = SGD_MOMENTUM * self.velocities[index] + total_gradient
        self.assign(self.velocities[index], new_velocity)
        self.assign_sub(variable, rate * (total_gradient + SGD_MOMENTUM * new_velocity))


def _is_conv_kernel(variable: keras.Variable | tf.Variable) -> bool:
    """Return whether a variable has four dimensions, as a convolution kernel does."""
    return len(variable.shape) == 4


def _orthogonalize(matrix: tf.Tensor) -> tf.Tensor:
    """Return the matrix with its singular values moved close to 1, by Newton-Schulz iteration."""
    if matrix.shape[0] < matrix.shape[1]:
        # The transpose gives the same result with a smaller Gram matrix.
        return tf.transpose(_orthogonalize(tf.transpose(matrix)))

    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    matrix = tf.math.divide_no_nan(matrix, tf.norm(matrix))
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = tf.matmul(matrix, matrix, transpose_a=True)
        matrix = a * matrix + matrix @ (b * gram + c * gram @ gram)
    return matrix
