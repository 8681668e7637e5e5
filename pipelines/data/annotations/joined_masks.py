"""`JoinedMasks`, which holds the masks of several roots, each in its own form."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pipelines.data.annotations.mask_ids import MaskIds
from pipelines.data.annotations.masks import MaskColumn, MaskImage
from pipelines.data.examples import to_object_array
from pipelines.io.decoding import Decoder
from pipelines.io.masks import StoredMask


@dataclass(frozen=True, eq=False)
class JoinedMasks(MaskColumn):
    """A column in which each value is an index into `parts`, and a value of that column.

    The parts have no rows. Each maps its own levels to the classes, so `ids` only names those.
    """

    parts: tuple[MaskColumn, ...]

    @classmethod
    def from_columns(cls, columns: Sequence[MaskColumn]) -> Self:
        """Return one column with the rows of several, which have the same classes."""
        first_ids = columns[0].get_ids(0)
        indices = range(len(first_ids.names))
        values = [(part, value) for part, column in enumerate(columns) for value in column.values]
        return cls(
            to_object_array(values),
            tuple(column.take(np.arange(0)) for column in columns),
            ids=MaskIds(first_ids.names, first_ids.fill, dict(zip(indices, indices, strict=True))),
            counts=np.concatenate([np.asarray(column.counts) for column in columns]),
        )

    def get_ids(self, row: int) -> MaskIds:
        """Return the map from a row's levels to the classes, which is that of its root."""
        return self._select(row).get_ids(0)

    def read(self, row: int, decoder: Decoder, image: MaskImage, by_window: bool) -> StoredMask:
        """Read a row's mask as its root's column does."""
        return self._select(row).read(0, decoder, image, by_window)

    def serialize_value(self, row: int) -> bytes:
        """Return the fingerprint that a row has in its root's column."""
        return self._select(row).compute_fingerprint(0)

    def renumber(self, names: Sequence[str], trained_names: Sequence[str]) -> Self:
        """Return the column with all its parts in a run's class order."""
        parts = tuple(part.renumber(names, trained_names) for part in self.parts)
        return replace(super().renumber(names, trained_names), parts=parts)

    def _select(self, row: int) -> MaskColumn:
        """Return a column of its root's type that has only this row."""
        part, value = self.values[row]
        return replace(self.parts[part], values=to_object_array([value]))
