"""The record of how wrong a model is on each example, from which mistakes.csv is written."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

ConfusedPair = tuple[str, str]  # a true class, and the class that was predicted instead


@dataclass(frozen=True)
class Mistakes:
    """A score of how wrong a model is on each example, with the target and the prediction as text.

    Each sequence has an item for each example, in the order of the split's scores, or is empty.
    The exception is `sort_keys`, each of whose arrays has a value for each example.
    """

    score_description: str  # what the score measures. It completes the sentence "The score is ..."
    score: np.ndarray
    targets: Sequence[str] = ()
    predictions: Sequence[str] = ()
    # An example with no pair is predicted correctly.
    confused_pairs: Sequence[Sequence[ConfusedPair]] = ()
    # Higher is worse, and each key breaks the ties of the one before it. The default is the score.
    sort_keys: Sequence[np.ndarray] = ()
    # The kinds of mistake on each example, such as "missed", by which a page can filter.
    kinds: Sequence[Sequence[str]] = ()

    @property
    def worst_first(self) -> np.ndarray:
        """The indices of the examples, worst first. NaN counts as the worst of all."""
        sort_keys = self.sort_keys or [self.score]
        descending_keys = [-np.where(np.isnan(key), np.inf, key) for key in sort_keys]
        return np.lexsort(descending_keys[::-1])  # NumPy sorts by the last key first.


def list_confused_pairs(
    targets: Sequence[str], predictions: Sequence[str]
) -> list[list[ConfusedPair]]:
    """Return a list for each example: its (target, prediction) pair, or empty if they match."""
    return [
        [(target, prediction)] if target != prediction else []
        for target, prediction in zip(targets, predictions, strict=True)
    ]
