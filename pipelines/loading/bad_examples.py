"""What becomes of examples that do not load."""

import threading

from pipelines.core import DataError, UserError, log
from pipelines.core.settings import LoaderSettings
from pipelines.data.leftovers import SKIP_HINT, require_few_bad


class BadExamples:
    """Each bad or repaired example, noted once by where it is."""

    def __init__(self, settings: LoaderSettings, counts: dict[str, int]) -> None:
        self.settings = settings
        self.counts = counts  # of each split
        self.skipped: set[str] = set()
        self.repaired: set[str] = set()
        self._met: dict[str, set[object]] = {split: set() for split in counts}
        self._lock = threading.Lock()

    def skip(self, split: str, example: object, fault: DataError) -> None:
        """Raises unless the settings allow one more."""
        if self.settings.on_bad_file == "error":
            raise UserError(f"{fault}\n{SKIP_HINT}") from fault
        with self._lock:
            if f"{split} {example}" not in self.skipped:
                self.skipped.add(f"{split} {example}")
                log.warning("Skipping %s", fault)
            self._met[split].add(example)
        bad, share = len(self._met[split]), self.settings.max_bad_share
        require_few_bad(bad, self.counts[split], split, share, fault)

    def repair(self, key: str, place: str) -> None:
        with self._lock:
            if key not in self.repaired:
                self.repaired.add(key)
                log.warning("Using what is left of a truncated image: %s", place)
