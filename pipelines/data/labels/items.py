"""A cell that holds a list, as JSON, Python, NumPy or R prints one."""

import ast
import json
import re
from contextlib import suppress

from pipelines.io.tables import ITEM_SEPARATOR

QUOTED = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\"""")
WRAPPED = re.compile(r"(?:c|set|array)?(\(\[|[\[({])(.*?)(\]\)|[\])}])", re.DOTALL)
MOST_BRACKETS = 200


def items_in(cell: str) -> list[str] | None:
    """None for any other cell. An object with one key, as annotation tools write, is its value."""
    if ITEM_SEPARATOR in cell:
        return [item for item in cell.split(ITEM_SEPARATOR) if item]
    if cell.count("[") + cell.count("{") > MOST_BRACKETS:  # Parsing it would overflow the stack.
        raise _nested(cell)
    if cell == "character(0)":
        return []
    if not (wrapped := WRAPPED.fullmatch(cell)):
        return None
    with suppress(json.JSONDecodeError):
        return _flat(json.loads(cell, parse_int=str, parse_float=str), cell)
    unquoted = QUOTED.sub("", wrapped[2])
    if not unquoted.strip(", \n"):
        return [re.sub(r"\\(['\"])", r"\1", a or b) for a, b in QUOTED.findall(wrapped[2])]
    if ":" in unquoted and "{" in cell:
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return _flat(ast.literal_eval(cell), cell)
        raise _nested(cell)
    if (wrapped[1] == "[" and not set("[]") & set(unquoted)) or re.fullmatch(
        r"[\d\s,.]+", unquoted
    ):
        return [item.strip() for item in re.split("," if "," in cell else " +", wrapped[2].strip())]
    return None


def _flat(value: object, cell: str) -> list[str]:
    if (
        isinstance(value, dict)
        and len(value) == 1
        and not isinstance(only := next(iter(value.values())), bool)
    ):
        return _flat(only, cell)
    if isinstance(value, list | tuple):
        return [item for each in value for item in _flat(each, cell)]
    if not isinstance(value, str | int) or isinstance(value, bool):
        raise _nested(cell)
    return [str(value)]


def _nested(cell: str) -> ValueError:
    return ValueError(
        f"{cell[:60]} is JSON with more than names in it. Write only the names, as a|b."
    )
