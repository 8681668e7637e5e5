"""Metrics of each face's normalized mean error, `nme`."""

from dataclasses import dataclass

import numpy as np

from pipelines.metrics.base import Metric, Scores, total_and_count


@dataclass(frozen=True)
class FailureRate(Metric):
    name, direction = "failure_rate", "minimize"

    threshold: float

    def measure(self, scores: Scores) -> np.ndarray:
        return total_and_count(scores["nme"] > self.threshold)
