"""Drawing a pixel of one class from a mask."""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np


class MaskSearch:
    """It keeps each class's count for every row, so a second draw reads only one row."""

    def __init__(self, mask: np.ndarray, ids: Sequence[int]) -> None:
        self.mask = mask[..., 0].astype(np.uint8, copy=False)
        levels = self.mask.tobytes()  # Bytes find an id far sooner than an array does.
        self.present = [class_id for class_id in ids if class_id in levels]
        self._counts_above: dict[int, np.ndarray] = {}

    def pixel(self, class_id: int, uniform: float) -> tuple[int, int]:
        """Return the row and the column of the class's pixel that a number in [0, 1) picks."""
        if (counts := self._counts_above.get(class_id)) is None:
            row_starts = np.arange(0, self.mask.size + 1, self.mask.shape[1])
            counts = np.flatnonzero(self.mask == class_id).searchsorted(row_starts)
            self._counts_above[class_id] = counts
        number = int(uniform * counts[-1])
        row = bisect_right(counts.data, number) - 1
        columns = (self.mask[row] == class_id).nonzero()[0]
        return row, int(columns[number - counts[row]])
