"""Errors that a user can fix, which commands show without a traceback, and the project's logger."""

import difflib
import errno
import functools
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

# It is defined there because an export's predict.py raises it too.
from pipelines.standalone.common import UserError as UserError

log = logging.getLogger("pipelines")
warn_once = functools.cache(log.warning)

Item = TypeVar("Item")
Result = TypeVar("Result")

MIN_SIMILARITY = 0.75  # for a name to be suggested in place of a mistyped one
MAX_REPORTED_ERRORS = 1000  # for each kind of error
OS_ERROR_REMEDIES = {
    errno.EROFS: (
        "Write to another location: hydra.run.dir= sets a run's folder, and output= sets where "
        "other commands write."
    ),
    errno.EACCES: "Fix the permissions, or choose another path.",
    errno.EDQUOT: "Free some disk space, or choose another path. A stopped run can be resumed.",
    errno.ENOSPC: (
        "Free some disk space: `pipelines cache` shows how much the cache uses. A stopped run can "
        "be resumed."
    ),
}


class DataError(UserError):
    """An error in the data.

    `cause` says what is wrong, `kind` is a short category by which errors are grouped, and `where`
    is the file, line or record.
    """

    def __init__(self, cause: str, *, kind: str, where: object = "") -> None:
        """Store an error's cause, its kind for `check`, and its file or line."""
        super().__init__(f"{where}: {cause}" if where else cause)
        self.cause = cause
        self.kind = kind
        self.where = str(where)
        self.is_warning = False
        # The image that was rejected for its bands or dtype, for a caller that can still use it.
        self.rejected_image: Any = None

    def with_location(self, where: object) -> "DataError":
        """Return a copy of this error with an outer location, such as a line of a list, in front.

        The location is not repeated if the error already starts with it.
        """
        location: object
        if self.where == str(where) or self.where.startswith(f"{where}: "):
            location = self.where
        elif self.where:
            location = f"{where}: {self.where}"
        else:
            location = where

        error = DataError(self.cause, kind=self.kind, where=location)
        error.rejected_image = self.rejected_image
        return error


_collected_errors: ContextVar[list[DataError] | None] = ContextVar("collected", default=None)


def report(error: DataError) -> None:
    """Raise a data error or, while errors are being collected, record it and return.

    Use it for an error after which a reader is able to continue.
    """
    errors = _collected_errors.get()
    if errors is None:
        raise error
    errors.append(error)


def warn(cause: str, *, kind: str, where: object) -> None:
    """Log a warning about the data or, while errors are being collected, record it with them."""
    warning = DataError(cause, kind=kind, where=where)
    warning.is_warning = True

    errors = _collected_errors.get()
    if errors is None:
        log.warning("%s", warning)
    else:
        errors.append(warning)


def catch_data_error(function: Callable[[Item], Result], item: Item) -> Result | DataError:
    """Return `function(item)`, or the `DataError` that the call raised.

    Work that runs in threads uses this so that its errors can be handled afterwards, in order.
    """
    try:
        return function(item)
    except DataError as error:
        return error


def count_collected_errors() -> int:
    """Count the errors that have been collected so far, not including warnings."""
    errors = _collected_errors.get()
    if errors is None:
        return 0
    return sum(not error.is_warning for error in errors)


@contextmanager
def collect_errors() -> Iterator[list[DataError]]:
    """Yield a list to which `report` and `warn` append, instead of raising and logging."""
    errors: list[DataError] = []
    token = _collected_errors.set(errors)
    try:
        yield errors
    finally:
        _collected_errors.reset(token)


@contextmanager
def explain_os_errors() -> Iterator[None]:
    """Convert an `OSError` in the block to a `UserError` that names the file and any remedy."""
    try:
        yield
    except OSError as error:
        if not error.strerror:
            raise UserError(str(error)) from error
        prefix = f"{error.filename}: " if error.filename else ""
        remedy = OS_ERROR_REMEDIES.get(error.errno or 0, "")
        raise UserError(f"{prefix}{error.strerror}. {remedy}".rstrip()) from error


def describe_missing_extra(feature: str, extra: str) -> str:
    """Return a message that says that a feature needs a pip extra, and how to install it."""
    checkout = Path(__file__).parents[2]
    if (checkout / "pyproject.toml").exists():
        requirement = f'-e "{checkout}[{extra}]"'
    else:
        # pip resolves this name to the package that is already installed.
        requirement = f'"image-pipelines[{extra}]"'
    return f"{feature} needs the `{extra}` extra. Run: pip install {requirement}"


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean X?" for the choice most like `word`, or "" if none is similar."""
    match = find_closest_match(word, choices)
    return f" Did you mean {match}?" if match else ""


def find_closest_match(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that is most similar to `word`, or None if none is similar enough."""
    best = max(choices, key=lambda choice: _compute_similarity(word, choice), default=None)
    if best is None or _compute_similarity(word, best) < MIN_SIMILARITY:
        return None
    return best


def _compute_similarity(word: str, choice: str) -> float:
    """Return how similar two names are, from 0 to 1, ignoring case.

    A shared prefix that ends in a slash or a dot, such as `val/`, does not count.
    """
    prefix_length = max(word.rfind("/"), word.rfind(".")) + 1
    if not choice.startswith(word[:prefix_length]):
        prefix_length = 0
    word_rest = word[prefix_length:].lower()
    choice_rest = choice[prefix_length:].lower()

    similarity = difflib.SequenceMatcher(None, word_rest, choice_rest).ratio()
    # One wrong letter is a large fraction of a short name, so the ratio alone would miss the typo.
    if _is_one_letter_typo(word_rest, choice_rest):
        return max(similarity, MIN_SIMILARITY)
    return similarity


def _is_one_letter_typo(word: str, choice: str) -> bool:
    """Return whether two names of one length, three letters or more, differ in just one letter."""
    if len(word) != len(choice) or len(word) < 3:
        return False
    return sum(typed != expected for typed, expected in zip(word, choice, strict=True)) == 1
