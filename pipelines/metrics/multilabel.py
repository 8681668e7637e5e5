"""Multi-label metrics.

They read the scores `tags` (the ground truth), `probabilities` and `predicted`, which are each
[examples, tags].
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipelines.metrics.base import Metric, Scores
from pipelines.metrics.classification import compute_mean_f1
from pipelines.metrics.resampling import Resampling


class MeanAveragePrecision(Metric):
    """Compute the mean average precision over the tags that occur."""

    name = "map"
    direction = "maximize"
    scale = "fraction"

    def measure(self, scores: Scores) -> list[np.ndarray]:
        """Keep a batch's true tags and probabilities until `compute`."""
        return [np.stack([scores["tags"], scores["probabilities"]])]

    def compute(self, state: list[np.ndarray]) -> float | dict[str, float]:
        """Return the mean of the tags' average precisions."""
        precisions = list(self.compute_by_index(state).values())
        return float(np.mean(precisions)) if precisions else 0.0

    def compute_by_index(self, state: list[np.ndarray]) -> dict[int, float]:
        """Return the average precision of each tag that occurs, by the tag's index."""
        tags, probabilities = np.concatenate(state, axis=1)
        precisions = {}
        for index, targets in enumerate(tags.T):
            if targets.max() > 0.5:
                is_positive = targets > 0.5
                precisions[index] = _compute_average_precision(is_positive, probabilities[:, index])
        return precisions

    def find_class_members(self, scores: Scores) -> dict[str, np.ndarray]:
        """Return which examples have each tag, by the tag's index."""
        return _find_tagged_examples(scores)

    def resample(self, scores: Scores, resampling: Resampling) -> dict[str, np.ndarray]:
        """Return the mean average precision in each replicate, sorting each tag only once."""
        by_tag = _resample_average_precisions(scores, resampling)
        return {self.name: np.nanmean(list(by_tag.values()), axis=0)} if by_tag else {}


@dataclass(frozen=True)
class TagAveragePrecision(MeanAveragePrecision):
    """Compute the average precision of each tag that occurs, as `tag_ap/NAME`."""

    name = "tag_ap"

    tags: Sequence[str]

    def compute(self, state: list[np.ndarray]) -> dict[str, float]:
        """Return each tag's average precision, under a key that ends in the tag's name."""
        precisions = self.compute_by_index(state)
        return {f"{self.name}/{self.tags[index]}": value for index, value in precisions.items()}

    def find_class_members(self, scores: Scores) -> dict[str, np.ndarray]:
        """Return which examples have each tag, by the tag's name."""
        return _find_tagged_examples(scores, self.tags)

    def resample(self, scores: Scores, resampling: Resampling) -> dict[str, np.ndarray]:
        """Return each tag's average precision in each replicate."""
        by_tag = _resample_average_precisions(scores, resampling)
        return {f"{self.name}/{self.tags[index]}": values for index, values in by_tag.items()}


class F1(Metric):
    """Average the F1 scores of the tags that occur or are predicted."""

    name = "f1"
    direction = "maximize"
    scale = "fraction"

    def measure(self, scores: Scores) -> np.ndarray:
        """Count each tag's true positives, occurrences and predictions, as [3, tags]."""
        is_true = scores["tags"] > 0.5
        is_predicted = scores["predicted"]
        return np.sum([is_true & is_predicted, is_true, is_predicted], axis=1)

    def compute(self, state: np.ndarray) -> float | dict[str, float]:
        """Return the mean of the tags' F1 scores."""
        return compute_mean_f1(*state)

    def find_class_members(self, scores: Scores) -> dict[str, np.ndarray]:
        """Return which examples have each tag, by the tag's index."""
        return _find_tagged_examples(scores)


class MicroF1(F1):
    """Compute one F1 score from the counts of all tags together."""

    name = "micro_f1"

    def compute(self, state: np.ndarray) -> float:
        """Return one F1 score from the counts of all tags together."""
        return compute_mean_f1(*state.sum(axis=1, keepdims=True))

    def find_class_members(self, scores: Scores) -> dict[str, np.ndarray]:
        """Return no tags, as the metric pools them."""
        return {}


@dataclass(frozen=True)
class TagF1(F1):
    """Compute the F1 score of each tag that occurs or is predicted, as `tag_f1/NAME`."""

    name = "tag_f1"

    tags: Sequence[str]

    def compute(self, state: np.ndarray) -> dict[str, float]:
        """Return each tag's F1 score, under a key that ends in the tag's name."""
        return {f"{self.name}/{tag}": value for tag, value in self.compute_by_tag(state).items()}

    def find_class_members(self, scores: Scores) -> dict[str, np.ndarray]:
        """Return which examples have each tag, by the tag's name."""
        return _find_tagged_examples(scores, self.tags)

    def compute_by_tag(self, state: np.ndarray) -> dict[str, float]:
        """Return the F1 score of each tag that occurs or is predicted, by tag name."""
        f1_by_tag = {}
        for tag, correct_count, true_count, predicted_count in zip(self.tags, *state, strict=True):
            if true_count + predicted_count:
                f1_by_tag[tag] = float(2 * correct_count / (true_count + predicted_count))
        return f1_by_tag


def _find_tagged_examples(scores: Scores, names: Sequence[str] = ()) -> dict[str, np.ndarray]:
    """Return a mask of each tag's examples, by its name, or by its index if there are no names."""
    columns = (scores["tags"] > 0.5).T
    return {names[index] if names else str(index): mask for index, mask in enumerate(columns)}


def _compute_average_precision(is_positive: np.ndarray, probabilities: np.ndarray) -> float:
    """Return one tag's mean precision, with each positive example's probability as a threshold.

    Examples with equal probabilities thus count alike, whatever their order.
    """
    thresholds = np.sort(probabilities[is_positive])
    true_positives = len(thresholds) - np.searchsorted(thresholds, thresholds)
    predicted_positives = len(probabilities) - np.searchsorted(np.sort(probabilities), thresholds)
    return float(np.mean(true_positives / predicted_positives))


def _resample_average_precisions(scores: Scores, resampling: Resampling) -> dict[int, np.ndarray]:
    """Return the replicates of the average precision of each tag that occurs, by its index."""
    replicates = {}
    for index in np.flatnonzero((scores["tags"] > 0.5).any(axis=0)).tolist():
        descending = -scores["probabilities"][:, index]
        order = np.argsort(descending, kind="stable")
        positives = order[scores["tags"][order, index] > 0.5]
        # An example is predicted together with all that have the same probability.
        predicted_ends = np.searchsorted(descending[order], descending[positives], "right")
        true_ends = np.searchsorted(descending[positives], descending[positives], "right")
        order = order[: predicted_ends[-1]]

        parts = []
        for chunk in resampling.split_replicates(len(order)):
            true_totals = resampling.count_draws_so_far(positives, chunk)
            predicted = resampling.count_draws_so_far(order, chunk)[:, predicted_ends]
            precisions = true_totals[:, true_ends] / predicted.clip(1)
            parts.append((precisions * np.diff(true_totals)).sum(axis=1) / true_totals[:, -1])
        replicates[index] = np.concatenate(parts)
    return replicates
