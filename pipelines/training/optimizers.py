"""The settings of the optimizers and of the learning-rate schedule, which build Keras objects."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import keras
import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule
from pydantic import NonNegativeFloat

from pipelines.core import Fraction, Probability
from pipelines.training.muon import MuonOptimizer, MuonWithSGD


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Raise the learning rate linearly to its peak, and then decay it.

    `warmup` is a fraction of the run's steps. `final` is the last rate, as a fraction of the peak.
    """

    decay: Literal["cosine", "linear", "none"] = "cosine"
    warmup: Fraction = 0.15
    final: Probability = 0.0

    def compute_fraction(
        self, step: tf.Tensor, steps: tf.Tensor, warmup_steps: tf.Tensor
    ) -> tf.Tensor:
        """Return the learning rate at a step as a fraction of the peak, in a run of this length."""
        # Keras's own warm-up would waste the first step at a rate of 0.
        warmup_factor = tf.minimum(1.0, (step + 1) / tf.maximum(warmup_steps, 1))
        if self.decay == "none":
            return warmup_factor

        progress = tf.maximum(step - warmup_steps, 0) / (steps - warmup_steps)
        remaining = 1 - progress if self.decay == "linear" else (1 + tf.cos(math.pi * progress)) / 2
        return warmup_factor * (self.final + (1 - self.final) * remaining)


class LearningRate(LearningRateSchedule):
    """A Schedule in the form that Keras takes, for one peak rate."""

    def __init__(self, schedule: Schedule, peak: float, steps: int) -> None:
        """Keep the run's length in a variable, so that it can change after the step is traced."""
        self.schedule = schedule
        self.peak = peak
        self._lengths = tf.Variable([0.0, 0.0], trainable=False)
        self.set_length(steps)

    def set_length(self, steps: int) -> None:
        """Spread the schedule over this many steps."""
        self._lengths.assign([steps, int(self.schedule.warmup * steps)])

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        """Return the learning rate at a step."""
        steps, warmup_steps = tf.unstack(self._lengths)
        step = tf.cast(step, tf.float32)
        return self.peak * self.schedule.compute_fraction(step, steps, warmup_steps)


@dataclass(frozen=True, kw_only=True)
class Optimizer(ABC):
    """The settings of an optimizer. `learning_rate` is the peak of the schedule."""

    learning_rate: NonNegativeFloat
    weight_decay: NonNegativeFloat = 0.0

    @abstractmethod
    def build(self, rates: LearningRateSchedule) -> keras.Optimizer:
        """Return a new Keras optimizer that takes its learning rate from `rates`."""


@dataclass(frozen=True, kw_only=True)
class AdamW(Optimizer):
    """Adam with decoupled weight decay."""

    weight_decay: NonNegativeFloat = 0.05
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)

    def build(self, rates: LearningRateSchedule) -> keras.Optimizer:
        """Return Keras's Adam with decoupled weight decay and this learning rate schedule."""
        # Keras's AdamW does the same, but it raises an error if there is no weight decay.
        return keras.optimizers.Adam(rates, *self.betas, weight_decay=self.weight_decay or None)


@dataclass(frozen=True, kw_only=True)
class SGD(Optimizer):
    """Stochastic gradient descent with momentum and decoupled weight decay."""

    weight_decay: NonNegativeFloat = 0.005
    momentum: Fraction = 0.9
    nesterov: bool = True

    def build(self, rates: LearningRateSchedule) -> keras.Optimizer:
        """Return Keras's SGD with momentum and this learning rate schedule."""
        weight_decay = self.weight_decay or None
        return keras.optimizers.SGD(rates, self.momentum, self.nesterov, weight_decay=weight_decay)


@dataclass(frozen=True, kw_only=True)
class Muon(Optimizer):
    """Muon for convolution kernels, and Adam at `adam_share` times the rate for the rest."""

    momentum: Fraction = 0.6
    adam_share: NonNegativeFloat = 0.125

    def build(self, rates: LearningRateSchedule) -> keras.Optimizer:
        """Return an optimizer that uses Muon for convolution kernels and Adam for the rest."""
        return MuonOptimizer(rates, self.momentum, self.adam_share, self.weight_decay or None)


@dataclass(frozen=True, kw_only=True)
class MuonSGD(Optimizer):
    """Muon for convolution kernels, and SGD with Nesterov momentum for the rest.

    Batch norm's biases learn at `bias_share` times the rate, and the remaining variables at
    `head_share` times the rate.
    """

    weight_decay: NonNegativeFloat = 0.0167
    momentum: Fraction = 0.6
    bias_share: NonNegativeFloat = 440.0
    head_share: NonNegativeFloat = 22.0

    def build(self, rates: LearningRateSchedule) -> keras.Optimizer:
        """Return an optimizer that uses Muon for convolution kernels and SGD for the rest."""
        return MuonWithSGD(
            rates, self.momentum, self.bias_share, self.head_share, self.weight_decay
        )
