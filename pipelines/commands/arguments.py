"""A verb's KEY=VALUE options are its function's arguments, and its help is the docstring."""

import inspect
import os
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pipelines.config import grammar
from pipelines.config.command_line import CommandLine
from pipelines.config.instantiate import annotations, call
from pipelines.core import UserError


def call_verb(verb: Callable[..., None], line: CommandLine) -> None:
    if line.help:
        print(inspect.getdoc(verb))
        return
    if line.other_flags or line.multirun or line.config_path or line.config_name:
        flag = next(iter(line.other_flags), "-m" if line.multirun else "--config-path")
        raise UserError(f"Cannot read {flag!r}. Write KEY=VALUE; --help lists the keys.")
    folder = [f"config_dir={line.config_dir}"] if line.config_dir else []
    call_with(verb, line.settings + folder)


def call_with(function: Callable[..., None], settings: Sequence[str], **given: Any) -> None:
    """What is no option of its own goes to its `overrides`, if it takes those."""
    values, rest = options_in(function, settings)
    if "overrides" in inspect.signature(function).parameters:
        call(function, values, overrides=rest, **given)
    else:
        call(function, values | dict.fromkeys(map(grammar.key_of, rest)), **given)


def options_in(
    function: Callable[..., Any], settings: Sequence[str]
) -> tuple[dict[str, Any], list[str]]:
    """Its own options, and what is left. Values are taken as typed, with no grammar."""
    hints = annotations(function)
    pairs = [each.partition("=")[::2] for each in settings]
    values = {key: _value(key, text, hints[key]) for key, text in pairs if key in hints}
    return values, [each for each in settings if each.partition("=")[0] not in hints]


def _value(key: str, text: str, hint: Any) -> Any:
    if not text:
        raise UserError(f"{key} is empty. Is a shell variable unset?")
    if len(text) > 1 and text[0] == text[-1] == "'":  # quoted as Hydra would need
        text = text[1:-1]
    if typing.get_origin(hint) in (list, Sequence):
        return [_value(key, item, typing.get_args(hint)[0]) for item in grammar.as_list(text)]
    return os.path.expanduser(text) if Path in (hint, *typing.get_args(hint)) else text
