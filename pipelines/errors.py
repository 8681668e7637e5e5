"""Mistakes that a user can mend. Commands show them without a traceback."""

import difflib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class UserError(Exception):
    """A wrong setting or input. The message names the cause and the mend."""


class DataError(UserError):
    """A fault in the data, at a file, line or record."""

    def __init__(self, cause: str, *, kind: str, where: object = "") -> None:
        super().__init__(f"{where}: {cause}" if where else cause)
        self.cause = cause
        self.kind = kind
        self.where = str(where)

    def at(self, where: object) -> "DataError":
        """The same fault, placed within something larger, such as a line of a list."""
        place = where if self.where in ("", str(where)) else f"{where}: {self.where}"
        return DataError(self.cause, kind=self.kind, where=place)


_collected: ContextVar[list[DataError] | None] = ContextVar("collected", default=None)


def report(fault: DataError) -> None:
    """Raise a fault that a reader could step over, unless faults are being collected."""
    collected = _collected.get()
    if collected is None:
        raise fault
    collected.append(fault)


def caught(work: Callable[[Item], Result], item: Item) -> Result | DataError:
    """For work done in threads, whose faults are dealt with afterwards and in order."""
    try:
        return work(item)
    except DataError as fault:
        return fault


def faults_so_far() -> int:
    return len(_collected.get() or ())


@contextmanager
def collecting() -> Iterator[list[DataError]]:
    faults: list[DataError] = []
    token = _collected.set(faults)
    try:
        yield faults
    finally:
        _collected.reset(token)


def suggestion(word: str, choices: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {close[0]}?" if close else ""
