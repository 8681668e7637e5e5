"""Sends the project's log messages to the terminal and to a run's log file."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tqdm import tqdm

from pipelines.core.errors import explain_os_errors, log

# Pass this as a log call's `extra` for a message that the command prints by itself.
FILE_ONLY = {"file_only": True}


class TerminalHandler(logging.Handler):
    """A handler that writes messages to stderr, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        """Print a log record above any progress bar, unless it is only for the log file."""
        if getattr(record, "file_only", False):
            return
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        tqdm.write(prefix + self.format(record), file=sys.stderr)


class TolerantFileHandler(logging.FileHandler):
    """A file handler that warns once if a write fails, instead of raising.

    A log that cannot be written must not hide the error that stops the run.
    """

    has_failed = False

    def handleError(self, record: logging.LogRecord) -> None:
        """Print one warning when the log file cannot be written, and continue."""
        if not self.has_failed:
            tqdm.write(f"Warning: cannot write {self.baseFilename}: {sys.exception()}", sys.stderr)
        self.has_failed = True

    def close(self) -> None:
        """Close the log file, ignoring an error such as a full disk."""
        with suppress(OSError):
            super().close()


@contextmanager
def log_to_terminal() -> Iterator[None]:
    """Show log messages on the terminal during the block. Nested calls show each message once."""
    is_attached = any(isinstance(handler, TerminalHandler) for handler in log.handlers)
    with _attach_handler(logging.NullHandler() if is_attached else TerminalHandler()):
        yield


@contextmanager
def report_to_user() -> Iterator[None]:
    """Show log messages on the terminal, and convert any `OSError` in the block to a `UserError`.

    The API's functions and the commands run inside this.
    """
    with log_to_terminal(), explain_os_errors():
        yield


@contextmanager
def show_logs() -> Iterator[None]:
    """Show log messages through the calling program's own handlers, or else on the terminal."""
    if logging.root.handlers:
        context = _attach_handler(logging.NullHandler(), log.propagate)
    else:
        context = log_to_terminal()
    with context:
        yield


@contextmanager
def log_to_file(path: Path) -> Iterator[None]:
    """Append log messages to a file during the block, each with its time and level."""
    handler = TolerantFileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    with _attach_handler(handler):
        yield


@contextmanager
def _attach_handler(handler: logging.Handler, propagate: bool = False) -> Iterator[None]:
    """Add a handler to the project's logger at level INFO, and undo that after the block."""
    previous_level = log.level
    previous_propagate = log.propagate

    log.setLevel(logging.INFO)
    # Hydra puts its own handler on the root logger, which would repeat each message.
    log.propagate = propagate
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.close()
        log.setLevel(previous_level)
        log.propagate = previous_propagate
