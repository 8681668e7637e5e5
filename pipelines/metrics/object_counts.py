"""A detector's score thresholds, and its precision, recall and counts at those thresholds.

The scores are those of `metrics.detection`, with their `outcomes`. A match needs an IoU of 0.5.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipelines.metrics.base import Metric, Scores
from pipelines.metrics.detection import (
    AT_IOU_50,
    FALSE_POSITIVE,
    LABEL,
    SCORE,
    TRUE_POSITIVE,
    is_single_object,
)

MIN_BOXES_TO_TUNE = 10  # With fewer, a class's own threshold would follow the luck of a few boxes.
# The rows of what `count_objects` returns.
CORRECT, PREDICTED, TRUE = range(3)


def find_best_threshold(scores: Scores, label: int | None = None) -> float | None:
    """Return the threshold with the best F1 for one class, or for all classes together.

    It is midway between two detections' scores. Return None if no detection is correct.
    """
    detections, truths = scores["detections"], scores["truths"]
    is_detected = detections[..., LABEL] >= 0
    is_true = is_single_object(truths)
    if label is not None:
        is_detected &= detections[..., LABEL] == label
        is_true &= truths[..., LABEL] == label

    confidences = detections[..., SCORE][is_detected]
    order = np.argsort(-confidences, kind="stable")
    outcomes = scores["outcomes"][..., AT_IOU_50][is_detected][order]
    if TRUE_POSITIVE not in outcomes:
        return None

    true_positives = (outcomes == TRUE_POSITIVE).cumsum()
    false_positives = (outcomes == FALSE_POSITIVE).cumsum()
    last_kept = np.argmax(true_positives / (true_positives + false_positives + is_true.sum()))
    return float(np.append(confidences[order], 0)[last_kept : last_kept + 2].mean())


def tune_thresholds(scores: Scores, class_count: int) -> tuple[float, list[float]]:
    """Return the common threshold, and each class's. A class with few boxes gets the common one."""
    common = find_best_threshold(scores) or 0.5
    true_labels = scores["truths"][..., LABEL][is_single_object(scores["truths"])]
    box_counts = np.bincount(true_labels.astype(int), minlength=class_count)

    thresholds = [common] * class_count
    for label in np.flatnonzero(box_counts >= MIN_BOXES_TO_TUNE).tolist():
        thresholds[label] = find_best_threshold(scores, label) or common
    return common, thresholds


def count_objects(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """Return the CORRECT, PREDICTED and TRUE objects of each class, as [3, images, classes].

    Crowds are not counted, and nor are the detections inside them.
    """
    detections, truths = scores["detections"], scores["truths"]
    outcomes = scores["outcomes"][..., AT_IOU_50]
    passes = detections[..., SCORE] >= thresholds[detections[..., LABEL].astype(int)]
    selections = (
        (detections, passes & (outcomes == TRUE_POSITIVE)),
        (detections, passes & (outcomes >= FALSE_POSITIVE)),
        (truths, is_single_object(truths)),
    )
    counts = np.zeros((3, len(truths), len(thresholds)))
    for totals, (objects, is_counted) in zip(counts, selections, strict=True):
        images, _ = np.nonzero(is_counted)
        np.add.at(totals, (images, objects[..., LABEL][is_counted].astype(int)), 1)
    return counts


@dataclass(frozen=True, eq=False)
class ClassRatio(Metric):
    """A ratio for each class. `measure` gives its numerator and denominator, as [2, classes]."""

    classes: Sequence[str]
    thresholds: np.ndarray  # one for each class

    def compute(self, state: np.ndarray) -> dict[str, float]:
        """Return the value of each class for which it is defined."""
        return {
            f"{self.name}/{name}": float(numerator / denominator)
            for name, numerator, denominator in zip(self.classes, *state, strict=True)
            if denominator
        }

    def find_class_members(self, scores: Scores) -> dict[str, np.ndarray]:
        """Return which images have a true or a predicted object of each class."""
        has_object = count_objects(scores, self.thresholds).sum(axis=0) > 0
        return dict(zip(self.classes, has_object.T, strict=True))


class ClassPrecision(ClassRatio):
    """Compute the fraction of each class's detections that are right, as `class_precision/NAME`."""

    name = "class_precision"
    direction = "maximize"
    scale = "fraction"

    def measure(self, scores: Scores) -> np.ndarray:
        """Return each class's correct detections and all its detections."""
        return count_objects(scores, self.thresholds)[[CORRECT, PREDICTED]].sum(axis=1)


class ClassRecall(ClassRatio):
    """Compute the fraction of each class's true objects that are found, as `class_recall/NAME`."""

    name = "class_recall"
    direction = "maximize"
    scale = "fraction"

    def measure(self, scores: Scores) -> np.ndarray:
        """Return each class's correct detections and true objects."""
        return count_objects(scores, self.thresholds)[[CORRECT, TRUE]].sum(axis=1)


class ClassCountError(ClassRatio):
    """Compute the mean absolute error of an image's count, as `class_count_error/NAME`."""

    name = "class_count_error"
    direction = "minimize"

    def measure(self, scores: Scores) -> np.ndarray:
        """Return each class's total error and the number of images."""
        counts = count_objects(scores, self.thresholds)
        errors = np.abs(counts[PREDICTED] - counts[TRUE])
        return np.stack([errors, np.ones_like(errors)]).sum(axis=1)


COUNT_METRICS: list[type[ClassRatio]] = [ClassPrecision, ClassRecall, ClassCountError]


def build_class_table(
    scores: Scores, classes: Sequence[str], thresholds: np.ndarray
) -> list[Sequence[object]]:
    """Return a header, and a row for each class with its threshold, its totals and its metrics."""
    totals = count_objects(scores, thresholds).sum(axis=1).astype(int)
    columns: dict[str, Sequence[object]] = {
        "class": classes,
        "threshold": thresholds.astype(float).round(5).tolist(),
        "true": totals[TRUE].tolist(),
        "predicted": totals[PREDICTED].tolist(),
    }
    for metric_class in COUNT_METRICS:
        metric = metric_class(classes, thresholds)
        values = metric.compute(metric.measure(scores))
        column = [values.get(f"{metric.name}/{name}") for name in classes]
        columns[metric.name.removeprefix("class_")] = column
    return [list(columns), *zip(*columns.values(), strict=True)]
