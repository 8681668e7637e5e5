"""Converts between the overrides that users type and Hydra's override grammar."""

import os
import re
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from pipelines.core import UserError

# In the values of these keys, ${...} is still an interpolation.
FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir")
# These keys take one string, or a list of strings such as [a,b].
LIST_KEYS = re.compile(r"dataset\.((train|val|test)_list|label_column|(image_)?root|leave_out)")
# The values of these keys are paths or free text, so they are quoted for the user.
TEXT_KEYS = re.compile(
    rf"{LIST_KEYS.pattern}|resume|init_from|hydra\.(run|sweep)\.dir|logger\.(project|name|group)"
    r"|dataset\.(disagreements|url|strip_prefix|delimiter|(image|split|group)_column|tag_separator|\w+_suffix)"
    r"|model\.(name|weights)|task\.(vgg_weights|features)"
)
MAX_PIECES_OF_PATH = 32  # A path in a list is searched for among this many comma-separated pieces.


def get_override_key(override: str) -> str:
    """Return the key of an override, without its value and without a leading + or ~."""
    return override.partition("=")[0].lstrip("+~")


def find_value(key: str, overrides: Sequence[str]) -> str:
    """Return the text of the last value that the overrides give a key, or "null" if none does."""
    values = [
        override.partition("=")[2] for override in overrides if get_override_key(override) == key
    ]
    return values[-1].strip("'\"") if values else "null"


def quote_override(override: str, is_sweep: bool = False) -> str:
    """Return an override with its path or text value quoted, so that Hydra can parse it.

    Hydra's grammar rejects many ordinary paths unless they are quoted. In a sweep, commas still
    separate the values. Raise UserError if dataset.root holds a password or a signed query.
    """
    prefixed_key, equals, value = override.partition("=")
    key = get_override_key(override)
    if key == "dataset.root":
        for root in parse_list_value(value):
            check_no_secrets(root)

    needs_no_quotes = value in ("", "null") or value.startswith(("'", '"', "${oc.env:"))
    if needs_no_quotes or not TEXT_KEYS.fullmatch(key):
        return override
    return f"{prefixed_key}{equals}{_quote_value(key, value, is_sweep)}"


def _quote_value(key: str, value: str, is_sweep: bool) -> str:
    """Return the value of one of the TEXT_KEYS with each of its strings quoted."""
    if key in FOLDER_KEYS:
        return QuotedString(os.path.expanduser(value), Quote.single).with_quotes()

    if LIST_KEYS.fullmatch(key) and is_sweep and value.startswith("[") and "],[" in value:
        lists = re.split(r"(?<=\]),(?=\[)", value)
        return ",".join(_quote_value(key, text, is_sweep=False) for text in lists)

    if LIST_KEYS.fullmatch(key):
        items = parse_list_value(value)
        if items != [value]:
            return "[" + ",".join(_quote_text(item) for item in items) + "]"

    if key == "dataset.image_root" and re.fullmatch(r"\{\s*(train|val|test)\s*:.*\}", value):
        return _quote_folders_by_split(value)

    if is_sweep and not _is_single_value(key, value):
        return ",".join(item if item == "null" else _quote_text(item) for item in value.split(","))
    return _quote_text(value)


def _quote_folders_by_split(value: str) -> str:
    """Return a mapping such as {train:A,val:B} with each of its folders quoted."""
    entries = []
    for item in parse_list_value(f"[{value[1:-1]}]"):
        split, _, folder = item.partition(":")
        entries.append(f"{split.strip()}:{_quote_text(_strip_quotes(folder))}")
    return "{" + ",".join(entries) + "}"


def _is_single_value(key: str, value: str) -> bool:
    """Return whether a value's commas are part of it, and do not separate a sweep's values."""
    is_regex_with_count = key == "dataset.group_column" and "{" in value  # such as \d{2,3}
    return value == "," or is_regex_with_count or os.path.exists(os.path.expanduser(value))


def parse_list_value(value: str) -> list[str]:
    """Return the items of a text such as [a,b]. Other text is one item.

    An existing path is never split, so an item may be a sweep's folder such as aug=none,seed=0.
    """
    if not (value.startswith("[") and value.endswith("]")) or os.path.exists(value):
        return [value]

    items = []
    pieces = value[1:-1].split(",")
    while pieces:
        count = _count_pieces_of_path(pieces)
        items.append(",".join(pieces[:count]))
        del pieces[:count]
    return [_strip_quotes(item) for item in items if item.strip()]


def _count_pieces_of_path(pieces: Sequence[str]) -> int:
    """Return how many of the first pieces, joined by commas, name an existing path, or else 1."""
    for count in range(min(len(pieces), MAX_PIECES_OF_PATH), 1, -1):
        if os.path.exists(os.path.expanduser(_strip_quotes(",".join(pieces[:count])))):
            return count
    return 1


def _strip_quotes(item: str) -> str:
    """Return a text without the spaces and the quotes around it."""
    return item.strip().strip("'\"")


def check_no_secrets(url: str) -> None:
    """Raise UserError if a URL holds a password or a signed query.

    Call this before anything records the URL. The message does not repeat the URL.
    """
    if re.search(r"://[^/@]*:[^@]*@|://.*\?.*=", url):
        raise UserError(
            "The URL holds a password or a signed query, which a run would save and log. Pass "
            "credentials as you do for the object store's own tools, such as in AWS_ACCESS_KEY_ID."
        )


def parse_override(override: str) -> Override:
    """Parse one override with Hydra's grammar. Raise UserError if its syntax is invalid."""
    try:
        return OverridesParser.create().parse_overrides([override])[0]
    except HydraException as error:
        raise UserError(
            f"Cannot read {override!r}. Write KEY=VALUE, and put a value with unusual "
            "characters in quotes: \"KEY='VALUE'\"."
        ) from error


def escape_interpolations(value: Any) -> Any:
    """Return a config value with each ${ escaped, so that OmegaConf reads it back unchanged."""
    if isinstance(value, dict):
        return {key: escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escape_interpolations(item) for item in value]
    if isinstance(value, str):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    return value


def _quote_text(text: str) -> str:
    """Return a text as a quoted string of Hydra's grammar, in which nothing is interpolated."""
    return QuotedString(escape_interpolations(text), Quote.single).with_quotes()


def format_value(value: Any) -> str:
    """Return a config value as it is written after the = of an override."""
    if isinstance(value, dict):
        entries = []
        for key, item in value.items():
            escaped_key = re.sub(r"([\\()\[\]{}:=, \t])", r"\\\1", str(key))
            entries.append(f"{escaped_key}:{format_value(item)}")
        return "{" + ",".join(entries) + "}"
    if isinstance(value, list):
        return "[" + ",".join(format_value(item) for item in value) + "]"
    if isinstance(value, str):
        return _quote_text(value)
    return "null" if value is None else repr(value)
