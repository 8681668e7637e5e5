"""Picks a random pixel of a given class from a mask."""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np


class MaskSearch:
    """An index of one mask, for picking random pixels of its classes.

    The first pick of a class counts its pixels in every row, so a later pick reads only one row.
    """

    def __init__(self, mask: np.ndarray, ids: Sequence[int]) -> None:
        """Find which of the class `ids` occur in `mask`, which is [height, width, 1]."""
        self.mask = mask[..., 0].astype(np.uint8, copy=False)
        mask_bytes = self.mask.tobytes()  # Searching bytes is far faster than searching an array.
        self.present_ids = [class_id for class_id in ids if class_id in mask_bytes]
        # For each class, the count of its pixels above each row. The last entry is the total.
        self._counts_above: dict[int, np.ndarray] = {}

    def pick_pixel(self, class_id: int, uniform: float) -> tuple[int, int]:
        """Return the row and the column of the class's pixel that a number in [0, 1) picks."""
        counts_above = self._counts_above.get(class_id)
        if counts_above is None:
            row_starts = np.arange(0, self.mask.size + 1, self.mask.shape[1])
            counts_above = np.flatnonzero(self.mask == class_id).searchsorted(row_starts)
            self._counts_above[class_id] = counts_above

        pixel_index = int(uniform * counts_above[-1])
        row = bisect_right(counts_above.data, pixel_index) - 1
        columns = (self.mask[row] == class_id).nonzero()[0]
        return row, int(columns[pixel_index - counts_above[row]])
