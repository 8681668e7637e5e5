"""Weights & Biases."""

import logging
import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal
from urllib.error import HTTPError
from urllib.request import urlopen

from pydantic import PositiveFloat

from pipelines.tracking.logger import Logger, Pictures, RunInfo
from pipelines.tracking.run_folder import RunFolder

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Wandb(Logger):
    """conf/logger/wandb.yaml explains the options."""

    project: str | None = None
    entity: str | None = None
    name: str | None = None
    group: str | None = None
    tags: tuple[str, ...] = ()
    mode: Literal["auto", "online", "offline"] = "auto"
    timeout: PositiveFloat = 30
    log_model: bool = False

    @property
    def project_name(self) -> str:
        return self.project or os.environ.get("WANDB_PROJECT") or "image-pipelines"

    def start(self, run: RunInfo) -> None:
        options = {
            "id": run.id,
            "dir": run.folder,
            "project": self.project_name,
            "entity": self.entity,
            "name": self.name or run.name,
            "group": self.group or run.group,
            "tags": [*self.tags, *(["sample-data"] if run.note else [])],
            "notes": run.note,
            "config": run.config,
        }
        started = self._start(options)
        self._active.update(run=started, folder=RunFolder(run.folder))
        # W&B drops a log to an earlier step of its own, as happens after a kill and resume.
        started.define_metric("step")
        started.define_metric("*", step_metric="step")

    def log(self, step: int, metrics: Mapping[str, float], pictures: Pictures) -> None:
        import wandb

        images = {
            f"pictures/{name}": wandb.Image(each, masks=each.info.get("masks"))
            for name, each in pictures.items()
        }
        self._active["run"].log({"step": step, **metrics, **images})

    def finish(self, results: Mapping[str, Any]) -> None:
        run = self._active.pop("run")
        offline, folder = run.offline, Path(run.dir).parent
        try:
            best = (results.get("best") or {}).get("metrics", {})
            run.summary.update({f"best/{k}": v for k, v in best.items() if k[:4] == "val/"})
            if self.log_model and results["status"] == "finished":
                run.log_artifact(_model_artifact(run.id, self._active["folder"]), aliases=["best"])
        finally:
            run.finish(exit_code=int(results["status"] != "finished"))
        if offline:
            log.info("W&B is offline. To upload this run: wandb sync %s", shlex.quote(str(folder)))

    def __str__(self) -> str:
        return "W&B"

    @cached_property
    def _active(self) -> dict[str, Any]:
        """The settings are frozen, so the run lives here."""
        return {}

    def _start(self, options: dict[str, Any]) -> Any:
        import wandb

        seconds = self.timeout
        options |= {
            "reinit": "create_new",
            "settings": wandb.Settings(
                silent=True, console="off", init_timeout=seconds, finish_timeout=10 * seconds
            ),
        }
        if self.mode == "auto" and os.environ.get("WANDB_MODE") == "disabled":
            return wandb.init(mode="disabled", **options)
        try:
            if self.mode == "online" or (self.mode == "auto" and is_logged_in()):
                # The client would go on retrying in the background, and hold up the exit.
                with suppress(HTTPError), urlopen(wandb.setup().settings.base_url, timeout=seconds):
                    pass
                # The client never frees the id of a start that failed.
                online, options = options, options | {"id": f"{options['id']}-offline"}
                run = wandb.init(mode="online", resume="allow", allow_val_change=True, **online)
                log.info("W&B: %s", run.url)
                return run
        except Exception as error:
            log.warning("W&B cannot be reached, so this run is logged offline: %s", error)
        return wandb.init(mode="offline", **options)


def is_logged_in() -> bool:
    import wandb

    if os.environ.get("WANDB_MODE") in ("offline", "dryrun", "disabled"):
        return False
    return bool(wandb.login(prompt=False, verify=False))


def _model_artifact(run_id: str, folder: RunFolder) -> Any:
    """With the config and run.json, so that the download is a folder that `predict` takes."""
    import wandb

    artifact = wandb.Artifact(f"model-{run_id}", type="model")
    kept = [folder.chosen_checkpoint(None), folder.config, folder.path / "run.json"]
    for path in [*kept, *folder.assets.glob("*")]:
        artifact.add_file(str(path), path.relative_to(folder.path).as_posix())
    return artifact
