"""Tuning and applying the thresholds that turn tag probabilities into predicted tags.

`tags` (the ground truth) and `probabilities` are both [examples, tags].
"""

import numpy as np
from scipy.special import expit, logit

CANDIDATES = np.linspace(-8, 8, 161)  # the thresholds that are tried, as logits
# An example within about this many logits of a threshold counts partly on each side, so that no
# single example decides the threshold.
SMOOTHING = 0.25
# The uncertainty, in logits, of the best threshold for a tag with one example. It falls with the
# square root of the number of examples.
UNCERTAINTY = 3
FOLD_COUNT = 5


def apply_thresholds(
    probabilities: np.ndarray, thresholds: np.ndarray, at_least_one: bool
) -> np.ndarray:
    """Return whether each probability is above its tag's threshold.

    With `at_least_one`, an example always gets the tag that is highest relative to its threshold.
    """
    ratios = probabilities / thresholds
    is_predicted = ratios > 1
    if at_least_one:
        is_predicted |= ratios == ratios.max(axis=1, keepdims=True)
    return is_predicted


def tune_thresholds(tags: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return a probability threshold for each tag, chosen for the best F1.

    Every tag starts from the one threshold with the best F1 over all tags. Its threshold then
    moves just far enough to be within the uncertainty of the tag's own best threshold. If no
    example has any tag, all thresholds are 0.5.
    """
    is_true = tags > 0.5
    true_positives, predicted_positives = _count_above_candidates(is_true, probabilities)
    true_counts = is_true.sum(axis=0)
    if not true_counts.any():
        return np.full(len(true_counts), 0.5)

    # Both are half of the F1 score, which has its maximum at the same threshold.
    overall_f1 = true_positives.sum(axis=0) / (predicted_positives.sum(axis=0) + true_counts.sum())
    f1_by_tag = true_positives / (predicted_positives + true_counts[:, None] + 1e-9)
    best_overall = CANDIDATES[np.argmax(overall_f1)]
    best_by_tag = CANDIDATES[np.argmax(f1_by_tag, axis=1)]

    uncertainty = UNCERTAINTY / np.sqrt(true_counts + 1e-9)
    return expit(np.clip(best_overall, best_by_tag - uncertainty, best_by_tag + uncertainty))


def _count_above_candidates(
    is_true: np.ndarray, probabilities: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the smoothed counts of true and of predicted positives, each as [tags, CANDIDATES]."""
    spacing = np.abs(CANDIDATES[1] - CANDIDATES[0])
    logits = logit(probabilities).clip(CANDIDATES[0], CANDIDATES[-1])
    bins = np.rint((logits - CANDIDATES[0]) / spacing).astype(int)

    # Each tag has its own range of bins, so that one `bincount` makes the histograms of all tags.
    tag_count = bins.shape[1]
    flat_bins = (bins + len(CANDIDATES) * np.arange(tag_count)).ravel()
    bin_count = tag_count * len(CANDIDATES)
    shape = (-1, len(CANDIDATES))
    true_histograms = np.bincount(flat_bins, is_true.ravel(), bin_count).reshape(shape)
    all_histograms = np.bincount(flat_bins, minlength=bin_count).reshape(shape)

    fraction_above = expit((CANDIDATES[:, None] - CANDIDATES) / SMOOTHING)  # [bins, CANDIDATES]
    return true_histograms @ fraction_above, all_histograms @ fraction_above


def predict_cross_fitted(
    tags: np.ndarray, probabilities: np.ndarray, at_least_one: bool, groups: np.ndarray
) -> np.ndarray:
    """Predict each example's tags with thresholds that were tuned without its group."""
    _, group_indices = np.unique(groups, return_inverse=True)
    folds = group_indices % FOLD_COUNT

    is_predicted = np.zeros(tags.shape, bool)
    for fold in np.unique(folds):
        is_held_out = folds == fold
        thresholds = tune_thresholds(tags[~is_held_out], probabilities[~is_held_out])
        is_predicted[is_held_out] = apply_thresholds(
            probabilities[is_held_out], thresholds, at_least_one
        )
    return is_predicted
