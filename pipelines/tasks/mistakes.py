"""How wrong a model is about each example."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Pair = tuple[str, str]  # a true class, and the one that it was taken for


@dataclass(frozen=True)
class Mistakes:
    """The lists have a row for each example of the scores, or are empty."""

    meaning: str  # of the score
    score: np.ndarray
    truth: Sequence[str] = ()
    answer: Sequence[str] = ()
    confused: Sequence[Sequence[Pair]] = ()  # an example with no pair is right
    badness: Sequence[np.ndarray] = ()  # by default the score; each settles the ties before it

    @property
    def order(self) -> np.ndarray:
        """The rows, worst first. What is no number is worst of all."""
        keys = reversed(self.badness or [self.score])
        return np.lexsort([-np.where(np.isnan(key), np.inf, key) for key in keys])
