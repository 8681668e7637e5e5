"""From tags' probabilities to decisions, by thresholds that suit some scored examples."""

import numpy as np
from scipy.special import expit, logit

STEPS = np.linspace(-8, 8, 161)  # the thresholds that are tried, as logits
BLUR = 0.25  # an example this near to one counts partly, so that no single one decides it
DOUBT = 3  # in logits, of the best threshold for a tag with one example. It falls with the root
PARTS = 5


def tags_at(probabilities: np.ndarray, thresholds: np.ndarray, at_least_one: bool) -> np.ndarray:
    margins = probabilities / thresholds
    return (margins > 1) | (at_least_one & (margins == margins.max(axis=1, keepdims=True)))


def tuned(tags: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The one with the best F1 over all tags, except as far as a tag's own plainly differs."""
    steps = np.abs(STEPS[1] - STEPS[0])
    bins = np.rint((logit(probabilities).clip(STEPS[0], STEPS[-1]) - STEPS[0]) / steps).astype(int)
    places, shape = (bins + len(STEPS) * np.arange(bins.shape[1])).ravel(), (-1, len(STEPS))
    is_above, true = expit((STEPS[:, None] - STEPS) / BLUR), tags > 0.5
    right, taken = (
        np.bincount(places, weights, bins.shape[1] * len(STEPS)).reshape(shape) @ is_above
        for weights in (true.ravel(), None)
    )
    counts = true.sum(axis=0)
    if not counts.any():
        return np.full(len(counts), 0.5)
    shared = STEPS[np.argmax(right.sum(axis=0) / (taken.sum(axis=0) + counts.sum()))]
    own = STEPS[np.argmax(right / (taken + counts[:, None] + 1e-9), axis=1)]
    doubt = DOUBT / np.sqrt(counts + 1e-9)
    return expit(np.clip(shared, own - doubt, own + doubt))


def cross_fitted(
    tags: np.ndarray, probabilities: np.ndarray, at_least_one: bool, groups: np.ndarray
) -> np.ndarray:
    """Each example's tags by thresholds that were tuned without its group."""
    found, parts = np.zeros(tags.shape, bool), np.unique(groups, return_inverse=True)[1] % PARTS
    for own in (parts == part for part in np.unique(parts)):
        thresholds = tuned(tags[~own], probabilities[~own])
        found[own] = tags_at(probabilities[own], thresholds, at_least_one)
    return found
