"""One network in training, with its optimizer and the moving average (EMA) of its weights."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from pipelines.core.settings import TrainerSettings


class Learner:
    """Apply gradients to one network, with clipping, loss scaling and a moving average."""

    def __init__(
        self,
        network: keras.Model,
        optimizer: keras.Optimizer,
        settings: TrainerSettings,
        get_rate_scale: Callable[[keras.Variable], float],
        average_decay: float | None,
    ) -> None:
        """Build the optimizer's state, and the moving average if `average_decay` is set.

        `get_rate_scale` returns the factor on a variable's learning rate.
        """
        self.network = network
        self.variables = network.trainable_variables
        self.clip_norm = settings.clip_norm
        self.average_decay = average_decay
        # These are the variables that have their own learning rate, each with its factor.
        self.rate_scales = [
            (variable.value, get_rate_scale(variable))
            for variable in self.variables
            if get_rate_scale(variable) != 1
        ]

        biases_and_scales = [variable for variable in self.variables if variable.ndim < 2]
        optimizer.exclude_from_weight_decay(biases_and_scales)
        # The training step sums the replicas' gradients in one collective. Keras would sum them
        # again, so its method is replaced by one that passes them through.
        assert hasattr(optimizer, "_all_reduce_sum_gradients")
        optimizer._all_reduce_sum_gradients = list
        if settings.precision == "mixed_float16":
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        self.optimizer = optimizer
        optimizer.build(self.variables)

        self.weights = [weight.value for weight in network.weights]
        self.average: list[tf.Variable] = []
        if average_decay:
            self.average = [tf.Variable(weight, trainable=False) for weight in self.weights]

    def collect_variables(self) -> dict[str, dict[str, tf.Variable]]:
        """Return what a checkpoint holds: `weights`, `average` and `optimizer`, each by name."""
        weights = index_by_name(self.network.weights)
        # A variable's path would include the optimizer's name, whose number depends on how many
        # optimizers the process has built.
        optimizer_state = index_by_name(self.optimizer.variables, lambda variable: variable.name)
        average = dict(zip(weights, self.average, strict=False))
        return {"weights": weights, "average": average, "optimizer": optimizer_state}

    def list_frozen_names(self) -> set[str]:
        """Return the names, as in `collect_variables`, of the weights that get no gradient."""
        trained_ids = {id(variable.value) for variable in self.variables}
        weights = index_by_name(self.network.weights)
        return {name for name, weight in weights.items() if id(weight) not in trained_ids}

    def has_finite_weights(self) -> bool:
        """Return whether all weights are finite. Only that one value leaves the device."""
        float_weights = [weight for weight in self.weights if weight.dtype.is_floating]
        are_finite = [tf.reduce_all(tf.math.is_finite(weight)) for weight in float_weights]
        return bool(tf.reduce_all(are_finite))

    def reset_average(self) -> None:
        """Set the moving average, if there is one, to the current weights."""
        for average, weight in zip(self.average, self.weights, strict=False):
            average.assign(weight)

    def update(self, gradients: list[tf.Tensor], step: tf.Tensor) -> None:
        """Take one optimizer step, and update the moving average. This runs on each replica.

        `gradients` are those of the whole batch's loss, after the optimizer's loss scaling.
        """
        if self.clip_norm:
            scaled_clip_norm = self.optimizer.scale_loss(tf.constant(self.clip_norm))
            gradients, _ = tf.clip_by_global_norm(gradients, scaled_clip_norm)
        if isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer):
            # This optimizer does not count the steps that it skips, so the schedule would lag.
            iterations = self.optimizer.iterations.value
            iterations.assign(tf.cast(step, iterations.dtype))

        old_values = [tf.identity(variable) for variable, _ in self.rate_scales]
        self.optimizer.apply(gradients, self.variables)
        # An update is linear in the learning rate, so scaling the update scales the rate.
        for (variable, scale), old_value in zip(self.rate_scales, old_values, strict=True):
            variable.assign(old_value + scale * (variable - old_value))

        if self.average_decay:
            self._update_average(step)

    def _update_average(self, step: tf.Tensor) -> None:
        """Move the moving average towards the current weights."""
        # The decay starts low, so that the random initial weights are soon forgotten.
        steps_done = tf.cast(step, tf.float32)
        decay = tf.minimum(self.average_decay, (1 + steps_done) / (10 + steps_done))
        for average, weight in zip(self.average, self.weights, strict=True):
            if weight.dtype.is_floating:  # EfficientNet has an integer count among its weights.
                average.assign_add((1 - decay) * (weight - average))

    @contextmanager
    def use_weights(self, values: Sequence[Any]) -> Iterator[None]:
        """Give the network these weights within the context. An empty list changes nothing."""
        originals = [tf.identity(weight) for weight in self.weights] if values else []
        for weight, value in zip(self.weights, values, strict=False):
            weight.assign(value)
        try:
            yield
        finally:
            for weight, original in zip(self.weights, originals, strict=False):
                weight.assign(original)


def index_by_name(
    variables: Sequence[keras.Variable],
    get_name: Callable[[Any], str] = lambda variable: variable.path,
) -> dict[str, tf.Variable]:
    """Return the TensorFlow variables behind Keras variables, each under a unique name.

    Keras lets names repeat, as in two copies of one backbone. Repeats get the suffix #2, #3 and
    so on.
    """
    name_counts: Counter[str] = Counter()
    named_variables = {}
    for variable in variables:
        name = get_name(variable)
        name_counts[name] += 1
        unique_name = name if name_counts[name] == 1 else f"{name}#{name_counts[name]}"
        named_variables[unique_name] = variable.value
    return named_variables
