"""The parser that splits any command's arguments into overrides and flags."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipelines.core import UserError


@dataclass(frozen=True)
class CommandLine:
    """The parsed arguments of a command, without the command's name."""

    settings: list[str]  # The KEY=VALUE and ~KEY overrides, as they were typed.
    other_flags: list[str]  # Hydra's other flags with their values. Only `train` accepts any.
    config_dir: Path | None
    config_path: str | None
    config_name: str | None
    multirun: bool
    help: bool


def parse(arguments: Sequence[str]) -> CommandLine:
    """Split a command's arguments into overrides and flags. Raise UserError for a stray word."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=lambda text: Path(text).expanduser())
    parser.add_argument("--config-path", "-cp")
    parser.add_argument("--config-name", "-cn")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--help", "-h", action="store_true")
    flags, remaining = parser.parse_known_args(arguments)

    overrides = [argument for argument in remaining if _is_override(argument)]
    other_flags = [argument for argument in remaining if not _is_override(argument)]
    if other_flags and not other_flags[0].startswith("-") and not flags.help:
        raise UserError(
            f"Cannot read {other_flags[0]!r}. Write KEY=VALUE, with no spaces around =."
        )
    return CommandLine(overrides, other_flags, **vars(flags))


def _is_override(argument: str) -> bool:
    """Return whether an argument has the form KEY=VALUE or ~KEY, and is not a flag."""
    if argument.startswith("-"):
        return False
    return "=" in argument or argument.startswith("~")
