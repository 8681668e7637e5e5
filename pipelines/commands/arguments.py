"""Calling a command's function, with its KEY=VALUE options as keyword arguments."""

import inspect
import os
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pipelines.config import grammar
from pipelines.config.command_line import CommandLine
from pipelines.config.instantiate import resolve_type_hints, validate_and_call
from pipelines.core import UserError


def call_command(function: Callable[..., None], line: CommandLine) -> None:
    """Call a command's function with the options on a command line, or print its docstring as help.

    Raise UserError for flags that only `pipelines train` takes.
    """
    if line.help:
        print(inspect.getdoc(function))
        return

    unsupported_flag = None
    if line.other_flags:
        unsupported_flag = line.other_flags[0]
    elif line.multirun:
        unsupported_flag = "-m"
    elif line.config_path:
        unsupported_flag = "--config-path"
    elif line.config_name:
        unsupported_flag = "--config-name"
    if unsupported_flag is not None:
        raise UserError(
            f"Cannot read {unsupported_flag!r}. Write KEY=VALUE; --help lists the keys."
        )

    arguments = list(line.settings)
    if line.config_dir:
        arguments.append(f"config_dir={line.config_dir}")
    call_with_options(function, arguments)


def call_with_options(
    function: Callable[..., None], arguments: Sequence[str], **fixed_values: Any
) -> None:
    """Call a function with KEY=VALUE arguments, which are validated against its type hints.

    Arguments that name none of its parameters go to its `overrides` parameter. If it has no such
    parameter, they raise UserError. `fixed_values` are passed on unchanged.
    """
    options, other_arguments = parse_options(function, arguments)
    if "overrides" in inspect.signature(function).parameters:
        validate_and_call(function, options, overrides=other_arguments, **fixed_values)
    else:
        # `validate_and_call` rejects unknown keys, and suggests a similar one.
        unknown_options = {grammar.get_override_key(argument): None for argument in other_arguments}
        validate_and_call(function, options | unknown_options, **fixed_values)


def parse_options(
    function: Callable[..., Any], arguments: Sequence[str]
) -> tuple[dict[str, Any], list[str]]:
    """Return the values of the arguments that name a function's parameters, and all the others.

    Values are taken as they were typed, and not parsed with Hydra's grammar.
    """
    type_hints = resolve_type_hints(function)
    options = {}
    other_arguments = []
    for argument in arguments:
        key, _, text = argument.partition("=")
        if key in type_hints:
            options[key] = _parse_value(key, text, type_hints[key])
        else:
            other_arguments.append(argument)
    return options, other_arguments


def _parse_value(key: str, text: str, type_hint: Any) -> Any:
    """Return an option's text without its quotes. A list is split, and ~ is expanded in a path."""
    if not text:
        raise UserError(f"{key} is empty. Is a shell variable unset?")
    if len(text) > 1 and text.startswith("'") and text.endswith("'"):
        text = text[1:-1]  # The user quoted it, as Hydra would need.

    inner_types = typing.get_args(type_hint)
    if typing.get_origin(type_hint) in (list, Sequence):
        return [_parse_value(key, item, inner_types[0]) for item in grammar.parse_list_value(text)]
    if Path in (type_hint, *inner_types):
        return os.path.expanduser(text)
    return text
