"""Optimizers and the learning-rate schedule, as settings that build their Keras objects."""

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
    """A linear warm-up, then a decay to `final`. Both are shares: of the run, and of the peak."""

    decay: Literal["cosine", "linear", "none"] = "cosine"
    warmup: Fraction = 0.15
    final: Probability = 0.0

    def share(self, step: tf.Tensor, steps: int) -> tf.Tensor:
        """Of the peak. Keras's own warm-up spends its first step at a rate of 0."""
        warmup = int(self.warmup * steps)
        share = tf.minimum(1.0, (step + 1) / max(warmup, 1))
        if self.decay == "none":
            return share
        progress = tf.maximum(step - warmup, 0) / (steps - warmup)
        left = 1 - progress if self.decay == "linear" else (1 + tf.cos(math.pi * progress)) / 2
        return share * (self.final + (1 - self.final) * left)


@dataclass(frozen=True)
class LearningRate(LearningRateSchedule):
    schedule: Schedule
    peak: float
    steps: int

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        return self.peak * self.schedule.share(tf.cast(step, tf.float32), self.steps)


@dataclass(frozen=True, kw_only=True)
class Optimizer(ABC):
    learning_rate: NonNegativeFloat
    weight_decay: NonNegativeFloat = 0.0

    @abstractmethod
    def build(self, rates: LearningRateSchedule) -> keras.Optimizer: ...


@dataclass(frozen=True, kw_only=True)
class AdamW(Optimizer):
    weight_decay: NonNegativeFloat = 0.05
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)

    def build(self, rates: LearningRateSchedule) -> keras.Optimizer:
        # Keras's AdamW is this, but refuses to go without decay.
        return keras.optimizers.Adam(rates, *self.betas, weight_decay=self.weight_decay or None)


@dataclass(frozen=True, kw_only=True)
class SGD(Optimizer):
    weight_decay: NonNegativeFloat = 0.005
    momentum: Fraction = 0.9
    nesterov: bool = True

    def build(self, rates: LearningRateSchedule) -> keras.Optimizer:
        decay = self.weight_decay or None
        return keras.optimizers.SGD(rates, self.momentum, self.nesterov, weight_decay=decay)


@dataclass(frozen=True, kw_only=True)
class Muon(Optimizer):
    momentum: Fraction = 0.6
    adam_share: NonNegativeFloat = 0.125

    def build(self, rates: LearningRateSchedule) -> keras.Optimizer:
        return MuonOptimizer(rates, self.momentum, self.adam_share, self.weight_decay or None)


@dataclass(frozen=True, kw_only=True)
class MuonSGD(Optimizer):
    weight_decay: NonNegativeFloat = 0.0167
    momentum: Fraction = 0.6
    bias_share: NonNegativeFloat = 440.0
    head_share: NonNegativeFloat = 22.0

    def build(self, rates: LearningRateSchedule) -> keras.Optimizer:
        shares = self.bias_share, self.head_share
        return MuonWithSGD(rates, self.momentum, *shares, self.weight_decay)
