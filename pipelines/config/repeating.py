"""repeat=RUN_FOLDER: the command line that gives a saved config again, with changes on top.

It is the run's own command, then whatever else the saved config differs by, then the changes. So
groups, sweeps and interpolations work as they would have, had that command been edited.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import yaml

from pipelines.config import Config, composing, grammar, migration, saved
from pipelines.config.command_line import CommandLine
from pipelines.core import UserError
from pipelines.core.runtime import Numerics
from pipelines.core.settings import DEFAULT_VAL_FRACTION
from pipelines.tracking.run_folder import RunFolder

NOT_REPEATED = ("resume", "repeat", "sweep")


def expanded_line(line: CommandLine) -> tuple[CommandLine, str | None]:
    """And the run that it repeats. Hydra's own way is --config-path RUN/.hydra."""
    file = Path(line.config_path or "", line.config_name or "config").expanduser()
    file = file.with_suffix(".yaml").absolute()
    folder = repeated_folder(line.settings)
    if line.config_path and file.is_file() and _is_saved_config(file):
        settings, config_dir = _expanded(file, line.settings, line.config_dir)
        line, folder = replace(line, config_path=None, config_name=None), str(file.parents[1])
    else:
        settings, config_dir = expanded(line.settings, line.config_dir)
    return replace(line, settings=settings, config_dir=config_dir), folder


def repeated_folder(overrides: Sequence[str]) -> str | None:
    if not (folder := grammar.value_of("repeat", overrides)):
        raise UserError("repeat is empty. Is a shell variable unset?")
    return None if folder == "null" else str(RunFolder.existing(folder).path)


def expanded(overrides: Sequence[str], config_dir: Path | None) -> tuple[list[str], Path | None]:
    """The overrides without repeat=, and the folder of configs that they need."""
    if (folder := repeated_folder(overrides)) is None:
        return list(overrides), config_dir
    changes = [each for each in overrides if grammar.key_of(each) != "repeat"]
    return _expanded(RunFolder(Path(folder)).config, changes, config_dir)


def _is_saved_config(file: Path) -> bool:
    with composing.explained(()):
        return "defaults" not in (yaml.safe_load(file.read_bytes()) or {})


def _expanded(
    file: Path, changes: Sequence[str], config_dir: Path | None
) -> tuple[list[str], Path | None]:
    config, record = saved.read_file(file), RunFolder(file.parents[1]).record()
    origin = record.get("origin", {})
    gone = (*NOT_REPEATED, *(f"dataset.{key}" for key in migration.REMOVED))
    earlier = [each for each in origin.get("overrides", []) if grammar.key_of(each) not in gone]
    dataset = config["dataset"]
    if origin.get("searches") and record.get("data", {}).get("val_from") == "train":
        is_chosen = dataset.get("folds") or dataset.get("val_fraction") is not None
        dataset |= {} if is_chosen else {"val_fraction": DEFAULT_VAL_FRACTION}
    # The import path is the config folder's parent, that folder, and the working folder.
    if not config_dir and len(places := origin.get("import_path", [])) == 3:
        config_dir = Path(places[1]) if Path(places[1]).is_dir() else None
    if not _composes(earlier, config_dir):  # as when the user's own configs are elsewhere
        earlier = []
    _, now, before = composing.compose_run(earlier, config_dir)
    groups = [[*_groups_in(earlier), *chosen] for chosen in _each_choice(_groups_in(changes))]
    choices = [composing.compose_run(each, config_dir)[2].choices for each in groups]
    changed = {k for each in choices for k in each if each[k] != before.choices.get(k)}
    typed = set(map(grammar.key_of, earlier))
    keyed = ((pin, grammar.key_of(pin)) for pin in _pins(now, config))
    pins = [pin for pin, key in keyed if key in typed or key.partition(".")[0] not in changed]
    kept = _without(_without(earlier, pins) + pins + _threads(config, record, changes), changes)
    if changed:  # a setting of the old model, say, is none of the new one's
        fitting: list[str] = []
        for each in (each for each in kept if each not in _groups_in(kept)):
            if all(_composes([*chosen, *fitting, each], config_dir) for chosen in groups):
                fitting.append(each)
        kept = _groups_in(kept) + fitting
    return [*kept, *changes], config_dir


def _pins(now: Config, wanted: Config, prefix: str = "") -> Iterator[str]:
    """Overrides that turn one into the other. A key that the run lacks is from a later release."""
    for name in wanted | now:
        key, old, new = f"{prefix}{name}", now.get(name), wanted.get(name)
        if key in NOT_REPEATED or (old == new and (name in now or not prefix)):
            continue
        if isinstance(new, dict) and isinstance(old, dict):
            yield from _pins(old, new, f"{key}.")
        elif key == "logger":
            yield "logger=wandb" if new else "logger=none"
        elif name not in wanted:
            yield f"~{key}"
        else:
            yield f"{'+' * (name not in now)}{key}={grammar.written(new)}"


def _threads(config: Config, record: Config, changes: Sequence[str]) -> list[str]:
    """The bits depend on the count, so a run that is otherwise the same gets the same."""
    threads = record.get("numerics", {}).get("threads")
    is_same = all(grammar.key_of(each).startswith(("hydra.", "logger")) for each in changes)
    differs = threads and threads != Numerics.choose(config["trainer"].get("threads")).threads
    return [f"trainer.threads={threads}"] if is_same and differs else []


def _without(overrides: list[str], later: Sequence[str]) -> list[str]:
    """One that adds its key stays, unless the later one does that too."""
    replaced = {each.partition("=")[0] for each in later}
    replaced |= {f"~{grammar.key_of(each)}" for each in later}
    return [each for each in overrides if each.partition("=")[0] not in replaced]


def _groups_in(overrides: Sequence[str]) -> list[str]:
    groups = set(composing.GROUPS) - {"sweep"}
    return [each for each in overrides if grammar.key_of(each) in groups]


def _each_choice(groups: list[str]) -> Iterator[tuple[str, ...]]:
    def values(text: str) -> list[str]:
        override = grammar.parsed(text)
        if not override.is_sweep_override():
            return [text]
        return [f"{override.key_or_group}={each}" for each in override.sweep_string_iterator()]

    return itertools.product(*map(values, groups))


def _composes(overrides: list[str], config_dir: Path | None) -> bool:
    try:
        composing.compose(overrides, config_dir)
    except UserError:
        return False
    return True
