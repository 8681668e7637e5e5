"""From overrides to a resolved config."""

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
from pipelines.core.errors import UserError, closest, missing_extra, suggestion
from pipelines.io.roots import is_address

PACKAGE = Path(__file__).parents[1]
# A wheel carries conf/ inside the package; a checkout has it beside the package.
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"
GROUPS = sorted(path.name for path in CONF.iterdir() if path.is_dir() and path.name != "hydra")
REQUIRED = [group for group in GROUPS if group not in ("debug", "experiment", "sweep")]
PLUGINS = {"optuna": "optuna", "joblib": "joblib", "submitit_slurm": "slurm"}  # and their extras
SHORT_KEYS = {"lr": "learning_rate", "wd": "weight_decay", "bs": "batch_size", "steps": "max_steps"}

OmegaConf.register_new_resolver("direction_of", metrics.direction_of, replace=True)


def compose(overrides: Sequence[str], config_dir: Path | None = None) -> Config:
    return compose_run(overrides, config_dir)[1]


def compose_run(overrides: Sequence[str], config_dir: Path | None) -> tuple[Path, Config, Origin]:
    """A run's folder and config, as Hydra's command line would give them."""
    overrides = [grammar.quoted(override) for override in overrides]
    for override in overrides:
        grammar.parsed(override)
    import_path = use_config_dir(config_dir) if config_dir else []
    extend_import_path(import_path)
    with explained(overrides), hydra_set_aside():
        hydra.initialize_config_dir(str(CONF), version_base="1.3")
        if config_dir:
            search_path = GlobalHydra.instance().config_loader().get_search_path()
            search_path.prepend("user", f"file://{config_dir.absolute()}")
            overrides.append("hydra.searchpath=[]")  # which has Hydra read the path again
        composed = hydra.compose("config", overrides, return_hydra_config=True)
        folder, origin = Path(composed.hydra.run.dir), origin_of(composed.hydra, import_path)
        with open_dict(composed):
            del composed["hydra"]
        return folder, resolved(composed), origin


def origin_of(settings: Any, import_path: list[str]) -> Origin:
    """From Hydra's own config."""
    choices = settings.runtime.choices
    return Origin(
        overrides=cast(list[str], OmegaConf.to_container(settings.overrides.task)),
        choices={group: choices[group] for group in GROUPS if group in choices},
        import_path=[*import_path, os.getcwd()],
    )


def resolved(composed: DictConfig) -> Config:
    """With absolute paths, so that a saved run means the same from any folder."""
    config = cast(Config, OmegaConf.to_container(composed, resolve=True, throw_on_missing=True))
    if missing := [key for key in REQUIRED if key not in config]:
        raise UserError(f"A run needs {missing[0]}, so it cannot be removed.")
    for node, key in ((config["dataset"], "root"), (config, "init_from")):
        if node.get(key) == "":
            raise UserError(f"{key} is empty. Is a shell variable unset?")
        grammar.refuse_secrets(str(node.get(key)))
        if node.get(key) is not None and not is_address(node[key]):
            node[key] = os.path.abspath(os.path.expanduser(str(node[key])))
    if isinstance(image_root := config["dataset"].get("image_root"), str):
        config["dataset"]["image_root"] = os.path.expanduser(image_root)
    return config


def use_config_dir(folder: Path) -> list[str]:
    """Checks a user's config folder, and gives the places where its classes may lie.

    Hydra must search it ahead of ours, so that a new built-in never hides a user's file.
    """
    if not folder.is_dir():
        raise UserError(f"--config-dir {folder} is not a folder.")
    if (main := folder / "config.yaml").exists() and not folder.samefile(CONF):
        raise UserError(f"{main} would replace the main config. Move it into experiment/.")
    return [str(folder.absolute().parent), str(folder.absolute())]


def extend_import_path(folders: Sequence[str]) -> None:
    sys.path.extend(folder for folder in folders if folder not in sys.path)


@contextmanager
def hydra_set_aside() -> Iterator[None]:
    """The caller may be a Hydra app itself."""
    theirs, base = GlobalHydra.instance().hydra, hydra.version.getbase()
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        GlobalHydra.instance().hydra = theirs
        hydra.version.VersionBase.instance().version_base = base


@contextmanager
def explained(overrides: Sequence[str]) -> Iterator[None]:
    for group in (each[:-5] for each in overrides if each.endswith("=null")):
        if group in GROUPS:
            mend = f"Write {group}=none" if group in ("aug", "logger") else "Leave it out"
            raise UserError(f"{group} is a group, and null is not one of its choices. {mend}.")
    try:
        yield
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if extra := PLUGINS.get(name) if group.startswith("hydra/") else None:
            raise UserError(missing_extra(f"{group}={name}", extra)) from error
        choices = [option for option in error.options or [] if not option.startswith("_")]
        if not choices:
            raise UserError(str(error).partition("\n\n")[0]) from error
        hint = f"{suggestion(name, choices)} The choices are {', '.join(choices)}."
        raise UserError(f"There is no {group}={name}.{hint}") from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        if mistyped := re.match(r"Could not override '([^']*)'\.\s+To append", str(error)):
            raise unknown_key(mistyped[1], _every_key()) from error
        cause = f" {error.__cause__}" if error.__cause__ else ""
        raise UserError(f"{error}{cause}".partition("\n    full_key")[0]) from error


def unknown_key(key: str, known: Sequence[str]) -> UserError:
    if key in known:
        return UserError(f"{key} is not a setting of what you chose. `--cfg job` lists those.")
    near = nearest_key(key, known)
    hint = f"Did you mean {near}?" if near else "`--cfg job` lists them."
    return UserError(f"There is no setting {key}. {hint}")


def nearest_key(key: str, known: Sequence[str] = ()) -> str | None:
    """A setting of another group counts only if no other has that name."""
    known = list(dict.fromkeys(known or _every_key()))
    group, _, name = key.rpartition(".")
    name = SHORT_KEYS.get(name, name)
    same_name = [other for other in known if other.rpartition(".")[2] == name]
    own = [other for other in same_name if other.startswith(group)]
    if own or len(same_name) == 1:
        return min(own or same_name, key=len)
    if group:
        group = closest(group, {other.rpartition(".")[0] for other in known}) or "?"
        return closest(f"{group}.{name}", [k for k in known if k.rpartition(".")[0] == group])
    by_name = {other.rpartition(".")[2]: other for other in reversed(known)}
    return by_name.get(closest(name, by_name) or "")


def flattened(config: Config, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        is_node = isinstance(value, dict) and value
        flat |= flattened(value, f"{prefix}{key}.") if is_node else {f"{prefix}{key}": value}
    return flat


def _every_key() -> list[str]:
    keys = list(GROUPS)
    for path in [CONF / "config.yaml", *sorted(CONF.glob("*/*.yaml"))]:
        text = path.read_text(encoding="utf-8")
        at_top = path.parent == CONF or "@package _global_" in text
        keys += flattened(yaml.safe_load(text) or {}, "" if at_top else f"{path.parent.name}.")
    return keys
