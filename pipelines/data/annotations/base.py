"""`AnnotationColumn`, the base class that holds each example's annotation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pipelines.core import Example, Size, UserError


@dataclass(frozen=True, eq=False)
class AnnotationColumn:
    """What is needed to load each example apart from its image, such as its boxes.

    A subclass defines what one of its `values` is, and converts that to fields in `load`. If the
    values hold class indices, it also overrides `renumber`. Anything that all rows share is a
    further dataclass field. A column must be picklable, because each worker is sent its rows.
    """

    values: np.ndarray  # one for each example

    @property
    def pixel_counts(self) -> np.ndarray | None:
        """The [examples, classes] pixel counts of a column of masks, or None for other columns."""
        return None

    def take(self, rows: np.ndarray) -> Self:
        """Return a column with only these rows, in this order."""
        return replace(self, values=self.values[rows])

    def load(self, row: int, image_size: Size) -> Example:
        """Return a row's fields. `image_size` is that of the upright image, before any resize."""
        return {}

    def compute_fingerprint(self, row: int) -> bytes:
        """Return bytes that change whenever a row's annotation changes.

        Saved runs store a hash of these bytes, so a released column must keep them the same.
        """
        return bytes(self.values[row])

    def compute_source_fingerprint(self, row: int) -> bytes:
        """Return the fingerprint that a row has when it reaches the table through a `Source`."""
        return self.compute_fingerprint(row)

    def explain_nothing_to_learn(self, rows: np.ndarray) -> str:
        """Return the cause and a remedy if these training rows have nothing to learn, or ""."""
        return ""

    def join(self, columns: Sequence["AnnotationColumn"]) -> "AnnotationColumn":
        """Return one column with the rows of several roots' columns, of which this is the first."""
        no_rows = np.arange(0)
        if len({repr(column.take(no_rows)) for column in columns}) > 1:
            raise UserError("These roots cannot be joined, as their annotations differ in form.")
        return replace(self, values=np.concatenate([column.values for column in columns]))

    def are_alike(self, first: int, second: int, image_size: Size) -> bool:
        """Return whether two rows annotate an image of this size in the same way."""
        return self.compute_fingerprint(first) == self.compute_fingerprint(second)

    def match_default_names(self, names: Sequence[str], known: Sequence[str]) -> dict[str, str]:
        """Return which of another root's `known` names each class means that has no real name."""
        return {}

    def find_new_classes(
        self, names: Sequence[str], trained_names: Sequence[str]
    ) -> tuple[list[str], bool]:
        """Return those of the column's class `names` that a run lacks, and whether it has any."""
        return [], True

    def renumber(self, names: Sequence[str], trained_names: Sequence[str]) -> Self | None:
        """Return the column with its class indices mapped from `names` to a run's `trained_names`.

        The result is None for a column that cannot change its indices.
        """
        return None
