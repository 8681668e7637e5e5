"""The types and helpers that all of prediction shares."""

from pathlib import Path
from typing import Any

Arrays = dict[str, Any]  # a model's inputs or outputs, by name


class UserError(Exception):
    """A wrong setting or input. The message says what is wrong and how to fix it."""


def find_free_path(preferred: Path) -> Path:
    """Return the path, with -2, -3 and so on added to its stem if that file exists already."""
    path = preferred
    attempt = 1
    while path.exists():
        attempt += 1
        path = preferred.with_stem(f"{preferred.stem}-{attempt}")
    return path
