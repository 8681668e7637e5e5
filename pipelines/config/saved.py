"""Writes and reads a run's saved config, and applies overrides to it, such as for a resume."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from pipelines.config import Config, Origin, composing, grammar, migration
from pipelines.core.errors import UserError, warn_once
from pipelines.io import storage
from pipelines.tracking.run_folder import RunFolder

# A truncated YAML file is usually still valid YAML, so a last line marks the file as complete.
FIRST_LINE = "# The run's config. Keep its last line, which shows that it is whole.\n"
LAST_LINE = "# end\n"

# These settings decide how long a run trains. A resume may change them.
RUN_LENGTH_KEYS = ("trainer.epochs", "trainer.max_steps", "trainer.patience")
# A resume may change these too, because they affect neither the batches nor the weight updates.
# The dataset's keys only say where and how the data is found. The run's saved list of examples
# is used to check that it is still the same data.
CHANGEABLE_KEYS = (
    "logger",
    "resume",
    "loader.cache",
    "loader.workers",
    "loader.val_batch_size",
    "loader.on_bad_file",
    "loader.max_bad_share",
    "loader.keep_on_device",
    "dataset.root",
    "dataset.image_root",
    "dataset.strip_prefix",
    "dataset.download",
    "dataset.format",
    "dataset.annotations",
    "dataset.box_format",
    "dataset.unannotated",
    "dataset.stated_size",
    "dataset.leave_out",
    "dataset.mask_dir",
    "dataset.run_order",
    "dataset.objects",
    "dataset.disagreements",
    "trainer.log_every",
    "trainer.checkpoint_every",
    "trainer.steps_per_call",
    "trainer.pictures",
    "trainer.pictures_every",
    "trainer.profile",
    "trainer.strategy",
    "trainer.cpu_devices",
)
MAX_REPORTED_CHANGES = 4


def write_config(run: RunFolder, config: Config, origin: Origin) -> None:
    """Write a run's config, its overrides and Hydra's own config to its .hydra/ folder."""
    folder = run.config_path.parent
    storage.write_text(folder / "overrides.yaml", OmegaConf.to_yaml(origin.overrides))
    if origin.hydra:
        storage.write_text(folder / "hydra.yaml", origin.hydra)

    text = OmegaConf.to_yaml(grammar.escape_interpolations(config | {"resume": None}))
    storage.write_text(run.config_path, FIRST_LINE + text + LAST_LINE)


def read_config_file(path: Path) -> Config:
    """Return the config in a run's .hydra/config.yaml, migrated if an earlier release wrote it.

    Raise UserError if the file is truncated or is not a valid config.
    """
    try:
        text = path.read_text(encoding="utf-8")
        if text.startswith(FIRST_LINE) and LAST_LINE.strip() not in text.splitlines():
            raise ValueError
        content = OmegaConf.create(text)
        if not isinstance(content, DictConfig):
            raise ValueError
        config = composing.resolve_config(content)
    except (UserError, ValueError, AttributeError, AssertionError, yaml.YAMLError) as error:
        raise storage.DamagedFileError(path, "it is not a complete config") from error

    run_folder = path.parents[1]
    record = RunFolder(run_folder).read_record()
    config = migration.migrate_nodata(config, record)
    if record.get("format") == 2:
        config = migration.migrate_mixed_labels(config, record)
    elif record.get("format") == 1:
        config, pixels_differ = migration.migrate_format_1(config, record)
        if pixels_differ:
            warn_once("%s: %s", run_folder, migration.ANTIALIASING_WARNING)
    return config


def read_config(
    run: RunFolder, overrides: Sequence[str] = (), choices: Mapping[str, Any] | None = None
) -> Config:
    """Return a run's saved config with KEY=VALUE overrides applied.

    `choices` has the run's option for each config group. Raise UserError if an override chooses
    another option, in any group except logger.
    """
    return apply_overrides(read_config_file(run.config_path), overrides, choices or {})


def apply_overrides(saved: Config, overrides: Sequence[str], choices: Mapping[str, Any]) -> Config:
    """Return a copy of a resolved config, with overrides applied as `read_config` does."""
    config = OmegaConf.create(grammar.escape_interpolations(saved))
    with composing.explain_config_errors(overrides):
        for override in overrides:
            _apply_override(config, override, choices)
        return composing.resolve_config(config)


def _apply_override(config: DictConfig, text: str, choices: Mapping[str, Any]) -> None:
    """Apply one override to a saved config in place, or raise UserError if it is not allowed."""
    override = grammar.parse_override(grammar.quote_override(text))
    key = override.key_or_group
    value = override.value()

    if key == "logger":
        value = grammar.escape_interpolations(composing.compose([text])["logger"])
    elif key in composing.GROUPS:
        if value == choices.get(key):
            return
        raise UserError(f"{text} would change the run, which has {key}={choices.get(key)}.")
    elif override.is_sweep_override() or override.is_delete():
        raise UserError(f"{text}: a saved run accepts only KEY=VALUE, with a single value.")
    elif not text.startswith("+") and key not in CHANGEABLE_KEYS and not _has_key(config, key):
        known_keys = list(composing.flatten_config(composing.resolve_config(config)))
        raise composing.make_unknown_key_error(key, known_keys)
    OmegaConf.update(config, key, value, merge=False)


def _has_key(config: DictConfig, key: str) -> bool:
    """Return whether a config has a dotted key, even if its value is null."""
    return OmegaConf.select(config, key, default=...) is not ...


def get_resume_folder(overrides: Sequence[str]) -> str | None:
    """Return the folder in a resume=RUN_FOLDER override, or None for resume=auto or no resume."""
    folder = grammar.find_value("resume", overrides)
    return None if folder in ("auto", "null") else folder


def read_run_to_resume(overrides: Sequence[str]) -> tuple[Path, Config, Origin]:
    """Return the folder, the config and the origin of the run that resume=RUN_FOLDER names.

    The other overrides are applied to its config. Raise UserError if a resume cannot allow one.
    """
    folder = get_resume_folder(overrides)
    changes = [override for override in overrides if grammar.get_override_key(override) != "resume"]
    if not folder or any(change.startswith(("-", "hydra.")) for change in changes):
        raise UserError(
            "resume=RUN_FOLDER takes a folder, and only KEY=VALUE overrides. To resume a "
            "sweep, repeat its command with hydra.sweep.dir=FOLDER resume=auto."
        )

    run = RunFolder.from_existing(folder)
    saved_origin = Origin(**run.read_record().get("origin", {}))
    config = apply_resume_changes(
        read_config(run), read_config(run, changes, saved_origin.choices), changes
    )

    length_changes = [
        change for change in changes if grammar.get_override_key(change) in RUN_LENGTH_KEYS
    ]
    origin = replace(saved_origin, overrides=saved_origin.overrides + length_changes)
    return run.path, config | {"resume": "auto"}, origin


def apply_resume_changes(saved: Config, requested: Config, overrides: Sequence[str]) -> Config:
    """Return a copy of the saved config with the requested changes that a resume allows.

    Raise UserError if any other setting differs, since that would make it a different run.
    `overrides` are those that the user typed to get the requested config.
    """
    config = copy.deepcopy(saved)
    typed_keys = {grammar.get_override_key(override) for override in overrides}
    is_fitted = requested["trainer"]["epochs"] == "auto" or requested["trainer"].get("minutes")
    rejected = []
    for key, old, new in _find_differences(saved, requested, typed_keys):
        if is_fitted and key in RUN_LENGTH_KEYS[:2] and key not in typed_keys:
            continue  # The run keeps its length, even if that has been raised since.
        if key == "trainer.minutes" and new is None and "trainer.max_steps" in typed_keys:
            continue  # The new steps replace the minutes.
        if _can_change_on_resume(key):
            _set_nested_value(config, key, new)
        # A default of auto is no change, because it accepts whatever the run chose.
        elif new != "auto" or key in typed_keys:
            rejected.append(f"{key} ({_describe_value(old)} to {_describe_value(new)})")

    if rejected:
        raise UserError(
            f"Resuming would change {', '.join(rejected[:MAX_REPORTED_CHANGES])}. That would be a "
            "different run. To start it from this run's weights, use init_from=RUN_FOLDER."
        )
    _check_length_change(saved["trainer"], config["trainer"])
    return config


def _check_length_change(saved: Config, trainer: Config) -> None:
    """Raise UserError if new epochs would have no effect. New steps replace trainer.minutes."""
    if trainer.get("minutes") and trainer["max_steps"] != saved["max_steps"]:
        trainer["minutes"] = None
    if trainer["epochs"] != saved["epochs"] and (trainer["max_steps"] or trainer.get("minutes")):
        key = "minutes" if trainer.get("minutes") else "max_steps"
        raise UserError(
            f"This run's length is set by trainer.{key}. Change trainer.max_steps instead of "
            "trainer.epochs."
        )


def _can_change_on_resume(key: str) -> bool:
    """Return whether a resume may change the setting with this dotted key."""
    allowed_keys = RUN_LENGTH_KEYS + CHANGEABLE_KEYS
    return any(key == allowed or key.startswith(f"{allowed}.") for allowed in allowed_keys)


def _set_nested_value(config: Config, key: str, value: Any) -> None:
    """Set the value of a dotted key in a nested config, in place."""
    *parents, name = key.split(".")
    node = config
    for parent in parents:
        node = node[parent]
    node[name] = value


def has_same_run_length(first: Config, second: Config) -> bool:
    """Return whether two configs have the same trainer.epochs, max_steps and patience."""
    first_values = composing.flatten_config(first)
    second_values = composing.flatten_config(second)
    return all(first_values.get(key) == second_values.get(key) for key in RUN_LENGTH_KEYS)


def _find_differences(
    saved: Config, requested: Config, typed_keys: set[str], prefix: str = ""
) -> list[tuple[str, Any, Any]]:
    """Return (dotted key, saved value, requested value) for each setting that differs.

    A default that is newer than the run is no difference, unless the user typed its key.
    """
    differences = []
    for name in saved | requested:
        key = f"{prefix}{name}"
        old = saved.get(name)
        new = requested.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            differences += _find_differences(old, new, typed_keys, f"{key}.")
            continue

        is_ignored = key not in typed_keys and _is_newer_default(key, old, new, name in saved)
        if old != new and not is_ignored:
            differences.append((key, old, new))
    return differences


def _is_newer_default(key: str, old: Any, new: Any, is_saved: bool) -> bool:
    """Return whether a setting differs only because a later release added or changed its default.

    `is_saved` says whether the run's saved config has the key at all.
    """
    is_added_setting = not is_saved and not isinstance(new, dict)
    if is_added_setting and (key not in CHANGEABLE_KEYS or new is None):
        return True
    # The migration of an old run fills in these settings, whose current default is unset.
    if key in migration.AMBIGUITY_KEYS and not new:
        return True
    return (old, new) == migration.CHANGED_DEFAULT


def _describe_value(value: Any) -> str:
    """Return a short text for a config value in a message. A node is shown as its class name."""
    if isinstance(value, dict):
        return str(value.get("_target_", "a config")).rpartition(".")[2]
    return "null" if value is None else str(value)
