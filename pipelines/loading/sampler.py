"""Decides which example comes at each position of the endless training stream."""

import functools
import threading
from dataclasses import dataclass

import numpy as np

from pipelines.io import storage

# SplitMix64's increment, and the right shift and the multiplier of each of its mixing rounds.
SPLITMIX_INCREMENT = 0x9E3779B97F4A7C15
SPLITMIX_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


@dataclass
class Sampler:
    """Maps positions in the stream to the indices of a split's examples, with random access."""

    count: int  # The number of examples in the split.
    seed: int
    shuffle: bool
    labels: np.ndarray | None = None  # If given, each class is drawn equally often.
    fixed_indices: np.ndarray | None = None  # If given, the stream is exactly these examples.

    def __post_init__(self) -> None:
        """Set up a small cache of the epochs' shuffled orders."""
        self._get_epoch_order = functools.lru_cache(maxsize=4)(self._compute_epoch_order)
        self._lock = threading.Lock()

    def get_indices(self, start: int, count: int) -> np.ndarray:
        """Return the example indices at `count` consecutive stream positions, from `start` on."""
        if self.fixed_indices is not None:
            return self.fixed_indices[start : start + count]
        if not self.shuffle and self.labels is None:
            return np.arange(start, start + count) % self.count

        parts = []
        position = start
        end = start + count
        while position < end:
            epoch, offset = divmod(position, self.count)
            with self._lock:  # Otherwise every thread would sort a new epoch at the same time.
                order = self._get_epoch_order(epoch)
            part = order[offset : offset + end - position]
            parts.append(part)
            position += len(part)
        return np.concatenate(parts)

    def choose_substitute(self, position: int, attempt: int) -> int:
        """Return the index of an example to use instead of a bad one at this stream position."""
        return _hash_to_int("substitute", self.seed, position, attempt) % self.count

    def _compute_epoch_order(self, epoch: int) -> np.ndarray:
        """Return the example indices of one epoch, in order. With labels, rare classes repeat."""
        if self.labels is None:
            return self._compute_permutation(epoch, "order")

        # Group the examples by class, in a random order within each class.
        shuffled = self._compute_permutation(epoch, "members")
        by_class = shuffled[np.argsort(self.labels[shuffled], kind="stable")]
        _, class_starts, class_sizes = np.unique(
            self.labels[by_class], return_index=True, return_counts=True
        )

        # Take one example of each class in every round. Each class cycles through its examples.
        positions = np.arange(self.count) + epoch * self.count
        rounds = positions // len(class_sizes)
        classes = positions % len(class_sizes)
        balanced = by_class[class_starts[classes] + rounds % class_sizes[classes]]
        return balanced[self._compute_permutation(epoch, "order")]

    def _compute_permutation(self, epoch: int, purpose: str) -> np.ndarray:
        """Return a permutation that depends only on the seed, the epoch and the `purpose` string.

        Without shuffling, it is the identity.
        """
        if not self.shuffle:
            return np.arange(self.count)

        # SplitMix64 rather than NumPy's shuffle, whose results may change between releases.
        state = np.arange(self.count, dtype=np.uint64) * np.uint64(SPLITMIX_INCREMENT)
        state += np.uint64(_hash_to_int(purpose, self.seed, epoch))
        for shift, multiplier in SPLITMIX_ROUNDS:
            state = (state ^ (state >> np.uint64(shift))) * np.uint64(multiplier)
        return np.argsort(state)


def _hash_to_int(*parts: object) -> int:
    """Return a 64-bit hash of the arguments, which is the same in every process."""
    return int(storage.compute_digest(parts)[:16], 16)
