"""Metrics of `counts`: for each example and class, the pixels that are right, true and predicted.

Summed over all examples, those are one confusion matrix's diagonal, rows and columns.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pipelines.core import Schema
from pipelines.metrics.base import Metric, Scores, total_and_count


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


class ForegroundIoU(MeanIoU):
    """It is given the classes other than the background, as the next two are."""

    name = "foreground_iou"


class ForegroundDice(ClassIoU):
    name = "foreground_dice"

    def compute(self, state: np.ndarray) -> float:
        return float(np.mean([2 * iou / (1 + iou) for iou in self.by_class(state).values()] or 0))


class ImageDice(ClassIoU):
    """The mean over each image's true classes, so that a small object counts as a large one."""

    name = "image_dice"

    def measure(self, scores: Scores) -> np.ndarray:
        right, true, predicted = scores["counts"][..., list(self.classes)].swapaxes(0, 1)
        return total_and_count(2 * right[true > 0] / (true + predicted)[true > 0])

    def compute(self, state: np.ndarray) -> float:
        return float(state[0] / max(state[1], 1))


class PixelAccuracy(ClassIoU):
    name = "pixel_accuracy"

    def compute(self, state: np.ndarray) -> float:
        return float(state[0].sum() / max(state[1].sum(), 1))


def segmentation_metrics(schema: Schema) -> list[Metric]:
    mask = schema.fields["mask"]
    scored = {at: name for at, name in enumerate(mask.classes) if at != mask.fill}
    rest = {at: name for at, name in scored.items() if at != schema.background}
    first = [ForegroundIoU(rest), ForegroundDice(rest), ImageDice(rest)] * (rest != scored)
    return [*first, MeanIoU(scored), PixelAccuracy(scored), ClassIoU(scored)]
