"""Metrics of the true `tags`, their `probabilities`, and the tags that were `predicted`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipelines.metrics.base import Metric, Scores
from pipelines.metrics.classification import mean_f1


class MeanAveragePrecision(Metric):
    """Over the tags that occur."""

    name, direction = "map", "maximize"

    def measure(self, scores: Scores) -> list[np.ndarray]:
        return [np.stack([scores["tags"], scores["probabilities"]])]

    def compute(self, state: list[np.ndarray]) -> float | dict[str, float]:
        found = list(self.by_slot(state).values())
        return float(np.mean(found)) if found else 0.0

    def by_slot(self, state: list[np.ndarray]) -> dict[int, float]:
        pairs = enumerate(zip(*np.concatenate(state, axis=1).transpose(0, 2, 1), strict=True))
        return {at: _average_precision(t > 0.5, p) for at, (t, p) in pairs if t.max() > 0.5}


@dataclass(frozen=True)
class TagAveragePrecision(MeanAveragePrecision):
    name = "tag_ap"

    tags: Sequence[str]

    def compute(self, state: list[np.ndarray]) -> dict[str, float]:
        return {f"{self.name}/{self.tags[at]}": each for at, each in self.by_slot(state).items()}


class F1(Metric):
    """The mean over the tags that occur or are predicted."""

    name, direction = "f1", "maximize"

    def measure(self, scores: Scores) -> np.ndarray:
        true, predicted = scores["tags"] > 0.5, scores["predicted"]
        return np.sum([true & predicted, true, predicted], axis=1)

    def compute(self, state: np.ndarray) -> float | dict[str, float]:
        return mean_f1(*state)


class MicroF1(F1):
    """Of all tags' decisions together."""

    name = "micro_f1"

    def compute(self, state: np.ndarray) -> float:
        return mean_f1(*state.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class TagF1(F1):
    name = "tag_f1"

    tags: Sequence[str]

    def compute(self, state: np.ndarray) -> dict[str, float]:
        return {f"{self.name}/{tag}": value for tag, value in self.by_tag(state).items()}

    def by_tag(self, state: np.ndarray) -> dict[str, float]:
        each = zip(self.tags, *state, strict=True)
        return {tag: float(2 * right / (a + b)) for tag, right, a, b in each if a + b}


def _average_precision(true: np.ndarray, probabilities: np.ndarray) -> float:
    """The mean precision at each true example's probability, so that ties count alike."""
    own, every = np.sort(probabilities[true]), np.sort(probabilities)
    right, taken = (len(each) - np.searchsorted(each, own) for each in (own, every))
    return float(np.mean(right / taken))
