"""Between what users type and Hydra's override grammar."""

import os
import re
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from pipelines.core import UserError

FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir")  # where ${...} keeps Hydra's meaning
LIST_KEYS = re.compile(r"dataset\.((train|val|test)_list|label_column|image_root|leave_out)")
TEXT_KEYS = re.compile(
    rf"{LIST_KEYS.pattern}|resume|init_from|hydra\.(run|sweep)\.dir|logger\.(project|name|group)"
    r"|dataset\.(root|url|strip_prefix|delimiter|(image|split|group)_column|tag_separator|\w+_suffix)"
    r"|model\.(name|weights)|task\.(vgg_weights|features)"
)


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def value_of(key: str, overrides: Sequence[str]) -> str:
    """The last that is given, as typed; or else null."""
    given = [each.partition("=")[2] for each in overrides if key_of(each) == key]
    return given[-1].strip("'\"") if given else "null"


def quoted(override: str, sweeping: bool = False) -> str:
    """The grammar refuses ordinary paths unless they are quoted, so quote them for the user."""
    key, equals, value = override.partition("=")
    name = key_of(override)
    refuse_secrets(value if name == "dataset.root" else "")
    is_settled = value in ("", "null") or value.startswith(("'", '"', "${oc.env:"))
    if is_settled or not TEXT_KEYS.fullmatch(name):
        return override
    if name in FOLDER_KEYS:
        return f"{key}={QuotedString(os.path.expanduser(value), Quote.single).with_quotes()}"
    if LIST_KEYS.fullmatch(name) and (items := as_list(value)) != [value]:
        return f"{key}=[{','.join(map(literal, items))}]"
    if name == "dataset.image_root" and re.fullmatch(r"\{\s*(train|val|test)\s*:.*\}", value):
        pairs = (item.partition(":") for item in as_list(f"[{value[1:-1]}]"))
        return f"{key}={{{','.join(f'{k.strip()}:{literal(_bare(v))}' for k, _, v in pairs)}}}"
    is_one = value == "," or (name == "dataset.group_column" and "{" in value)
    if sweeping and not is_one and not os.path.exists(os.path.expanduser(value)):
        return f"{key}={','.join(v if v == 'null' else literal(v) for v in value.split(','))}"
    return f"{key}{equals}{literal(value)}"


def as_list(value: str) -> list[str]:
    """[a,b] is two values, and anything else is one."""
    if value.startswith("[") and value.endswith("]") and not os.path.exists(value):
        return [_bare(item) for item in value[1:-1].split(",") if item.strip()]
    return [value]


def _bare(item: str) -> str:
    return item.strip().strip("'\"")


def refuse_secrets(address: str) -> None:
    """Before anything records it, and without repeating it."""
    if re.search(r"://[^/@]*:[^@]*@|://.*\?.*=", address):
        raise UserError(
            "The address holds a password or a signed query, which a run would save and log. "
            "Give keys as the store's own tools take them, such as AWS_ACCESS_KEY_ID."
        )


def parsed(override: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([override])[0]
    except HydraException as error:
        raise UserError(
            f"Cannot read {override!r}. Write KEY=VALUE, and put a value with unusual "
            "characters in quotes: \"KEY='VALUE'\"."
        ) from error


def escaped(value: Any) -> Any:
    """Text that OmegaConf will read back as it is."""
    if isinstance(value, dict):
        return {key: escaped(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [escaped(inner) for inner in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def literal(text: str) -> str:
    return QuotedString(escaped(text), Quote.single).with_quotes()


def written(value: Any) -> str:
    """A config's value, as an override spells it."""
    if isinstance(value, dict):
        keys = (re.sub(r"([\\()\[\]{}:=, \t])", r"\\\1", str(key)) for key in value)
        return "{" + ",".join(map("{}:{}".format, keys, map(written, value.values()))) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(written, value))}]"
    return literal(value) if isinstance(value, str) else "null" if value is None else repr(value)
