"""Stateless random numbers, keyed on the seed and on each example's position in the data stream."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import tensorflow as tf

from pipelines.io import storage

PHILOX = 1  # TensorFlow's id for the algorithm
VALUES_PER_COUNTER = 4


@dataclass(eq=False)
class Draw:
    """The source of random numbers for one batch. Every result has the shape [count, *shape].

    It uses Philox, a counter-based generator. Each example owns a fixed range of counters, so its
    numbers do not depend on the batch size, or on which worker holds it.
    """

    seed: int
    first: tf.Tensor  # the position of the batch's first example in the data stream
    count: tf.Tensor  # the count of examples in the batch
    name: str = ""  # each name gives independent numbers
    epoch_size: int = 1  # the count of examples in an epoch
    calls: int = field(default=0, init=False)  # each call gives independent numbers

    def fork(self, name: str) -> "Draw":
        """Return an independent source, so that adding a transform changes no other's numbers."""
        return replace(self, name=f"{self.name}/{name}")

    def compute_epochs(self) -> tf.Tensor:
        """Return the index of the epoch that each example belongs to."""
        positions = tf.cast(self.first, tf.int64) + tf.range(tf.cast(self.count, tf.int64))
        return positions // self.epoch_size

    def uniform(self, low: float = 0.0, high: float = 1.0, shape: Sequence[int] = ()) -> tf.Tensor:
        """Draw floats uniformly from `low` up to `high`."""
        return low + (high - low) * self._generate(tf.raw_ops.StatelessRandomUniformV2, shape)

    def normal(self, shape: Sequence[int] = ()) -> tf.Tensor:
        """Draw floats from the standard normal distribution."""
        return self._generate(tf.raw_ops.StatelessRandomNormalV2, shape)

    def bernoulli(self, probability: float) -> tf.Tensor:
        """Draw one boolean for each example, which is true with this probability."""
        return self.uniform() < probability

    def integer(self, choices: int, shape: Sequence[int] = ()) -> tf.Tensor:
        """Draw integers uniformly from 0 to `choices - 1`."""
        return tf.minimum(tf.cast(self.uniform(0, choices, shape), tf.int32), choices - 1)

    def _generate(self, random_op: Callable[..., tf.Tensor], shape: Sequence[int]) -> tf.Tensor:
        """Run a stateless random op on this batch's counters, with a new key for each call."""
        self.calls += 1
        key = int(storage.compute_digest([self.seed, self.name, self.calls])[:15], 16)

        values_per_example = math.prod(shape)
        counters_per_example = math.ceil(values_per_example / VALUES_PER_COUNTER)
        counter = tf.cast(self.first, tf.int64) * tf.constant([counters_per_example, 0], tf.int64)

        values = random_op(
            shape=[tf.cast(self.count, tf.int32), counters_per_example * VALUES_PER_COUNTER],
            key=tf.constant([key], tf.uint64),
            counter=tf.cast(counter, tf.uint64),
            alg=PHILOX,
        )
        return tf.reshape(values[:, :values_per_example], [-1, *shape])


class CompiledDraw(Draw):
    """A `Draw` that gives the same numbers under XLA as a plain one gives outside it.

    XLA generates the same random bits, but converts them to floats differently. So this class does
    the conversion itself.
    """

    def uniform(self, low: float = 0.0, high: float = 1.0, shape: Sequence[int] = ()) -> tf.Tensor:
        """Return uniform random numbers from `low` to `high`, one row for each example."""
        return low + (high - low) * self._generate(_generate_uniform, shape)

    def normal(self, shape: Sequence[int] = ()) -> tf.Tensor:
        """Return standard normal random numbers, one row for each example."""
        return self._generate(_generate_normal, shape)


def _generate_uniform(**op_arguments: Any) -> tf.Tensor:
    """Return floats in [0, 1) from random integers' low 23 bits, as TensorFlow's kernel does."""
    bits = tf.raw_ops.StatelessRandomUniformFullIntV2(**op_arguments, dtype=tf.int32)
    return tf.cast(bits & 0x7FFFFF, tf.float32) / (1 << 23)


def _generate_normal(**op_arguments: Any) -> tf.Tensor:
    """Return standard normal floats, by the Box-Muller transform of each pair of uniform ones."""
    uniform_pairs = tf.reshape(_generate_uniform(**op_arguments), [-1, 2])
    first, second = tf.unstack(uniform_pairs, axis=1)

    radius = tf.sqrt(-2 * tf.math.log(tf.maximum(first, 1e-7)))
    angle = 2 * math.pi * second
    normal_pairs = tf.stack([radius * tf.sin(angle), radius * tf.cos(angle)], axis=1)
    return tf.reshape(normal_pairs, op_arguments["shape"])
