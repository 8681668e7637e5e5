"""What becomes of examples that do not load."""

import logging
import threading

from pipelines.errors import DataError, UserError
from pipelines.settings import LoaderSettings

log = logging.getLogger(__name__)


class Faults:
    """Each bad or repaired example, noted once by where it is."""

    def __init__(self, settings: LoaderSettings, total: int) -> None:
        self.settings = settings
        self.total = total
        self.skipped: set[str] = set()
        self.repaired: set[str] = set()
        self._lock = threading.Lock()

    def skip(self, key: str, fault: DataError) -> None:
        """Raises unless the settings allow one more."""
        if self.settings.on_bad_file == "error":
            raise UserError(
                f"{fault}\nTo go on without such examples, set loader.on_bad_file=skip. "
                "`pipelines check` lists them all."
            ) from fault
        with self._lock:
            if key not in self.skipped:
                self.skipped.add(key)
                log.warning("Skipping %s", fault)
        if len(self.skipped) > self.settings.max_bad_share * self.total:
            raise UserError(
                f"{len(self.skipped)} of {self.total} examples are bad, which is over "
                f"loader.max_bad_share={self.settings.max_bad_share}. The latest is {fault}"
            ) from fault

    def repair(self, key: str, place: str) -> None:
        with self._lock:
            if key not in self.repaired:
                self.repaired.add(key)
                log.warning("Using what is left of a truncated image: %s", place)
