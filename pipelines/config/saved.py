"""A run's saved config, and overrides on top of it."""

import copy
import functools
import operator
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

# Most of a YAML file that is cut short is still YAML.
FIRST_LINE = "# The run's config. Keep its last line, which shows that it is whole.\n"
LAST_LINE = "# end\n"
LENGTH = ("trainer.epochs", "trainer.max_steps", "trainer.patience")
# These leave the batches and the updates as they were. The run's examples guard the data's place.
HARMLESS = (
    *("logger", "resume", "loader.cache", "loader.workers", "loader.val_batch_size"),
    *("loader.on_bad_file", "loader.max_bad_share", "loader.keep_on_device"),
    *("dataset.root", "dataset.image_root", "dataset.strip_prefix", "dataset.download"),
    *("dataset.format", "dataset.annotations", "dataset.box_format", "dataset.unannotated"),
    *("dataset.stated_size", "dataset.leave_out", "dataset.mask_dir", "dataset.run_order"),
    *("trainer.log_every", "trainer.checkpoint_every", "trainer.steps_per_call"),
    *("trainer.pictures", "trainer.pictures_every", "trainer.profile"),
    *("trainer.strategy", "trainer.cpu_devices"),
)


def write_config(run: RunFolder, config: Config, origin: Origin) -> None:
    folder = run.config.parent
    storage.write_text(folder / "overrides.yaml", OmegaConf.to_yaml(origin.overrides))
    if origin.hydra:
        storage.write_text(folder / "hydra.yaml", origin.hydra)
    text = OmegaConf.to_yaml(grammar.escaped(config | {"resume": None}))
    storage.write_text(run.config, FIRST_LINE + text + LAST_LINE)


def read_file(path: Path) -> Config:
    try:
        text = path.read_text(encoding="utf-8")
        if text.startswith(FIRST_LINE) and LAST_LINE.strip() not in text.splitlines():
            raise ValueError
        config = OmegaConf.create(text)
        found = composing.resolved(config if isinstance(config, DictConfig) else DictConfig({}))
    except (UserError, ValueError, AttributeError, AssertionError, yaml.YAMLError) as error:
        raise storage.Damaged(path, "it is no whole config") from error
    record = RunFolder(path.parents[1]).record()
    found = migration.with_no_nodata_question(found, record)
    if record.get("format") == 2:
        return migration.with_learned_labels_allowed(found, record)
    if record.get("format") != 1:
        return found
    found, pixels_differ = migration.migrated(found, record)
    if pixels_differ:
        warn_once("%s: %s", path.parents[1], migration.PIXELS_DIFFER)
    return found


def read_config(
    run: RunFolder, overrides: Sequence[str] = (), choices: Mapping[str, Any] | None = None
) -> Config:
    config = OmegaConf.create(grammar.escaped(read_file(run.config)))
    with composing.explained(overrides):
        for text in overrides:
            override = grammar.parsed(grammar.quoted(text))
            key, value = override.key_or_group, override.value()
            if key == "logger":
                value = grammar.escaped(composing.compose([text])["logger"])
            elif key in composing.GROUPS:
                chosen = (choices or {}).get(key)
                if value == chosen:
                    continue
                raise UserError(f"{text} would change the run, which has {key}={chosen}.")
            elif override.is_sweep_override() or override.is_delete():
                raise UserError(f"{text}: over a saved run, only KEY=VALUE works.")
            elif (
                text[0] != "+"
                and key not in HARMLESS
                and OmegaConf.select(config, key, default=...) is ...
            ):
                known = composing.flattened(composing.resolved(config))
                raise composing.unknown_key(key, list(known))
            OmegaConf.update(config, key, value, merge=False)
        return composing.resolved(config)


def resumed_folder(overrides: Sequence[str]) -> str | None:
    folder = grammar.value_of("resume", overrides)
    return None if folder in ("auto", "null") else folder


def resumed(overrides: Sequence[str]) -> tuple[Path, Config, Origin]:
    """The run that resume=FOLDER names, with the other overrides on top."""
    folder = resumed_folder(overrides)
    overrides = [each for each in overrides if grammar.key_of(each) != "resume"]
    if not folder or any(each.startswith(("-", "hydra.")) for each in overrides):
        raise UserError(
            "resume=RUN_FOLDER takes a folder, and only KEY=VALUE overrides. To resume a "
            "sweep, repeat its command with hydra.sweep.dir=FOLDER resume=auto."
        )
    run = RunFolder.existing(folder)
    earlier = Origin(**run.record().get("origin", {}))
    config = continued(read_config(run), read_config(run, overrides, earlier.choices), overrides)
    added = [each for each in overrides if grammar.key_of(each) in LENGTH]
    origin = replace(earlier, overrides=earlier.overrides + added)
    return run.path, config | {"resume": "auto"}, origin


def continued(saved: Config, wanted: Config, overrides: Sequence[str]) -> Config:
    """The saved config with the wanted changes, if they leave it the same run."""
    config = copy.deepcopy(saved)
    named = set(map(grammar.key_of, overrides))
    refused = []
    for key, old, new in _differences(saved, wanted, named):
        if not any(key == free or key.startswith(f"{free}.") for free in LENGTH + HARMLESS):
            if new != "auto" or key in named:  # which leaves the choice to the run
                refused.append(f"{key} ({_brief(old)} to {_brief(new)})")
            continue
        *parents, name = key.split(".")
        functools.reduce(operator.getitem, parents, config)[name] = new
    if refused:
        raise UserError(
            f"Resuming would change {', '.join(refused[:4])}. That would be another run: "
            "start it with init_from=RUN_FOLDER."
        )
    if config["trainer"]["max_steps"] and config["trainer"]["epochs"] != saved["trainer"]["epochs"]:
        raise UserError("This run's length is set by trainer.max_steps. Change that instead.")
    return config


def same_length(one: Config, other: Config) -> bool:
    flat, other_flat = composing.flattened(one), composing.flattened(other)
    return all(flat.get(key) == other_flat.get(key) for key in LENGTH)


def _differences(
    saved: Config, wanted: Config, named: set[str], prefix: str = ""
) -> list[tuple[str, Any, Any]]:
    found = []
    for name in saved | wanted:
        key, old, new = f"{prefix}{name}", saved.get(name), wanted.get(name)
        is_newer_than_the_run = name not in saved and key not in named and not isinstance(new, dict)
        is_newer_than_the_run &= key not in HARMLESS or new is None
        is_newer_than_the_run |= key in migration.ASKED and key not in named and not new
        is_newer_than_the_run |= (old, new) == migration.SUCCEEDED and key not in named
        if isinstance(old, dict) and isinstance(new, dict):
            found += _differences(old, new, named, f"{key}.")
        elif old != new and not is_newer_than_the_run:
            found.append((key, old, new))
    return found


def _brief(value: Any) -> str:
    if isinstance(value, dict):
        return str(value.get("_target_", "a config")).rpartition(".")[2]
    return "null" if value is None else str(value)
