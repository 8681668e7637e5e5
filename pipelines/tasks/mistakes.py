"""How wrong a model is about each example."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Pair = tuple[str, str]  # a true class, and the one that it was taken for


@dataclass(frozen=True, kw_only=True)
class Mistakes:
    """The lists have a row for each example of the scores, or are empty."""

    meaning: str  # of the score
    score: np.ndarray
    order: np.ndarray  # the rows, worst first
    truth: Sequence[str] = ()
    answer: Sequence[str] = ()
    confused: Sequence[Sequence[Pair]] = ()  # an example with no pair is right


def highest_first(*keys: np.ndarray) -> np.ndarray:
    """Each key settles the ties of the one before. What is no number is worst of all."""
    return np.lexsort([-np.where(np.isnan(key), np.inf, key) for key in reversed(keys)])
