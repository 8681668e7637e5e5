"""Composes a resolved config from conf/ and overrides, and explains Hydra's errors."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from pipelines import metrics
from pipelines.config import Config, Origin, grammar
from pipelines.core.errors import (
    UserError,
    describe_missing_extra,
    find_closest_match,
    format_suggestion,
)
from pipelines.io.roots import is_url

PACKAGE = Path(__file__).parents[1]
# A wheel has conf/ inside the package, and a checkout has it beside the package.
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"
GROUPS = sorted(path.name for path in CONF.iterdir() if path.is_dir() and path.name != "hydra")
REQUIRED_GROUPS = [group for group in GROUPS if group not in ("debug", "experiment", "sweep")]
# The extra of this package that installs each Hydra plugin.
PLUGIN_EXTRAS = {"optuna": "optuna", "joblib": "joblib", "submitit_slurm": "slurm"}
# Common abbreviations. They are not accepted as keys, but they lead to the right suggestion.
ABBREVIATIONS = {
    "lr": "learning_rate",
    "wd": "weight_decay",
    "bs": "batch_size",
    "steps": "max_steps",
}

OmegaConf.register_new_resolver("direction_of", metrics.infer_direction, replace=True)


def compose(overrides: Sequence[str], config_dir: Path | None = None) -> Config:
    """Return the resolved config for these overrides. `config_dir` holds a user's own configs."""
    _, config, _ = compose_run(overrides, config_dir)
    return config


def compose_run(overrides: Sequence[str], config_dir: Path | None) -> tuple[Path, Config, Origin]:
    """Return the run folder, the config and the origin that Hydra's command line would give.

    With a `config_dir`, that folder and its parent are also added to `sys.path`.
    """
    overrides = [grammar.quote_override(override) for override in overrides]
    for override in overrides:
        grammar.parse_override(override)  # This gives a clearer syntax error than Hydra's.

    import_path = check_config_dir(config_dir) if config_dir else []
    extend_import_path(import_path)

    with explain_config_errors(overrides), isolate_hydra_state():
        hydra.initialize_config_dir(str(CONF), version_base="1.3")
        if config_dir:
            search_path = GlobalHydra.instance().config_loader().get_search_path()
            search_path.prepend("user", f"file://{config_dir.absolute()}")
            overrides.append("hydra.searchpath=[]")  # This makes Hydra read the path again.
        composed = hydra.compose("config", overrides, return_hydra_config=True)

        run_folder = Path(composed.hydra.run.dir)
        origin = build_origin(composed.hydra, import_path)
        with open_dict(composed):
            del composed["hydra"]
        return run_folder, resolve_config(composed), origin


def build_origin(hydra_config: Any, import_path: list[str]) -> Origin:
    """Return an Origin with the overrides and the group choices that Hydra's own config records."""
    choices = hydra_config.runtime.choices
    return Origin(
        overrides=cast(list[str], OmegaConf.to_container(hydra_config.overrides.task)),
        choices={group: choices[group] for group in GROUPS if group in choices},
        import_path=[*import_path, os.getcwd()],
    )


def resolve_config(composed: DictConfig) -> Config:
    """Return a config as plain dicts, with its interpolations resolved.

    dataset.root and init_from become absolute, so that a saved run means the same from any working
    directory. Raise UserError if either is empty or holds a password, or if a required group is
    missing.
    """
    config = cast(Config, OmegaConf.to_container(composed, resolve=True, throw_on_missing=True))
    for group in REQUIRED_GROUPS:
        if group not in config:
            raise UserError(f"A run needs {group}, so it cannot be removed.")

    _make_path_absolute(config["dataset"], "root")
    _make_path_absolute(config, "init_from")
    image_root = config["dataset"].get("image_root")
    if isinstance(image_root, str):
        config["dataset"]["image_root"] = os.path.expanduser(image_root)
    return config


def _make_path_absolute(node: Config, key: str) -> None:
    """Check the path or paths in `node[key]`, and make each absolute unless it is a URL.

    A list of one path becomes that path.
    """
    value = node.get(key)
    if value is None:
        return
    paths = list(map(str, value)) if isinstance(value, list) else [str(value)]
    if not paths or "" in paths:
        raise UserError(f"{key} is empty. Is a shell variable unset?")
    for path in paths:
        grammar.check_no_secrets(path)
    paths = [path if is_url(path) else os.path.abspath(os.path.expanduser(path)) for path in paths]
    node[key] = paths if len(paths) > 1 else paths[0]


def check_config_dir(folder: Path) -> list[str]:
    """Check a user's config folder, and return the folders in which to search for their modules.

    Hydra must search a user's folder before conf/, so that a new built-in config never hides a
    user's file. A config.yaml in that folder would therefore replace ours, and is rejected.
    """
    if not folder.is_dir():
        raise UserError(f"--config-dir {folder} is not a folder.")

    main_config = folder / "config.yaml"
    if main_config.exists() and not folder.samefile(CONF):
        raise UserError(f"{main_config} would replace the main config. Move it into experiment/.")
    return [str(folder.absolute().parent), str(folder.absolute())]


def extend_import_path(folders: Sequence[str]) -> None:
    """Append to `sys.path` each of the folders that is not on it yet."""
    for folder in folders:
        if folder not in sys.path:
            sys.path.append(folder)


@contextmanager
def isolate_hydra_state() -> Iterator[None]:
    """Clear Hydra's global state for a block and then restore it, in case the caller uses Hydra."""
    previous_hydra = GlobalHydra.instance().hydra
    previous_version_base = hydra.version.getbase()
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        GlobalHydra.instance().hydra = previous_hydra
        hydra.version.VersionBase.instance().version_base = previous_version_base


@contextmanager
def explain_config_errors(overrides: Sequence[str]) -> Iterator[None]:
    """Turn a block's Hydra, OmegaConf and YAML errors into UserErrors with short messages.

    An override that sets a config group to null is rejected before the block starts.
    """
    _check_no_null_group(overrides)
    try:
        yield
    except MissingConfigException as error:
        raise UserError(_describe_missing_config(error)) from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        unknown_key = re.match(r"Could not override '([^']*)'\.\s+To append", str(error))
        if unknown_key:
            raise make_unknown_key_error(unknown_key[1], _list_all_keys()) from error
        cause = f" {error.__cause__}" if error.__cause__ else ""
        raise UserError(f"{error}{cause}".partition("\n    full_key")[0]) from error


def _check_no_null_group(overrides: Sequence[str]) -> None:
    """Raise UserError for an override such as aug=null, where aug=none is probably meant."""
    for override in overrides:
        group = override.removesuffix("=null")
        if override.endswith("=null") and group in GROUPS:
            remedy = f"Write {group}=none" if group in ("aug", "logger") else "Leave it out"
            raise UserError(
                f"{group} is a config group, and null is not one of its choices. {remedy}."
            )


def _describe_missing_config(error: MissingConfigException) -> str:
    """Return the message for a config file that Hydra cannot find, with the valid choices."""
    group, _, name = (error.missing_cfg_file or "").rpartition("/")
    if group.startswith("hydra/") and name in PLUGIN_EXTRAS:
        return describe_missing_extra(f"{group}={name}", PLUGIN_EXTRAS[name])

    choices = [option for option in error.options or [] if not option.startswith("_")]
    if not choices:
        return str(error).partition("\n\n")[0]
    hint = f"{format_suggestion(name, choices)} The choices are {', '.join(choices)}."
    return f"There is no {group}={name}.{hint}"


def make_unknown_key_error(key: str, known_keys: Sequence[str]) -> UserError:
    """Return the error for an override whose key is not in the config, with a suggestion."""
    if key in known_keys:
        return UserError(
            f"{key} is not a setting of what you chose: it belongs to another option, such as "
            "another dataset, task or model. `--cfg job` lists the available settings."
        )
    closest_key = find_closest_key(key, known_keys)
    if closest_key:
        return UserError(f"There is no setting {key}. Did you mean {closest_key}?")
    return UserError(f"There is no setting {key}. `--cfg job` lists the available settings.")


def find_closest_key(key: str, known_keys: Sequence[str] = ()) -> str | None:
    """Return the known key that a mistyped key probably means, or None if none is close.

    The known keys default to all keys in conf/. A key of another group is suggested only if no
    other key ends in the same name.
    """
    known_keys = list(dict.fromkeys(known_keys or _list_all_keys()))
    group, _, name = key.rpartition(".")
    name = ABBREVIATIONS.get(name, name)

    # The name may be right, and only its group wrong or incomplete.
    same_name = [known for known in known_keys if known.rpartition(".")[2] == name]
    same_group = [known for known in same_name if known.startswith(group)]
    if same_group:
        return min(same_group, key=len)
    if len(same_name) == 1:
        return same_name[0]

    # Otherwise, look for a typo in the group and in the name.
    if group:
        closest_group = find_closest_match(
            group, {known.rpartition(".")[0] for known in known_keys}
        )
        if not closest_group:
            return None
        group_keys = [known for known in known_keys if known.rpartition(".")[0] == closest_group]
        return find_closest_match(f"{closest_group}.{name}", group_keys)
    keys_by_name = {known.rpartition(".")[2]: known for known in reversed(known_keys)}
    return keys_by_name.get(find_closest_match(name, keys_by_name) or "")


def flatten_config(config: Config, prefix: str = "") -> dict[str, Any]:
    """Return a nested config as one dict with dotted keys, such as "trainer.epochs"."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict) and value:
            flat |= flatten_config(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _list_all_keys() -> list[str]:
    """Return the names of the config groups, and the dotted keys of every file in conf/."""
    keys = list(GROUPS)
    for path in [CONF / "config.yaml", *sorted(CONF.glob("*/*.yaml"))]:
        text = path.read_text(encoding="utf-8")
        is_top_level = path.parent == CONF or "@package _global_" in text
        prefix = "" if is_top_level else f"{path.parent.name}."
        keys += flatten_config(yaml.safe_load(text) or {}, prefix)
    return keys
