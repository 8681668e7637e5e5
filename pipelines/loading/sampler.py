"""Which example is at each place of the endless training stream."""

import functools
import threading
from dataclasses import dataclass

import numpy as np

from pipelines.io import storage


@dataclass
class Sampler:
    count: int
    seed: int
    shuffle: bool
    labels: np.ndarray | None = None  # with these, each class comes equally often
    only: np.ndarray | None = None  # the whole stream

    def __post_init__(self) -> None:
        self._order = functools.lru_cache(maxsize=4)(self._epoch)
        self._lock = threading.Lock()

    def indices(self, first: int, count: int) -> np.ndarray:
        if self.only is not None:
            return self.only[first : first + count]
        if not self.shuffle and self.labels is None:
            return np.arange(first, first + count) % self.count
        parts = []
        while count:
            epoch, offset = divmod(first, self.count)
            with self._lock:  # else every thread would sort a new epoch at once
                parts.append(self._order(epoch)[offset : offset + count])
            first, count = first + len(parts[-1]), count - len(parts[-1])
        return np.concatenate(parts)

    def substitute(self, place: int, attempt: int) -> int:
        """An example to stand in for a bad one."""
        return _key("substitute", self.seed, place, attempt) % self.count

    def _epoch(self, epoch: int) -> np.ndarray:
        if self.labels is None:
            return self._permutation(epoch, "order")
        members = self._permutation(epoch, "members")
        members = members[np.argsort(self.labels[members], kind="stable")]
        _, starts, counts = np.unique(self.labels[members], return_index=True, return_counts=True)
        # The classes take turns, and each goes round its own examples.
        places = np.arange(self.count) + epoch * self.count
        rounds, turns = places // len(counts), places % len(counts)
        return members[starts[turns] + rounds % counts[turns]][self._permutation(epoch, "order")]

    def _permutation(self, epoch: int, purpose: str) -> np.ndarray:
        if not self.shuffle:
            return np.arange(self.count)
        # SplitMix64 rather than NumPy's shuffle, whose results may change between releases.
        state = np.arange(self.count, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        state += np.uint64(_key(purpose, self.seed, epoch))
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
        return np.argsort(state)


def _key(*parts: object) -> int:
    return int(storage.digest(parts)[:16], 16)
