"""Segmentation metrics.

They read the score `counts`, which is [examples, 3, classes]. It counts each class's correct,
ground-truth and predicted pixels. Summed over all examples, these are the diagonal, the row sums
and the column sums of the confusion matrix.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pipelines.core import Schema
from pipelines.metrics.base import Metric, Scores, sum_and_count


@dataclass(frozen=True)
class ClassIoU(Metric):
    """Compute the IoU of each class that occurs or is predicted, as `class_iou/NAME`."""

    name = "class_iou"
    direction = "maximize"
    scale = "fraction"

    classes: Mapping[int, str]  # names by class index, without the ignored class

    def measure(self, scores: Scores) -> np.ndarray:
        """Return a batch's correct, true and predicted pixel counts for each class."""
        return scores["counts"].sum(axis=0, dtype=np.int64)

    def compute(self, state: np.ndarray) -> float | dict[str, float]:
        """Return each class's IoU, under a key that ends in the class's name."""
        return {f"{self.name}/{name}": iou for name, iou in self.compute_by_class(state).items()}

    def find_class_members(self, scores: Scores) -> dict[str, np.ndarray]:
        """Return which images have each class, in their mask or in their prediction."""
        has_class = scores["counts"].sum(axis=1) > 0
        return {name: has_class[:, index] for index, name in self.classes.items()}

    def compute_by_class(self, state: np.ndarray) -> dict[str, float]:
        """Return the IoU of each class that occurs or is predicted, by class name."""
        correct, true, predicted = state
        union = true + predicted - correct
        return {
            name: float(correct[index] / union[index])
            for index, name in self.classes.items()
            if union[index]
        }


class MeanIoU(ClassIoU):
    """Average the IoUs of the classes that occur or are predicted."""

    name = "miou"

    def compute(self, state: np.ndarray) -> float:
        """Return the mean of the classes' IoUs, or 0 if no class occurs."""
        ious = list(self.compute_by_class(state).values())
        return float(np.mean(ious)) if ious else 0.0


class ForegroundIoU(MeanIoU):
    """Average the IoUs of the foreground classes. Leave the background out of `classes`."""

    name = "foreground_iou"


class ForegroundDice(ClassIoU):
    """Average the Dice scores of the foreground classes. Leave the background out of `classes`."""

    name = "foreground_dice"

    def compute(self, state: np.ndarray) -> float:
        """Return the mean Dice score of the classes other than the background."""
        dice_scores = [2 * iou / (1 + iou) for iou in self.compute_by_class(state).values()]
        return float(np.mean(dice_scores)) if dice_scores else 0.0


class ImageDice(ClassIoU):
    """Average the Dice score over each image and each class in that image's ground truth.

    A small object thus counts as much as a large one. Leave the background out of `classes`.
    """

    name = "image_dice"

    def measure(self, scores: Scores) -> np.ndarray:
        """Return the sum and the count of the Dice scores of each image's true classes."""
        correct, true, predicted = scores["counts"][..., list(self.classes)].swapaxes(0, 1)
        is_present = true > 0
        return sum_and_count(2 * correct[is_present] / (true + predicted)[is_present])

    def compute(self, state: np.ndarray) -> float:
        """Return the mean Dice score over all images and their classes."""
        total, count = state
        return float(total / max(count, 1))

    def find_class_members(self, scores: Scores) -> dict[str, np.ndarray]:
        """Return the images with any of the classes as one set, as the metric pools them."""
        return {self.name: scores["counts"][:, 1, list(self.classes)].sum(axis=1) > 0}


class PixelAccuracy(ClassIoU):
    """Compute the fraction of labelled pixels whose class is predicted correctly."""

    name = "pixel_accuracy"

    def compute(self, state: np.ndarray) -> float:
        """Return the fraction of labelled pixels that were predicted correctly."""
        correct, true, _ = state
        return float(correct.sum() / max(true.sum(), 1))

    def find_class_members(self, scores: Scores) -> dict[str, np.ndarray]:
        """Return no classes, as the metric pools them."""
        return {}


def build_segmentation_metrics(schema: Schema) -> list[Metric]:
    """Build the metrics for a schema's masks, with foreground ones if there is a background."""
    mask = schema.fields["mask"]
    classes = {index: name for index, name in enumerate(mask.classes) if index != mask.fill}
    foreground = {index: name for index, name in classes.items() if index != schema.background_id}

    metrics: list[Metric] = []
    if foreground != classes:
        metrics += [ForegroundIoU(foreground), ForegroundDice(foreground), ImageDice(foreground)]
    metrics += [MeanIoU(classes), PixelAccuracy(classes), ClassIoU(classes)]
    return metrics
