"""Expands repeat=RUN_FOLDER into the overrides that reproduce that run's saved config.

The expanded overrides are, in order:

1. The overrides of the run's original command.
2. The corrections: overrides for whatever else differs in the saved config.
3. The changes: the user's new overrides.

So config groups, sweeps and interpolations work as if the original command had been edited.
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

KEYS_NOT_REPEATED = ("resume", "repeat", "sweep")


def expand_command_line(line: CommandLine) -> tuple[CommandLine, str | None]:
    """Return the command line with repeat= expanded, and the repeated run's folder or None.

    Hydra's own way to repeat a run, --config-path RUN_FOLDER/.hydra, is expanded too.
    """
    config_file = Path(line.config_path or "", line.config_name or "config").expanduser()
    config_file = config_file.with_suffix(".yaml").absolute()
    run_folder = find_run_to_repeat(line.settings)

    if line.config_path and config_file.is_file() and _is_saved_config(config_file):
        overrides, config_dir = _build_overrides(config_file, line.settings, line.config_dir)
        line = replace(line, config_path=None, config_name=None)
        run_folder = str(config_file.parents[1])
    else:
        overrides, config_dir = expand_overrides(line.settings, line.config_dir)
    return replace(line, settings=overrides, config_dir=config_dir), run_folder


def find_run_to_repeat(overrides: Sequence[str]) -> str | None:
    """Return the run folder that repeat= names, or None. Raise UserError if it holds no run."""
    folder = grammar.find_value("repeat", overrides)
    if not folder:
        raise UserError("repeat is empty. Is a shell variable unset?")
    if folder == "null":
        return None
    return str(RunFolder.from_existing(folder).path)


def expand_overrides(
    overrides: Sequence[str], config_dir: Path | None
) -> tuple[list[str], Path | None]:
    """Return the overrides with repeat= expanded, and the user's config folder that they need."""
    run_folder = find_run_to_repeat(overrides)
    if run_folder is None:
        return list(overrides), config_dir

    changes = [override for override in overrides if grammar.get_override_key(override) != "repeat"]
    return _build_overrides(RunFolder(Path(run_folder)).config_path, changes, config_dir)


def _is_saved_config(config_file: Path) -> bool:
    """Return whether a YAML file is a run's saved config, which has no defaults list."""
    with composing.explain_config_errors(()):
        return "defaults" not in (yaml.safe_load(config_file.read_bytes()) or {})


def _build_overrides(
    config_file: Path, changes: Sequence[str], config_dir: Path | None
) -> tuple[list[str], Path | None]:
    """Return the overrides that give a saved config with `changes`, and their config folder."""
    saved_config = saved.read_config_file(config_file)
    record = RunFolder(config_file.parents[1]).read_record()
    _restore_search_holdout(saved_config, record)
    if saved_config["trainer"].get("minutes") and "steps" in record:
        fitted = {"max_steps": record["steps"], "evaluate_every": record["evaluate_every"]}
        saved_config["trainer"] |= {"minutes": None} | fitted
    if not config_dir:
        config_dir = _find_original_config_dir(record)

    # Compose the original command as it works today, to see what else must be overridden.
    original = _get_original_overrides(record)
    if not _can_compose(original, config_dir):  # The user's own configs may have moved.
        original = []
    _, composed_config, composed_origin = composing.compose_run(original, config_dir)

    # A sweep over config groups has several combinations of options. Any other command has one.
    combinations = [
        [*_select_group_overrides(original), *combination]
        for combination in _expand_sweep(_select_group_overrides(changes))
    ]
    changed_groups = _find_changed_groups(composed_origin.choices, combinations, config_dir)

    # In a group that now has another option, only the settings that the user typed carry over.
    typed_keys = {grammar.get_override_key(override) for override in original}
    corrections = []
    for correction in _generate_corrections(composed_config, saved_config):
        key = grammar.get_override_key(correction)
        if key in typed_keys or key.partition(".")[0] not in changed_groups:
            corrections.append(correction)

    overrides = _drop_superseded(original, corrections) + corrections
    overrides += _build_thread_overrides(saved_config, record, changes)
    overrides = _drop_superseded(overrides, changes)
    if changed_groups:
        overrides = _drop_inapplicable(overrides, combinations, config_dir)
    return [*overrides, *changes], config_dir


def _restore_search_holdout(config: Config, record: Config) -> None:
    """Set dataset.val_fraction in place, if the run held out part of train as a search's trial."""
    is_search_trial = record.get("origin", {}).get("searches")
    if not is_search_trial or record.get("data", {}).get("val_from") != "train":
        return

    dataset = config["dataset"]
    if not dataset.get("folds") and dataset.get("val_fraction") is None:
        dataset["val_fraction"] = DEFAULT_VAL_FRACTION


def _find_original_config_dir(record: Config) -> Path | None:
    """Return the --config-dir that a run was started with, or None if it had none or it is gone."""
    # With --config-dir, the import path is its parent, the folder itself and the working directory.
    import_path = record.get("origin", {}).get("import_path", [])
    if len(import_path) == 3 and Path(import_path[1]).is_dir():
        return Path(import_path[1])
    return None


def _get_original_overrides(record: Config) -> list[str]:
    """Return the overrides that a run was started with, except those that cannot be repeated."""
    removed_keys = [f"dataset.{key}" for key in migration.REMOVED_DATASET_KEYS]
    dropped_keys = {*KEYS_NOT_REPEATED, *removed_keys}
    overrides = record.get("origin", {}).get("overrides", [])
    return [
        override for override in overrides if grammar.get_override_key(override) not in dropped_keys
    ]


def _find_changed_groups(
    original_choices: dict[str, str | None], combinations: list[list[str]], config_dir: Path | None
) -> set[str]:
    """Return the config groups for which any combination of overrides chooses another option."""
    changed_groups = set()
    for combination in combinations:
        _, _, origin = composing.compose_run(combination, config_dir)
        for group, option in origin.choices.items():
            if option != original_choices.get(group):
                changed_groups.add(group)
    return changed_groups


def _generate_corrections(current: Config, target: Config, prefix: str = "") -> Iterator[str]:
    """Yield the overrides that turn the `current` config into the `target` config.

    A key that the target lacks was added by a later release, and is removed unless it is null.
    """
    for name in target | current:
        key = f"{prefix}{name}"
        current_value = current.get(name)
        target_value = target.get(name)
        # A nested key that only the target has is added even if its value is null.
        is_equal = current_value == target_value and (name in current or not prefix)
        if key in KEYS_NOT_REPEATED or is_equal:
            continue

        if isinstance(target_value, dict) and isinstance(current_value, dict):
            yield from _generate_corrections(current_value, target_value, f"{key}.")
        elif key == "logger":
            yield "logger=wandb" if target_value else "logger=none"
        elif name not in target:
            yield f"~{key}"
        elif name not in current:
            yield f"+{key}={grammar.format_value(target_value)}"
        else:
            yield f"{key}={grammar.format_value(target_value)}"


def _build_thread_overrides(config: Config, record: Config, changes: Sequence[str]) -> list[str]:
    """Return the override that restores a run's thread count in a list, or [] if none is needed.

    Results depend on the thread count in their last bits, so an otherwise unchanged run keeps it.
    """
    threads = record.get("numerics", {}).get("threads")
    is_same_run = all(
        grammar.get_override_key(change).startswith(("hydra.", "logger")) for change in changes
    )
    would_differ = threads and threads != Numerics.choose(config["trainer"].get("threads")).threads
    if is_same_run and would_differ:
        return [f"trainer.threads={threads}"]
    return []


def _drop_superseded(overrides: list[str], later_overrides: Sequence[str]) -> list[str]:
    """Return the overrides that no later override replaces.

    +KEY=VALUE stays unless the later override has a + too, because a later KEY=VALUE needs the key.
    """
    superseded = {override.partition("=")[0] for override in later_overrides}
    superseded |= {f"~{grammar.get_override_key(override)}" for override in later_overrides}
    return [override for override in overrides if override.partition("=")[0] not in superseded]


def _drop_inapplicable(
    overrides: list[str], combinations: list[list[str]], config_dir: Path | None
) -> list[str]:
    """Return the overrides without those that fail with any of the combinations of group options.

    For example, a setting of the old model may not exist in the new model.
    """
    group_overrides = _select_group_overrides(overrides)
    applicable: list[str] = []
    for override in overrides:
        if override in group_overrides:
            continue
        commands = ([*combination, *applicable, override] for combination in combinations)
        if all(_can_compose(command, config_dir) for command in commands):
            applicable.append(override)
    return group_overrides + applicable


def _select_group_overrides(overrides: Sequence[str]) -> list[str]:
    """Return the overrides that choose a group's option, such as model=unet, except sweep=."""
    groups = set(composing.GROUPS) - {"sweep"}
    return [override for override in overrides if grammar.get_override_key(override) in groups]


def _expand_sweep(overrides: list[str]) -> Iterator[tuple[str, ...]]:
    """Return each combination of single-valued overrides that these overrides sweep over."""
    alternatives = []
    for text in overrides:
        override = grammar.parse_override(text)
        if override.is_sweep_override():
            key = override.key_or_group
            alternatives.append([f"{key}={value}" for value in override.sweep_string_iterator()])
        else:
            alternatives.append([text])
    return itertools.product(*alternatives)


def _can_compose(overrides: list[str], config_dir: Path | None) -> bool:
    """Return whether the overrides compose to a config without an error."""
    try:
        composing.compose(overrides, config_dir)
    except UserError:
        return False
    return True
