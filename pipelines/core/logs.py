"""Messages to the terminal and to a run's log."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tqdm import tqdm

from pipelines.core.errors import log, os_errors_explained

FILE_ONLY = {"file_only": True}  # as `extra`, for what the command itself prints


class AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "file_only", False):
            prefix = "Warning: " if record.levelno == logging.WARNING else ""
            tqdm.write(prefix + self.format(record), file=sys.stderr)


class ToFile(logging.FileHandler):
    """A log that cannot be written must not hide the error that stops the run."""

    has_failed = False

    def handleError(self, record: logging.LogRecord) -> None:
        if not self.has_failed:
            tqdm.write(f"Warning: cannot write {self.baseFilename}: {sys.exception()}", sys.stderr)
        self.has_failed = True

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def to_terminal() -> Iterator[None]:
    already = any(isinstance(handler, AboveTheBar) for handler in log.handlers)
    with _attached(logging.NullHandler() if already else AboveTheBar()):
        yield


@contextmanager
def for_a_user() -> Iterator[None]:
    """Around whatever the API or a command does."""
    with to_terminal(), os_errors_explained():
        yield


@contextmanager
def shown() -> Iterator[None]:
    """Inside someone else's program: through its own handlers, if it has any."""
    is_handled = bool(logging.root.handlers)
    with _attached(logging.NullHandler(), log.propagate) if is_handled else to_terminal():
        yield


@contextmanager
def to_file(path: Path) -> Iterator[None]:
    handler = ToFile(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    with _attached(handler):
        yield


@contextmanager
def _attached(handler: logging.Handler, propagate: bool = False) -> Iterator[None]:
    level, before = log.level, log.propagate
    log.setLevel(logging.INFO)
    log.propagate = propagate  # Hydra puts its own handler on the root
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.close()
        log.setLevel(level)
        log.propagate = before
