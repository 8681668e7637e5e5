"""Metrics of a `value` and the `predicted` one, in the data's units; and of landmarks' `nme`."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipelines.metrics.base import Metric, Scores, total_and_count


@dataclass(frozen=True)
class ByColumn(Metric):
    """The mean over the columns, and each one's own where there are several."""

    columns: Sequence[str]
    offset: np.ndarray | float = (
        0.0  # is taken off first, or the sums of squares would be all offset
    )

    @abstractmethod
    def of_each(self, state: np.ndarray) -> np.ndarray: ...

    def measure(self, scores: Scores) -> np.ndarray:
        true = scores["value"].astype(np.float64)
        errors, true = scores["predicted"] - true, true - self.offset
        return np.sum([np.ones_like(true), np.abs(errors), errors**2, true, true**2], axis=1)

    def compute(self, state: np.ndarray) -> dict[str, float]:
        values = self.of_each(state).tolist()
        each = {f"{self.name}/{k}": v for k, v in zip(self.columns, values, strict=True)}
        return {self.name: float(np.mean(values))} | (each if len(each) > 1 else {})


class MeanAbsoluteError(ByColumn):
    name, direction = "mae", "minimize"

    def of_each(self, state: np.ndarray) -> np.ndarray:
        return state[1] / state[0]


class R2(ByColumn):
    """0 for a column that does not vary."""

    name, direction = "r2", "maximize"

    def of_each(self, state: np.ndarray) -> np.ndarray:
        count, _, squared_errors, total, squares = state
        spread = squares - total**2 / count
        return 1 - np.divide(
            squared_errors, spread, np.ones_like(spread), where=spread > 1e-14 * squares
        )


@dataclass(frozen=True)
class FailureRate(Metric):
    name, direction = "failure_rate", "minimize"

    threshold: float

    def measure(self, scores: Scores) -> np.ndarray:
        return total_and_count(scores["nme"] > self.threshold)
