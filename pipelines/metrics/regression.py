"""Regression metrics, and the failure rate of landmarks.

The regression metrics read the scores `value` and `predicted`, which are [examples, columns] in
the data's own units.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipelines.metrics.base import Metric, Scores, sum_and_count


@dataclass(frozen=True)
class ColumnMetric(Metric):
    """Average a regression metric over the target columns.

    If there are several columns, each one's value is also reported, as `METRIC/COLUMN`.
    """

    columns: Sequence[str]
    # This is subtracted from the targets, or a large mean would dominate their sum of squares.
    offset: np.ndarray | float = 0.0

    @abstractmethod
    def compute_by_column(self, state: np.ndarray) -> np.ndarray:
        """Return the metric's value for each column."""

    def measure(self, scores: Scores) -> np.ndarray:
        """Return each column's count and its sums of |error|, error², target and target²."""
        targets = scores["value"].astype(np.float64)
        errors = scores["predicted"] - targets
        centred = targets - self.offset
        terms = [np.ones_like(centred), np.abs(errors), errors**2, centred, centred**2]
        return np.sum(terms, axis=1)

    def compute(self, state: np.ndarray) -> dict[str, float]:
        """Return the metric's mean over the columns, and each column's value if several."""
        values = self.compute_by_column(state).tolist()
        column_results = {
            f"{self.name}/{column}": value
            for column, value in zip(self.columns, values, strict=True)
        }
        results = {self.name: float(np.mean(values))}
        if len(column_results) > 1:
            results |= column_results
        return results


class MeanAbsoluteError(ColumnMetric):
    """Compute the mean absolute error, in the data's own units."""

    name = "mae"
    direction = "minimize"

    def compute_by_column(self, state: np.ndarray) -> np.ndarray:
        """Return the mean absolute error of each target column."""
        count, absolute_errors, _, _, _ = state
        return absolute_errors / count


class R2(ColumnMetric):
    """Compute the coefficient of determination, which is 0 for a column that does not vary."""

    name = "r2"
    direction = "maximize"

    def compute_by_column(self, state: np.ndarray) -> np.ndarray:
        """Return the coefficient of determination of each target column."""
        count, _, squared_errors, target_sum, squared_targets = state
        variation = squared_targets - target_sum**2 / count
        varies = variation > 1e-14 * squared_targets
        unexplained = np.divide(squared_errors, variation, np.ones_like(variation), where=varies)
        return 1 - unexplained


@dataclass(frozen=True)
class FailureRate(Metric):
    """Compute the fraction of examples whose normalized mean error (`nme`) exceeds a threshold."""

    name = "failure_rate"
    direction = "minimize"
    scale = "count"

    threshold: float

    def measure(self, scores: Scores) -> np.ndarray:
        """Return how many examples of a batch have an error over the threshold, and their count."""
        return sum_and_count(scores["nme"] > self.threshold)
