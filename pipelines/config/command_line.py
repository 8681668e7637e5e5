"""The one parser of a verb's words."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipelines.core import UserError


@dataclass(frozen=True)
class CommandLine:
    settings: list[str]  # KEY=VALUE and ~KEY, as typed
    other_flags: list[str]  # with their values; only `train` has any, and they are Hydra's
    config_dir: Path | None
    config_path: str | None
    config_name: str | None
    multirun: bool
    help: bool


def parse(words: Sequence[str]) -> CommandLine:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=lambda text: Path(text).expanduser())
    parser.add_argument("--config-path", "-cp")
    parser.add_argument("--config-name", "-cn")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--help", "-h", action="store_true")
    flags, rest = parser.parse_known_args(words)
    settings = [word for word in rest if ("=" in word or word[:1] == "~") and word[0] != "-"]
    others = [word for word in rest if word not in settings]
    if others and not others[0].startswith("-") and not flags.help:
        raise UserError(f"Cannot read {others[0]!r}. Write KEY=VALUE, with no spaces around =.")
    return CommandLine(settings, others, **vars(flags))
