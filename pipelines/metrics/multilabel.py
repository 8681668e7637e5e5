"""Metrics of the true `tags` and their predicted `probabilities`."""

import numpy as np

from pipelines.metrics.base import Metric, Scores
from pipelines.metrics.classification import mean_f1

THRESHOLD = 0.5


class MeanAveragePrecision(Metric):
    """Over the tags that occur."""

    name, direction = "map", "maximize"

    def measure(self, scores: Scores) -> list[np.ndarray]:
        return [np.stack([scores["tags"], scores["probabilities"]])]

    def compute(self, state: list[np.ndarray]) -> float:
        pairs = zip(*np.concatenate(state, axis=1).transpose(0, 2, 1), strict=True)
        found = [_average_precision(t > THRESHOLD, p) for t, p in pairs if t.max() > THRESHOLD]
        return float(np.mean(found)) if found else 0.0


class F1(Metric):
    """At a probability of a half: the mean over the tags that occur or are predicted."""

    name, direction = "f1", "maximize"

    def measure(self, scores: Scores) -> np.ndarray:
        true, predicted = scores["tags"] > THRESHOLD, scores["probabilities"] > THRESHOLD
        return np.sum([true & predicted, true, predicted], axis=1)

    def compute(self, state: np.ndarray) -> float:
        return mean_f1(*state)


class MicroF1(F1):
    """Of all tags' decisions together."""

    name = "micro_f1"

    def compute(self, state: np.ndarray) -> float:
        return mean_f1(*state.sum(axis=1, keepdims=True))


def _average_precision(true: np.ndarray, probabilities: np.ndarray) -> float:
    """The mean precision at each true example's probability, so that ties count alike."""
    own, every = np.sort(probabilities[true]), np.sort(probabilities)
    right, taken = (len(each) - np.searchsorted(each, own) for each in (own, every))
    return float(np.mean(right / taken))
