"""Mistakes that a user can mend. Commands show them without a traceback."""

import difflib
import errno
import functools
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

log = logging.getLogger("pipelines")
warn_once = functools.cache(log.warning)
Item = TypeVar("Item")
Result = TypeVar("Result")
SIMILAR = 0.75
MOST_REPORTED = 1000  # of one kind of fault
MENDS = {
    errno.EROFS: "Write elsewhere: hydra.run.dir= places a run, and output= the rest.",
    errno.EACCES: "Mend the permissions, or name another place.",
    errno.EDQUOT: "Free some room, or name another place. A stopped run can resume.",
    errno.ENOSPC: "Free some room: `pipelines cache` shows the cache's. A stopped run can resume.",
}


class UserError(Exception):
    """A wrong setting or input. The message names the cause and the mend."""


class DataError(UserError):
    """A fault in the data, at a file, line or record."""

    def __init__(self, cause: str, *, kind: str, where: object = "") -> None:
        super().__init__(f"{where}: {cause}" if where else cause)
        self.cause = cause
        self.kind = kind
        self.where = str(where)
        self.is_warning = False
        self.found: Any = None  # what lay there instead, for code that can make do with it

    def at(self, where: object) -> "DataError":
        """The same fault, placed within something larger, such as a line of a list."""
        is_placed = self.where == str(where) or self.where.startswith(f"{where}: ")
        place = self.where if is_placed else f"{where}: {self.where}" if self.where else where
        placed = DataError(self.cause, kind=self.kind, where=place)
        placed.found = self.found
        return placed


_collected: ContextVar[list[DataError] | None] = ContextVar("collected", default=None)


def report(fault: DataError) -> None:
    """Raise a fault that a reader could step over, unless faults are being collected."""
    collected = _collected.get()
    if collected is None:
        raise fault
    collected.append(fault)


def warn(cause: str, *, kind: str, where: object) -> None:
    """Log a doubt about the data, unless faults are being collected."""
    doubt, collected = DataError(cause, kind=kind, where=where), _collected.get()
    doubt.is_warning = True
    log.warning("%s", doubt) if collected is None else collected.append(doubt)


def caught(work: Callable[[Item], Result], item: Item) -> Result | DataError:
    """For work done in threads, whose faults are dealt with afterwards and in order."""
    try:
        return work(item)
    except DataError as fault:
        return fault


def faults_so_far() -> int:
    return sum(not fault.is_warning for fault in _collected.get() or ())


@contextmanager
def collecting() -> Iterator[list[DataError]]:
    faults: list[DataError] = []
    token = _collected.set(faults)
    try:
        yield faults
    finally:
        _collected.reset(token)


@contextmanager
def os_errors_explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        told = f"{place}{error.strerror}. {MENDS.get(error.errno or 0, '')}".rstrip()
        raise UserError(told if error.strerror else str(error)) from error


def missing_extra(need: str, extra: str) -> str:
    checkout = Path(__file__).parents[2]
    # pip takes the name for the package that is installed already.
    what = f'-e "{checkout}' if (checkout / "pyproject.toml").exists() else '"image-pipelines'
    return f'{need} needs the `{extra}` extra. Run: pip install {what}[{extra}]"'


def suggestion(word: str, choices: Iterable[str]) -> str:
    close = closest(word, choices)
    return f" Did you mean {close}?" if close else ""


def closest(word: str, choices: Iterable[str]) -> str | None:
    """What two names begin with alike, such as `val/`, does not make them similar."""

    def likeness(choice: str) -> float:
        start = max(word.rfind("/"), word.rfind(".")) + 1
        start *= choice.startswith(word[:start])
        one, other = word[start:].lower(), choice[start:].lower()
        # One wrong letter is a large share of a short name.
        is_slip = len(one) == len(other) > 2 and sum(map(str.__ne__, one, other)) == 1
        return max(difflib.SequenceMatcher(None, one, other).ratio(), SIMILAR * is_slip)

    best = max(choices, key=likeness, default=None)
    return best if best is not None and likeness(best) >= SIMILAR else None
