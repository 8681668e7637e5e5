"""One network in training: its optimizer, and the average of its weights."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from pipelines.core.settings import TrainerSettings


class Learner:
    def __init__(
        self,
        network: keras.Model,
        optimizer: keras.Optimizer,
        settings: TrainerSettings,
        rate_scale: Callable[[keras.Variable], float],
        average_decay: float | None,
    ) -> None:
        self.network = network
        self.variables = network.trainable_variables
        self.clip_norm = settings.clip_norm
        self.average_decay = average_decay
        self.slowed = [(v.value, rate_scale(v)) for v in self.variables if rate_scale(v) != 1]
        optimizer.exclude_from_weight_decay([v for v in self.variables if v.ndim < 2])
        # The step sums the replicas' gradients, in one collective. Keras would sum them again.
        assert hasattr(optimizer, "_all_reduce_sum_gradients")
        optimizer._all_reduce_sum_gradients = list
        if settings.precision == "mixed_float16":
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        self.optimizer = optimizer
        optimizer.build(self.variables)
        self.weights = [weight.value for weight in network.weights]
        self.average = [tf.Variable(w, trainable=False) for w in self.weights if average_decay]

    def state(self) -> dict[str, dict[str, tf.Variable]]:
        weights = by_name(self.network.weights)
        # An optimizer's own name is numbered by how many came before it.
        slots = by_name(self.optimizer.variables, lambda variable: variable.name)
        average = dict(zip(weights, self.average, strict=False))
        return {"weights": weights, "average": average, "optimizer": slots}

    def is_finite(self) -> bool:
        """Of the weights. Only the answer leaves the device."""
        with_numbers = (weight for weight in self.weights if weight.dtype.is_floating)
        return bool(tf.reduce_all([tf.reduce_all(tf.math.is_finite(w)) for w in with_numbers]))

    def restart_average(self) -> None:
        for average, weight in zip(self.average, self.weights, strict=False):
            average.assign(weight)

    def update(self, gradients: list[tf.Tensor], step: tf.Tensor) -> None:
        """On each replica, with the whole batch's gradient of the optimizer's scaled loss."""
        if self.clip_norm:
            limit = self.optimizer.scale_loss(tf.constant(self.clip_norm))
            gradients, _ = tf.clip_by_global_norm(gradients, limit)
        if isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer):
            # It does not count the steps that it skips, and the schedule would fall behind.
            count = self.optimizer.iterations.value
            count.assign(tf.cast(step, count.dtype))
        before = [tf.identity(variable) for variable, _ in self.slowed]
        self.optimizer.apply(gradients, self.variables)
        # An update is linear in the rate, so a share of it is that of a lower rate.
        for (variable, scale), old in zip(self.slowed, before, strict=True):
            variable.assign(old + scale * (variable - old))
        if self.average_decay:
            # Short at first, so that the random start is soon forgotten.
            done = tf.cast(step, tf.float32)
            decay = tf.minimum(self.average_decay, (1 + done) / (10 + done))
            for average, weight in zip(self.average, self.weights, strict=True):
                if weight.dtype.is_floating:  # EfficientNet keeps a count among its weights
                    average.assign_add((1 - decay) * (weight - average))

    @contextmanager
    def holding(self, values: Sequence[Any]) -> Iterator[None]:
        """The network has these weights for a while, if there are any."""
        own = [tf.identity(weight) for weight in self.weights] if values else []
        for weight, value in zip(self.weights, values, strict=False):
            weight.assign(value)
        try:
            yield
        finally:
            for weight, value in zip(self.weights, own, strict=False):
                weight.assign(value)


def by_name(
    variables: Sequence[keras.Variable], name_of: Callable[[Any], str] = lambda each: each.path
) -> dict[str, tf.Variable]:
    """Keras lets names repeat, as in two copies of one backbone, so later ones are numbered."""
    seen: Counter[str] = Counter()
    named = {}
    for name, variable in zip(map(name_of, variables), variables, strict=True):
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name}#{seen[name]}"] = variable.value
    return named
