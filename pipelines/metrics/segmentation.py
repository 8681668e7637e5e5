"""Metrics of `counts`: for each example and class, the pixels that are right, true and predicted.

Summed over all examples, those are one confusion matrix's diagonal, rows and columns.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pipelines.metrics.base import Metric, Scores


@dataclass(frozen=True)
class ClassIoU(Metric):
    """Of the classes that occur or are predicted."""

    name, direction = "class_iou", "maximize"

    classes: Mapping[int, str]  # without the ignored one

    def measure(self, scores: Scores) -> np.ndarray:
        return scores["counts"].sum(axis=0, dtype=np.int64)

    def compute(self, state: np.ndarray) -> float | dict[str, float]:
        return {f"{self.name}/{name}": value for name, value in self.by_class(state).items()}

    def by_class(self, state: np.ndarray) -> dict[str, float]:
        right, union = state[0], state[1] + state[2] - state[0]
        return {k: float(right[at] / union[at]) for at, k in self.classes.items() if union[at]}


class MeanIoU(ClassIoU):
    name = "miou"

    def compute(self, state: np.ndarray) -> float:
        return float(np.mean(list(self.by_class(state).values()) or 0))


class PixelAccuracy(ClassIoU):
    name = "pixel_accuracy"

    def compute(self, state: np.ndarray) -> float:
        return float(state[0].sum() / max(state[1].sum(), 1))
