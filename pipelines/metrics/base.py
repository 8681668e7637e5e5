"""What a metric is."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Direction = Literal["minimize", "maximize"]
Scores = dict[str, np.ndarray]  # one row for each example, with `index` and the text fields


class Metric(ABC):
    name: str
    direction: Direction | None

    @abstractmethod
    def measure(self, scores: Scores) -> Any:
        """One batch's state. States are added with +, so it is an array of sums, or a list."""

    def compute(self, state: Any) -> float | dict[str, float]:
        """The value, or several by name. By default the state is a total and a count."""
        return float(state[0] / state[1])


@dataclass(frozen=True)
class Mean(Metric):
    """Of one score, which by default has the metric's name."""

    name: str
    direction: Direction
    score: str | None = None

    def measure(self, scores: Scores) -> np.ndarray:
        return total_and_count(scores[self.score or self.name])


@dataclass(frozen=True)
class MeanOfEach(Metric):
    """Of every score, for a task that declares no more."""

    name = "means"
    direction = None

    but: Collection[str]

    def measure(self, scores: Scores) -> list[Scores]:
        return [{k: total_and_count(v) for k, v in scores.items() if k not in self.but}]

    def compute(self, state: list[Scores]) -> dict[str, float]:
        sums = {name: np.sum([part[name] for part in state], axis=0) for name in state[0]}
        return {name: float(total / count) for name, (total, count) in sums.items()}


def total_and_count(values: np.ndarray) -> np.ndarray:
    return np.array([values.sum(dtype=np.float64), values.size])


def computed(metrics: Sequence[Metric], states: Iterable[Any]) -> dict[str, float]:
    found: dict[str, float] = {}
    for metric, state in zip(metrics, states, strict=True):
        value = metric.compute(state)
        found |= value if isinstance(value, dict) else {metric.name: value}
    return found
