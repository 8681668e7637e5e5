"""A verb's KEY=VALUE options are its function's arguments, and its help is the docstring."""

import argparse
import inspect
import os
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pipelines.config import building, grammar
from pipelines.errors import UserError


def run(verb: Callable[..., None], arguments: Sequence[str]) -> None:
    if wants_help(arguments):
        print(inspect.getdoc(verb))
        return
    parameters = inspect.signature(verb).parameters
    values, rest = split(verb, arguments)
    if "overrides" in parameters:
        building.call(verb, values, overrides=rest)
    else:
        building.call(verb, values | dict.fromkeys(map(grammar.key_of, rest)))


def wants_help(arguments: Sequence[str]) -> bool:
    return bool({"-h", "--help"} & set(arguments))


def split(verb: Callable[..., Any], arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The verb's own options, and what is left. Values are taken as typed, with no grammar."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd")
    flags, rest = parser.parse_known_args(arguments)
    hints = building.annotations(verb)
    values: dict[str, Any] = {}
    others = []
    for argument in rest + ([f"config_dir={flags.config_dir}"] if flags.config_dir else []):
        key, equals, text = argument.partition("=")
        if not equals and not argument.startswith("~"):
            raise UserError(f"Cannot read {argument!r}. Write KEY=VALUE; --help lists the keys.")
        if key in hints:
            values[key] = _value(key, text, hints[key])
        else:
            others.append(argument)
    return values, others


def _value(key: str, text: str, hint: Any) -> Any:
    if not text:
        raise UserError(f"{key} is empty. Is a shell variable unset?")
    if len(text) > 1 and text[0] == text[-1] == "'":  # quoted as Hydra would need
        text = text[1:-1]
    if typing.get_origin(hint) in (list, Sequence):
        return [_value(key, item, typing.get_args(hint)[0]) for item in grammar.as_list(text)]
    return os.path.expanduser(text) if Path in (hint, *typing.get_args(hint)) else text
