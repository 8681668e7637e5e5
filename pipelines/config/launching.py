"""Running jobs through Hydra: its command line, its sweepers and its launchers."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from pipelines import storage
from pipelines.config import Config, composing, grammar
from pipelines.config.experiment import Experiment
from pipelines.config.saved import Origin
from pipelines.errors import UserError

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
        has_own_folder = sweeping or "%f" not in OmegaConf.to_yaml(settings.run)
        choices = settings.runtime.choices
        folder = Path(settings.runtime.output_dir)
        origin = Origin(
            overrides=list(OmegaConf.to_container(settings.overrides.task)),  # type: ignore[arg-type]
            choices={group: choices[group] for group in composing.GROUPS if group in choices},
            import_path=self.import_path,
            sweep=folder.parent.name if sweeping else None,
            hydra=OmegaConf.to_yaml({"hydra": OmegaConf.to_container(settings)}),
        )
        config = composing.resolved(composed) if has_own_folder else self._checked(composed, folder)
        return self.job(folder, config, origin)

    def _checked(self, composed: DictConfig, new_folder: Path) -> Config:
        """The resolved config. A typo in it should leave no folder in outputs/."""
        try:
            if composed.resume == "auto":
                raise UserError("resume=auto needs a fixed folder. Add hydra.run.dir=FOLDER.")
            composing.extend_import_path(self.import_path)
            config = composing.resolved(composed)
            Experiment(config).check_root()
            return config
        except UserError:
            with suppress(OSError):
                new_folder.rmdir()
            raise


def launch(arguments: Sequence[str], job: Job) -> Path | None:
    """Returns the sweep's folder, if it was a sweep."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=Path)
    parser.add_argument("--config-path", "-cp", default=str(composing.CONF))
    parser.add_argument("--multirun", "-m", action="store_true")
    flags, rest = parser.parse_known_args(arguments)
    sweeping = flags.multirun or any(grammar.key_of(each) == "sweep" for each in rest)
    is_override = [("=" in each or each[:1] == "~") and not each.startswith("-") for each in rest]
    pairs = list(zip(rest, is_override, strict=True))
    overrides = [grammar.quoted(each, sweeping) for each, wanted in pairs if wanted]
    others = [each for each, wanted in pairs if not wanted]
    if others and not others[0].startswith("-"):
        raise UserError(f"Cannot read {others[0]!r}. Write KEY=VALUE, with no spaces around =.")
    for flag in (each.partition("=")[0] for each in others if each.startswith("--")):
        if not any(known.startswith(flag[2:]) for known in HYDRA_FLAGS):
            key = composing.nearest_key(flag[2:].replace("-", "_")) or "KEY"
            raise UserError(f"There is no flag {flag}. Write {key}=VALUE.")
    fixed = [grammar.key_of(o) for o in overrides if not grammar.parsed(o).is_sweep_override()]
    if len(fixed) < len(overrides) and not sweeping:
        raise UserError("Several values for one key make a sweep. Add -m, or quote the value.")
    if sweeping and not {"--cfg", "-c", "--info", "-i", "--help", "-h"} & set(others):
        others.append("--multirun")
        listed = ",".join(f"'{key}'" for key in fixed)
        overrides.append(f"hydra.job.config.override_dirname.exclude_keys=[{listed}]")
    import_path, searched_first = [os.getcwd()], flags.config_path
    if flags.config_dir:
        import_path = composing.use_config_dir(flags.config_dir) + import_path
        searched_first = str(flags.config_dir.absolute())
        others += ["--config-dir", flags.config_path]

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
