"""What becomes of examples that do not load."""

import threading

from pipelines.core import DataError, UserError, log
from pipelines.core.settings import LoaderSettings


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
            raise UserError(
                f"{fault}\nTo go on without such examples, set loader.on_bad_file=skip. "
                "`pipelines check` lists them all."
            ) from fault
        with self._lock:
            if f"{split} {example}" not in self.skipped:
                self.skipped.add(f"{split} {example}")
                log.warning("Skipping %s", fault)
            self._met[split].add(example)
        bad, share = len(self._met[split]), self.settings.max_bad_share
        # In a tiny split, a single bad example would be over any share.
        if bad > max(share * self.counts[split], share > 0):
            raise UserError(
                f"{bad} of the {self.counts[split]} {split} examples are bad, which is over "
                f"loader.max_bad_share={share}. The latest is {fault}"
            ) from fault

    def repair(self, key: str, place: str) -> None:
        with self._lock:
            if key not in self.repaired:
                self.repaired.add(key)
                log.warning("Using what is left of a truncated image: %s", place)
