"""Handles the examples that fail to load: raises an error, or logs and counts them."""

import threading

from pipelines.core import DataError, UserError, log
from pipelines.core.settings import LoaderSettings
from pipelines.data.leftovers import SKIP_HINT, check_bad_fraction


class BadExamples:
    """A thread-safe record of the examples that were skipped or repaired. Each is logged once."""

    def __init__(self, settings: LoaderSettings, split_sizes: dict[str, int]) -> None:
        """Start with no skipped or repaired examples in any split."""
        self.settings = settings
        self.split_sizes = split_sizes
        # These hold keys such as "train 4". A resumed run adds the keys from its checkpoint.
        self.skipped: set[str] = set()
        self.repaired: set[str] = set()
        # Only the bad examples that this process has met count towards loader.max_bad_share.
        self._bad_by_split: dict[str, set[object]] = {split: set() for split in split_sizes}
        self._lock = threading.Lock()

    def skip(self, split: str, example_id: object, error: DataError) -> None:
        """Record and log a bad example. `example_id` is its index in the split, or its name.

        Raise UserError if loader.on_bad_file is error, or if the split now has too many bad ones.
        """
        if self.settings.on_bad_file == "error":
            raise UserError(f"{error}\n{SKIP_HINT}") from error

        key = f"{split} {example_id}"
        with self._lock:
            if key not in self.skipped:
                self.skipped.add(key)
                log.warning("Skipping %s", error)
            self._bad_by_split[split].add(example_id)

        num_bad = len(self._bad_by_split[split])
        check_bad_fraction(
            num_bad, self.split_sizes[split], split, self.settings.max_bad_share, error
        )

    def record_repair(self, key: str, location: str) -> None:
        """Record that a truncated image was recovered, and log its location the first time."""
        with self._lock:
            if key not in self.repaired:
                self.repaired.add(key)
                log.warning("Using the readable part of a truncated image: %s", location)
