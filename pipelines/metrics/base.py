"""The base class of all metrics, and the metrics that simply average a score."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Direction = Literal["minimize", "maximize"]
# Arrays with one row for each example: what `Task.score` returns, `index` and the text fields.
Scores = dict[str, np.ndarray]


class Metric(ABC):
    """Compute a number for a whole split from its examples' scores, one batch at a time.

    To write a metric:

    1. Set `name`, and set `direction` to "minimize" or "maximize".
    2. Write `measure`, which reduces one batch to a state, such as [total, count].
    3. Override `compute` if the value is not the total divided by the count.
    """

    name: str
    direction: Direction | None

    @abstractmethod
    def measure(self, scores: Scores) -> Any:
        """Reduce one batch's scores to a state.

        The batches' states are added with +, so a state is an array of sums, or a list.
        """

    def compute(self, state: Any) -> float | dict[str, float]:
        """Return the metric's value, or several values by name, from the sum of all states.

        By default the state is [total, count], and the value is their ratio.
        """
        return float(state[0] / state[1])


@dataclass(frozen=True)
class Mean(Metric):
    """Average the score named `score`, or by default the score with the metric's own name."""

    name: str
    direction: Direction
    score: str | None = None

    def measure(self, scores: Scores) -> np.ndarray:
        """Return the sum and the count of one score over a batch."""
        return sum_and_count(scores[self.score or self.name])


@dataclass(frozen=True)
class MeanOfEachScore(Metric):
    """Average every score that is not excluded. A task that declares no metrics gets this one."""

    name = "means"
    direction = None

    excluded: Collection[str]  # names of scores

    def measure(self, scores: Scores) -> list[Scores]:
        """Return the sum and the count of every score that is not excluded, for one batch."""
        sums = {
            name: sum_and_count(values)
            for name, values in scores.items()
            if name not in self.excluded
        }
        return [sums]

    def compute(self, state: list[Scores]) -> dict[str, float]:
        """Return the mean of each score over all batches, by name."""
        means = {}
        for name in state[0]:
            total, count = np.sum([batch_sums[name] for batch_sums in state], axis=0)
            means[name] = float(total / count)
        return means


def sum_and_count(values: np.ndarray) -> np.ndarray:
    """Return [total, count] of the values in float64, which is the state of a mean."""
    return np.array([values.sum(dtype=np.float64), values.size])


def compute_metrics(metrics: Sequence[Metric], states: Iterable[Any]) -> dict[str, float]:
    """Compute each metric from its accumulated state, and return all the values by name."""
    values: dict[str, float] = {}
    for metric, state in zip(metrics, states, strict=True):
        result = metric.compute(state)
        if isinstance(result, dict):
            values |= result
        else:
            values[metric.name] = result
    return values
