"""Running jobs through Hydra: its command line, its sweepers and its launchers."""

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

Job = Callable[[Path, Config, Origin], float | None]
LONGEST_NAME = 120
HYDRA_FLAGS = (
    *("help", "hydra-help", "version", "cfg", "resolve", "package", "run", "multirun", "info"),
    *("shell-completion", "config-path", "config-name", "config-dir", "experimental-rerun"),
)


def folder_name(swept: object) -> str:
    """A job's folder, from the overrides that differ, whatever their order."""
    text = str(swept).replace("'", "")
    name = re.sub(r"[^\w.,=+-]+", "_", text)[:LONGEST_NAME]
    return (name if name == text else f"{name}-{storage.digest([text])[:8]}") or "run"


OmegaConf.register_new_resolver("folder_name", folder_name, replace=True)
OmegaConf.register_new_resolver("conf_folder", lambda: str(composing.CONF), replace=True)


class SweepFolder(Callback):
    """Hydra tells only its callbacks where a sweep went."""

    latest: ClassVar[Path | None] = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        SweepFolder.latest = Path(config.hydra.sweep.dir).absolute()


@dataclass(frozen=True)
class HydraTask:
    """An object rather than a closure, so that launchers can send it to other processes."""

    job: Job
    import_path: list[str]

    def __call__(self, composed: DictConfig) -> float | None:
        settings = HydraConfig.get()
        sweeping = settings.mode == RunMode.MULTIRUN
        folder = Path(settings.runtime.output_dir)
        origin = replace(
            composing.origin_of(settings, self.import_path),
            sweep=folder.parent.name if sweeping else None,
            searches=sweeping and not settings.sweeper["_target_"].endswith(".BasicSweeper"),
            hydra=OmegaConf.to_yaml({"hydra": OmegaConf.to_container(settings)}),
            names_folder=sweeping or "%f" not in OmegaConf.to_yaml(settings.run),
        )
        try:
            return self.job(folder, composing.resolved(composed), origin)
        finally:
            if not origin.names_folder and not any(folder.iterdir()):  # as after a typo
                folder.rmdir()


def launch(line: CommandLine, job: Job) -> Path | None:
    """Returns the sweep's folder, if it was a sweep."""
    sweeping = line.multirun or any(grammar.key_of(each) == "sweep" for each in line.settings)
    overrides = [grammar.quoted(each, sweeping) for each in line.settings]
    others = line.other_flags + ["--help"] * line.help
    others += ["--config-name", line.config_name] if line.config_name else []
    for flag in (each.partition("=")[0] for each in others if each.startswith("--")):
        if not any(known.startswith(flag[2:]) for known in HYDRA_FLAGS):
            key = composing.nearest_key(flag[2:].replace("-", "_")) or "KEY"
            raise UserError(f"There is no flag {flag}. Write {key}=VALUE.")
    fixed = [grammar.key_of(o) for o in overrides if not grammar.parsed(o).is_sweep_override()]
    if len(fixed) < len(overrides) and not sweeping:
        raise UserError("Several values for one key make a sweep. Add -m, or quote the value.")
    if sweeping and not {"--cfg", "-c", "--info", "-i", "--help"} & set(others):
        others.append("--multirun")
        listed = ",".join(f"'{key}'" for key in fixed)
        overrides.append(f"hydra.job.config.override_dirname.exclude_keys=[{listed}]")
    import_path, searched_first = [], line.config_path or str(composing.CONF)
    if line.config_dir:
        import_path = composing.use_config_dir(line.config_dir)
        others += ["--config-dir", searched_first]
        searched_first = str(line.config_dir.absolute())
    task = HydraTask(job, import_path)
    mistakes: list[UserError | OSError] = []

    def train(composed: DictConfig) -> float | None:
        try:
            return task(composed)
        except (UserError, OSError) as mistake:
            if sweeping:
                raise
            mistakes.append(mistake)  # past Hydra, which would put a line of its own first
            return None

    SweepFolder.latest = None
    with composing.explained(overrides), composing.hydra_set_aside(), _as_argv(overrides + others):
        hydra.main(searched_first, "config", version_base="1.3")(train)()
    if mistakes:
        raise mistakes[0]
    return SweepFolder.latest


@contextmanager
def _as_argv(arguments: list[str]) -> Iterator[None]:
    """hydra.main reads sys.argv, and prints errors itself unless the variable is set."""
    original = sys.argv
    sys.argv = ["pipelines train", *arguments]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        yield
    finally:
        sys.argv = original
