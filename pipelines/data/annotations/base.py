"""What an annotation column is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pipelines.core import Example, Size


@dataclass(frozen=True, eq=False)
class AnnotationColumn:
    """What loading needs of each example beside its image, such as its boxes.

    A subclass says what one of its `values` is, and turns it into fields in `load`. If the values
    hold class indices, it also writes `renumber`. Anything that all rows share is a further
    dataclass field. A column must pickle, since a worker is sent the rows that it loads.
    """

    values: np.ndarray  # one for each example

    @property
    def pixel_counts(self) -> np.ndarray | None:
        """[examples, classes]: the pixels of each class, for a column of masks."""
        return None

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, values=self.values[rows])

    def load(self, row: int, image_size: Size) -> Example:
        """Return a row's fields. `image_size` is that of the upright image, before any resize."""
        return {}

    def fingerprint(self, row: int) -> bytes:
        """Return bytes that change whenever a row's annotation does.

        Runs store their hash, so a released column must keep giving the same bytes.
        """
        return bytes(self.values[row])

    def source_key(self, row: int) -> bytes:
        """Return the fingerprint that the row has when it reaches the table through a `Source`."""
        return self.fingerprint(row)

    def why_nothing_to_learn(self, rows: np.ndarray) -> str:
        """Return the cause and a remedy if these training rows teach nothing, or else ""."""
        return ""

    def renumber(self, names: Sequence[str], trained_names: Sequence[str]) -> Self | None:
        """Return the column with a run's class indices, or None if it cannot change them."""
        return None
