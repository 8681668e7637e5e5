"""Metrics of a `label` and the class `predicted` for it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipelines.metrics.base import Metric, Scores, total_and_count


class Accuracy(Metric):
    name, direction = "accuracy", "maximize"

    def measure(self, scores: Scores) -> np.ndarray:
        return total_and_count(scores["label"] == scores["predicted"])


@dataclass(frozen=True)
class ClassAccuracy(Metric):
    name, direction = "class_accuracy", "maximize"

    classes: Sequence[str]

    def measure(self, scores: Scores) -> np.ndarray:
        """For each class: how many were right, how many there are, and how many were predicted."""
        true, predicted = scores["label"], scores["predicted"]
        counted = (true[true == predicted], true, predicted)
        return np.array([np.bincount(each, minlength=len(self.classes)) for each in counted])

    def compute(self, state: np.ndarray) -> float | dict[str, float]:
        return {f"{self.name}/{name}": value for name, value in self.by_class(state).items()}

    def by_class(self, state: np.ndarray) -> dict[str, float]:
        right, seen, _ = state
        return {k: float(right[at] / seen[at]) for at, k in enumerate(self.classes) if seen[at]}


@dataclass(frozen=True)
class BalancedAccuracy(ClassAccuracy):
    """The mean over the classes that occur."""

    name = "balanced_accuracy"

    def compute(self, state: np.ndarray) -> float:
        return float(np.mean(list(self.by_class(state).values())))


@dataclass(frozen=True)
class MacroF1(ClassAccuracy):
    """The mean over the classes that occur or are predicted."""

    name = "macro_f1"

    def compute(self, state: np.ndarray) -> float:
        return mean_f1(*state)


def mean_f1(right: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> float:
    met = true + predicted > 0
    return float(np.mean(2 * right[met] / (true + predicted)[met])) if met.any() else 0.0
