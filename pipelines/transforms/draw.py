"""Random numbers keyed on the seed and on each example's place in the stream."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import tensorflow as tf

from pipelines.io import storage

PHILOX = 1
VALUES_PER_COUNTER = 4


@dataclass(eq=False)
class Draw:
    """Draws for `count` examples from place `first` on. Results have shape [count, *shape].

    Philox is a counter-based generator. Each example owns a fixed range of counters, so what
    it draws does not depend on the batch size, or on which worker holds it.
    """

    seed: int
    first: tf.Tensor
    count: tf.Tensor
    name: str = ""
    epoch_size: int = 1
    calls: int = field(default=0, init=False)

    def fork(self, name: str) -> "Draw":
        """An independent stream, so that adding a transform leaves the others' draws alone."""
        return replace(self, name=f"{self.name}/{name}")

    def epochs(self) -> tf.Tensor:
        """The pass over the data that each example belongs to."""
        places = tf.cast(self.first, tf.int64) + tf.range(tf.cast(self.count, tf.int64))
        return places // self.epoch_size

    def uniform(self, low: float = 0.0, high: float = 1.0, shape: Sequence[int] = ()) -> tf.Tensor:
        return low + (high - low) * self._values(tf.raw_ops.StatelessRandomUniformV2, shape)

    def normal(self, shape: Sequence[int] = ()) -> tf.Tensor:
        return self._values(tf.raw_ops.StatelessRandomNormalV2, shape)

    def bernoulli(self, probability: float) -> tf.Tensor:
        return self.uniform() < probability

    def integer(self, choices: int, shape: Sequence[int] = ()) -> tf.Tensor:
        """From 0 to choices - 1."""
        return tf.minimum(tf.cast(self.uniform(0, choices, shape), tf.int32), choices - 1)

    def _values(self, generate: Callable[..., tf.Tensor], shape: Sequence[int]) -> tf.Tensor:
        self.calls += 1
        key = int(storage.digest([self.seed, self.name, self.calls])[:15], 16)
        size = math.prod(shape)
        counters = math.ceil(size / VALUES_PER_COUNTER)
        counter = tf.cast(self.first, tf.int64) * tf.constant([counters, 0], tf.int64)
        values = generate(
            shape=[tf.cast(self.count, tf.int32), counters * VALUES_PER_COUNTER],
            key=tf.constant([key], tf.uint64),
            counter=tf.cast(counter, tf.uint64),
            alg=PHILOX,
        )
        return tf.reshape(values[:, :size], [-1, *shape])


class CompiledDraw(Draw):
    """The same numbers under XLA, which has the same bits but makes other floats of them."""

    def uniform(self, low: float = 0.0, high: float = 1.0, shape: Sequence[int] = ()) -> tf.Tensor:
        return low + (high - low) * self._values(_uniform_from_bits, shape)

    def normal(self, shape: Sequence[int] = ()) -> tf.Tensor:
        return self._values(_normal_from_bits, shape)


def _uniform_from_bits(**stream: Any) -> tf.Tensor:
    """The low 23 bits, as TensorFlow's own kernel takes them."""
    bits = tf.raw_ops.StatelessRandomUniformFullIntV2(**stream, dtype=tf.int32)
    return tf.cast(bits & 0x7FFFFF, tf.float32) / (1 << 23)


def _normal_from_bits(**stream: Any) -> tf.Tensor:
    """Box and Muller's, from each two neighbours."""
    first, second = tf.unstack(tf.reshape(_uniform_from_bits(**stream), [-1, 2]), axis=1)
    radius, angle = tf.sqrt(-2 * tf.math.log(tf.maximum(first, 1e-7))), 2 * math.pi * second
    pairs = tf.stack([radius * tf.sin(angle), radius * tf.cos(angle)], axis=1)
    return tf.reshape(pairs, stream["shape"])
