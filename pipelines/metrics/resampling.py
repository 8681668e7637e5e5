"""The seeded resamples of a split's examples, from which the bootstrap estimates uncertainty."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipelines.io import storage

REPLICATES = 1000
# More units are merged at random into this many. That keeps the variance, and bounds the cost.
MAX_UNITS = 2000


@dataclass(frozen=True)
class Resampling:
    """How often each unit is drawn in each replicate. A unit is an example, or related examples.

    The draws depend only on the examples' names and units. So models that are scored on the same
    examples get the same draws, and their replicates can be compared in pairs.
    """

    units: np.ndarray  # [examples], each example's unit
    counts: np.ndarray  # [replicates, units]
    key: str  # It is equal for equal draws.

    @classmethod
    def draw(cls, names: np.ndarray, groups: np.ndarray) -> "Resampling":
        """Draw units with replacement. Examples with the same entry in `groups` are one unit."""
        order = np.argsort(names.astype(str), kind="stable")
        # Units are numbered by their first name, because the groups' own numbers are arbitrary.
        _, first_positions, group_indices = np.unique(
            groups[order], return_index=True, return_inverse=True
        )
        sorted_units = np.argsort(np.argsort(first_positions))[group_indices]
        key = storage.compute_digest([names[order].tolist(), sorted_units.tolist()])

        rng = np.random.default_rng(int(key, 16))
        unit_count = len(first_positions)
        if unit_count > MAX_UNITS:
            sorted_units = rng.permutation(unit_count)[sorted_units] % MAX_UNITS
            unit_count = MAX_UNITS
        units = np.empty(len(names), int)
        units[order] = sorted_units
        counts = rng.multinomial(unit_count, np.full(unit_count, 1 / unit_count), REPLICATES)
        return cls(units, counts.astype(np.float64), key)

    @property
    def unit_count(self) -> int:
        """The number of units."""
        return int(self.counts.shape[1])

    @cached_property
    def rows_by_unit(self) -> list[np.ndarray]:
        """The positions of each unit's examples."""
        ends = np.bincount(self.units).cumsum()
        return np.split(np.argsort(self.units, kind="stable"), ends[:-1])

    def list_rows(self, replicate: int) -> np.ndarray:
        """Return the positions of one replicate's examples, each as often as it was drawn."""
        repeats = self.counts[replicate, self.units].astype(int)
        return np.repeat(np.arange(len(self.units)), repeats)

    def count_draws_so_far(self, rows: np.ndarray, chunk: slice) -> np.ndarray:
        """Return the running total of how often these examples were drawn, in some replicates.

        The result is [replicates, len(rows) + 1], and starts at 0.
        """
        weights = self.counts[chunk][:, self.units[rows]]
        totals = np.zeros((len(weights), len(rows) + 1))
        np.cumsum(weights, axis=1, out=totals[:, 1:])
        return totals

    def split_replicates(self, row_count: int) -> list[slice]:
        """Return slices of the replicates, small enough to hold `row_count` numbers for each."""
        size = max(1, (1 << 20) // max(1, row_count))
        return [slice(start, start + size) for start in range(0, len(self.counts), size)]
