"""The types that all of prediction shares."""

from typing import Any

Arrays = dict[str, Any]  # a model's inputs or outputs, by name


class UserError(Exception):
    """A wrong setting or input. The message says what is wrong and how to fix it."""
