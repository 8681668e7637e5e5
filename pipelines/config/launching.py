"""Runs training jobs through Hydra's command line, sweepers and launchers."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from pipelines.config import Config, Origin, composing, grammar
from pipelines.config.command_line import CommandLine
from pipelines.core import UserError
from pipelines.io import storage

# Trains one run in the given folder, and returns the value of its objective for a sweeper.
JobFunction = Callable[[Path, Config, Origin], float | None]

MAX_FOLDER_NAME_LENGTH = 120
HYDRA_FLAGS = (
    "help",
    "hydra-help",
    "version",
    "cfg",
    "resolve",
    "package",
    "run",
    "multirun",
    "info",
    "shell-completion",
    "config-path",
    "config-name",
    "config-dir",
    "experimental-rerun",
)
# With one of these flags, Hydra prints something and runs no job.
PRINT_ONLY_FLAGS = {"--cfg", "-c", "--info", "-i", "--help"}


def make_job_folder_name(swept_overrides: object) -> str:
    """Return a safe folder name for a sweep's job, from the overrides that differ between jobs.

    Hydra sorts those overrides, so their order does not matter. A name that had to be changed or
    shortened ends in a hash, which keeps it unique.
    """
    text = str(swept_overrides).replace("'", "")
    if not text:
        return "run"

    name = re.sub(r"[^\w.,=+-]+", "_", text)[:MAX_FOLDER_NAME_LENGTH]
    if name == text:
        return name
    return f"{name}-{storage.compute_digest([text])[:8]}"


OmegaConf.register_new_resolver("folder_name", make_job_folder_name, replace=True)
OmegaConf.register_new_resolver("conf_folder", lambda: str(composing.CONF), replace=True)


class SweepFolder(Callback):
    """A callback that records the latest sweep's folder, which Hydra gives only to callbacks."""

    latest: ClassVar[Path | None] = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        """Remember the sweep's folder, so that its ranking can be printed at the end."""
        SweepFolder.latest = Path(config.hydra.sweep.dir).absolute()


@dataclass(frozen=True)
class HydraTask:
    """The task function that Hydra calls for each job.

    It is an object and not a closure, so that launchers can send it to other processes.
    """

    job: JobFunction
    import_path: list[str]

    def __call__(self, composed: DictConfig) -> float | None:
        """Run the job in Hydra's output folder, and return the value of its objective."""
        hydra_config = HydraConfig.get()
        is_sweep = hydra_config.mode == RunMode.MULTIRUN
        folder = Path(hydra_config.runtime.output_dir)
        origin = replace(
            composing.build_origin(hydra_config, self.import_path),
            sweep=folder.parent.name if is_sweep else None,
            searches=is_sweep and not hydra_config.sweeper["_target_"].endswith(".BasicSweeper"),
            hydra=OmegaConf.to_yaml({"hydra": OmegaConf.to_container(hydra_config)}),
            # The default folder's name is a timestamp with microseconds (%f).
            names_folder=is_sweep or "%f" not in OmegaConf.to_yaml(hydra_config.run),
        )

        try:
            return self.job(folder, composing.resolve_config(composed), origin)
        finally:
            # A job that fails at once, as after a typo, should leave no empty folder in outputs/.
            if not origin.names_folder and not any(folder.iterdir()):
                folder.rmdir()


def launch(line: CommandLine, job: JobFunction) -> Path | None:
    """Run a command line's job or sweep through Hydra. Return a sweep's folder, or else None."""
    is_sweep = line.multirun or any(
        grammar.get_override_key(text) == "sweep" for text in line.settings
    )
    overrides, flags = _build_hydra_arguments(line, is_sweep)

    import_path: list[str] = []
    config_path = line.config_path or str(composing.CONF)
    if line.config_dir:
        import_path = composing.check_config_dir(line.config_dir)
        # Hydra searches config_path before --config-dir, so swap them to put the user's first.
        flags += ["--config-dir", config_path]
        config_path = str(line.config_dir.absolute())

    task = HydraTask(job, import_path)
    errors: list[UserError | OSError] = []

    def train(composed: DictConfig) -> float | None:
        """Run one job. Outside a sweep, keep a user error to raise it after Hydra returns."""
        try:
            return task(composed)
        except (UserError, OSError) as error:
            if is_sweep:
                raise
            # The error is raised after Hydra returns, or Hydra would print its own line before it.
            errors.append(error)
            return None

    SweepFolder.latest = None
    with (
        composing.explain_config_errors(overrides),
        composing.isolate_hydra_state(),
        _replace_argv(overrides + flags),
    ):
        hydra.main(config_path, "config", version_base="1.3")(train)()
    if errors:
        raise errors[0]
    return SweepFolder.latest


def _build_hydra_arguments(line: CommandLine, is_sweep: bool) -> tuple[list[str], list[str]]:
    """Return the quoted overrides and the flags to pass to Hydra. Raise UserError for bad ones."""
    overrides = [grammar.quote_override(override, is_sweep) for override in line.settings]

    flags = list(line.other_flags)
    if line.help:
        flags.append("--help")
    if line.config_name:
        flags += ["--config-name", line.config_name]
    _check_flags(flags)

    single_value_keys = [
        grammar.get_override_key(override)
        for override in overrides
        if not grammar.parse_override(override).is_sweep_override()
    ]
    if len(single_value_keys) < len(overrides) and not is_sweep:
        raise UserError("Several values for one key make a sweep. Add -m, or quote the value.")

    if is_sweep and PRINT_ONLY_FLAGS.isdisjoint(flags):
        flags.append("--multirun")
        # Only the keys that differ between jobs belong in the name of a job's folder.
        excluded_keys = ",".join(f"'{key}'" for key in single_value_keys)
        overrides.append(f"hydra.job.config.override_dirname.exclude_keys=[{excluded_keys}]")
    return overrides, flags


def _check_flags(arguments: list[str]) -> None:
    """Raise UserError for a --flag that Hydra does not have, and suggest a setting instead."""
    for argument in arguments:
        if not argument.startswith("--"):
            continue
        flag = argument.partition("=")[0]
        name = flag.removeprefix("--")
        # Hydra accepts abbreviated flags.
        if not any(hydra_flag.startswith(name) for hydra_flag in HYDRA_FLAGS):
            key = composing.find_closest_key(name.replace("-", "_")) or "KEY"
            raise UserError(f"There is no flag {flag}. Write {key}=VALUE.")


@contextmanager
def _replace_argv(arguments: list[str]) -> Iterator[None]:
    """Put the arguments in `sys.argv` for a block, because `hydra.main` reads them from there.

    This also sets HYDRA_FULL_ERROR, without which Hydra prints errors instead of raising them.
    """
    original_argv = sys.argv
    sys.argv = ["pipelines train", *arguments]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        yield
    finally:
        sys.argv = original_argv
