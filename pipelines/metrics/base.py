"""The base class of all metrics, and the metrics that simply average a score."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from pipelines.metrics.estimates import Estimate, Scale, build_estimates
from pipelines.metrics.resampling import Resampling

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
    scale: ClassVar[Scale] = "number"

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

    def find_scale(self, scores: Scores) -> Scale:
        """Return what kind of value the metric has, which decides the form of its interval."""
        return self.scale

    def find_class_members(self, scores: Scores) -> dict[str, np.ndarray]:
        """Return a mask of each class's examples, if the metric is by class or averages classes.

        A class with few examples then widens the interval, even if they all score alike.
        """
        return {}

    def estimate(
        self, values: Mapping[str, float], scores: Scores, resampling: Resampling
    ) -> dict[str, Estimate]:
        """Return the bootstrap of each of this metric's entries in `values`, by name."""
        replicates = self.resample(scores, resampling)
        members = self.find_class_members(scores)
        return build_estimates(values, replicates, resampling, self.find_scale(scores), members)

    def resample(self, scores: Scores, resampling: Resampling) -> dict[str, np.ndarray]:
        """Return the metric's values in each of the bootstrap's replicates, by name.

        Sums are measured once for each unit, and weighted. Any other state is measured anew.
        """
        states: Iterable[Any]
        if isinstance(self.measure(take_rows(scores, resampling.rows_by_unit[0])), np.ndarray):
            by_unit = [self.measure(take_rows(scores, rows)) for rows in resampling.rows_by_unit]
            states = np.tensordot(resampling.counts, np.array(by_unit, np.float64), 1)
        else:
            replicates = map(resampling.list_rows, range(len(resampling.counts)))
            states = (self.measure(take_rows(scores, rows)) for rows in replicates)
        return collect_replicates(compute_metrics([self], [state]) for state in states)


@dataclass(frozen=True)
class Mean(Metric):
    """Average the score named `score`, or by default the score with the metric's own name."""

    name: str
    direction: Direction
    score: str | None = None

    def measure(self, scores: Scores) -> np.ndarray:
        """Return the sum and the count of one score over a batch."""
        return sum_and_count(scores[self.score or self.name])

    def find_scale(self, scores: Scores) -> Scale:
        """Return "count" if the score is true or false for each example, and else "number"."""
        values = scores[self.score or self.name]
        return "count" if values.ndim == 1 and np.isin(values, (0, 1)).all() else "number"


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


def take_rows(scores: Scores, rows: np.ndarray) -> Scores:
    """Return the scores of the examples at these positions."""
    return {name: values[rows] for name, values in scores.items()}


def collect_replicates(results: Iterable[dict[str, float]]) -> dict[str, np.ndarray]:
    """Return each name's values in a series of results, with NaN where a result lacks it."""
    results = list(results)
    names = dict.fromkeys(name for result in results for name in result)
    return {name: np.array([result.get(name, np.nan) for result in results]) for name in names}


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
