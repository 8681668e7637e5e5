"""Parsing a cell that holds a list, as JSON, Python, NumPy or R prints one."""

import ast
import json
import re
from contextlib import suppress

from pipelines.io.tables import ITEM_SEPARATOR

# The groups are the text in single quotes and the text in double quotes.
QUOTED = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\"""")
# The groups are the opening brackets, the content and the closing brackets.
BRACKETED = re.compile(r"(?:c|set|array)?(\(\[|[\[({])(.*?)(\]\)|[\])}])", re.DOTALL)
MAX_BRACKETS = 200  # Parsing a cell with more could overflow the stack.
EMPTY_R_VECTOR = "character(0)"


def parse_list_cell(cell: str) -> list[str] | None:
    """Return the items of a cell that holds a list, or None for any other cell.

    An object with one key, as annotation tools write, stands for its value. Any other nested
    structure raises a `ValueError`.
    """
    if ITEM_SEPARATOR in cell:
        return [item for item in cell.split(ITEM_SEPARATOR) if item]
    if cell.count("[") + cell.count("{") > MAX_BRACKETS:
        raise _make_nested_cell_error(cell)
    if cell == EMPTY_R_VECTOR:
        return []

    match = BRACKETED.fullmatch(cell)
    if not match:
        return None
    with suppress(json.JSONDecodeError):
        return _flatten_items(json.loads(cell, parse_int=str, parse_float=str), cell)

    opening, content, _ = match.groups()
    outside_quotes = QUOTED.sub("", content)
    if not outside_quotes.strip(", \n"):  # Every item is quoted, as in ['a', 'b'] or c("a", "b").
        items = [single or double for single, double in QUOTED.findall(content)]
        return [re.sub(r"\\(['\"])", r"\1", item) for item in items]

    if ":" in outside_quotes and "{" in cell:  # The cell has a Python dict.
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return _flatten_items(ast.literal_eval(cell), cell)
        raise _make_nested_cell_error(cell)

    is_flat_list = opening == "[" and "[" not in outside_quotes and "]" not in outside_quotes
    if is_flat_list or re.fullmatch(r"[\d\s,.]+", outside_quotes):
        separator = "," if "," in cell else " +"
        return [item.strip() for item in re.split(separator, content.strip())]
    return None


def _flatten_items(value: object, cell: str) -> list[str]:
    """Return the names in nested lists and one-key dicts. Anything else is a `ValueError`."""
    if isinstance(value, dict) and len(value) == 1:
        [only_value] = value.values()
        return _flatten_items(only_value, cell)
    if isinstance(value, list | tuple):
        return [item for element in value for item in _flatten_items(element, cell)]
    if not isinstance(value, str | int) or isinstance(value, bool):
        raise _make_nested_cell_error(cell)
    return [str(value)]


def _make_nested_cell_error(cell: str) -> ValueError:
    """Return the error for a cell that holds more than a list of names."""
    return ValueError(
        f"{cell[:60]} is JSON with more than names in it. Write only the names, as a|b."
    )
