"""Classification metrics. They read the scores `label` and `predicted`, both class indices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipelines.metrics.base import Metric, Scores, sum_and_count


class Accuracy(Metric):
    """Compute the fraction of examples whose predicted class is their label."""

    name = "accuracy"
    direction = "maximize"
    scale = "count"

    def measure(self, scores: Scores) -> np.ndarray:
        """Return the number of correct predictions and the number of examples in a batch."""
        return sum_and_count(scores["label"] == scores["predicted"])


@dataclass(frozen=True)
class ClassAccuracy(Metric):
    """Compute the accuracy (recall) of each class that occurs, as `class_accuracy/NAME`."""

    name = "class_accuracy"
    direction = "maximize"
    scale = "count"

    classes: Sequence[str]

    def measure(self, scores: Scores) -> np.ndarray:
        """Count each class's correct predictions, labels and predictions, as [3, classes]."""
        labels = scores["label"]
        predicted = scores["predicted"]
        correct = labels[labels == predicted]
        return np.array(
            [
                np.bincount(indices, minlength=len(self.classes))
                for indices in (correct, labels, predicted)
            ]
        )

    def compute(self, state: np.ndarray) -> float | dict[str, float]:
        """Return each class's accuracy, under a key such as `class_accuracy/cat`."""
        return {
            f"{self.name}/{name}": value for name, value in self.compute_by_class(state).items()
        }

    def find_class_members(self, scores: Scores) -> dict[str, np.ndarray]:
        """Return which examples have each class as their label."""
        return {name: scores["label"] == index for index, name in enumerate(self.classes)}

    def compute_by_class(self, state: np.ndarray) -> dict[str, float]:
        """Return the accuracy of each class that occurs, by class name."""
        correct_counts, label_counts, _ = state
        return {
            name: float(correct_counts[index] / label_counts[index])
            for index, name in enumerate(self.classes)
            if label_counts[index]
        }


@dataclass(frozen=True)
class BalancedAccuracy(ClassAccuracy):
    """Average the accuracies of the classes that occur."""

    name = "balanced_accuracy"

    def compute(self, state: np.ndarray) -> float:
        """Return the mean of the classes' accuracies."""
        return float(np.mean(list(self.compute_by_class(state).values())))


@dataclass(frozen=True)
class MacroF1(ClassAccuracy):
    """Average the F1 scores of the classes that occur or are predicted."""

    name = "macro_f1"

    def compute(self, state: np.ndarray) -> float:
        """Return the mean of the classes' F1 scores."""
        return compute_mean_f1(*state)


def compute_mean_f1(
    correct_counts: np.ndarray, true_counts: np.ndarray, predicted_counts: np.ndarray
) -> float:
    """Return the mean F1 of the classes that occur or are predicted, or 0 if there are none.

    Each argument has one count for each class.
    """
    totals = true_counts + predicted_counts
    is_present = totals > 0
    if not is_present.any():
        return 0.0
    return float(np.mean(2 * correct_counts[is_present] / totals[is_present]))
