"""Weights & Biases. Nothing that goes wrong here costs the training."""

import logging
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.error import HTTPError
from urllib.request import urlopen

from PIL import Image
from pydantic import PositiveFloat

from pipelines.tracking.run_folder import RunFolder

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Wandb:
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


def is_logged_in() -> bool:
    import wandb

    if os.environ.get("WANDB_MODE") in ("offline", "dryrun", "disabled"):
        return False
    return bool(wandb.login(prompt=False, verify=False))


class WandbRun:
    def __init__(
        self,
        settings: Wandb,
        folder: RunFolder,
        *,
        run_id: str,
        name: str,
        group: str | None,
        config: Mapping[str, Any],
        tags: Sequence[str],
        notes: str | None,
    ) -> None:
        self.settings = settings
        self.folder = folder
        self.run: Any = None
        self.failed = False
        options = {
            "id": run_id,
            "dir": folder.path,
            "project": settings.project_name,
            "entity": settings.entity,
            "name": settings.name or name,
            "group": settings.group or group,
            "tags": [*settings.tags, *tags],
            "notes": notes,
            "config": dict(config),
        }
        with self._shielded():
            self.run = self._start(options)
            # W&B drops a log to an earlier step of its own, as happens after a kill and resume.
            self.run.define_metric("step")
            self.run.define_metric("*", step_metric="step")

    def log(
        self, step: int, metrics: Mapping[str, float], pictures: Mapping[str, Image.Image]
    ) -> None:
        if self.run is None:
            return
        with self._shielded():
            import wandb

            images = {f"pictures/{name}": wandb.Image(each) for name, each in pictures.items()}
            self.run.log({"step": step, **metrics, **images})

    def finish(self) -> None:
        if self.run is None:
            return
        results = self.folder.results()
        with self._shielded():
            best = (results.get("best") or {}).get("metrics", {})
            self.run.summary.update({f"best/{k}": v for k, v in best.items() if k[:4] == "val/"})
            if self.settings.log_model and results["status"] == "finished":
                self._log_model()
        with self._shielded():
            offline, folder = self.run.offline, Path(self.run.dir).parent
            self.run.finish(exit_code=int(results["status"] != "finished"))
            if offline:
                log.info(
                    "W&B is offline. To upload this run: wandb sync %s", shlex.quote(str(folder))
                )

    def _start(self, options: dict[str, Any]) -> Any:
        import wandb

        seconds = self.settings.timeout
        options |= {
            "reinit": "create_new",
            "settings": wandb.Settings(
                silent=True, console="off", init_timeout=seconds, finish_timeout=10 * seconds
            ),
        }
        if self.settings.mode == "auto" and os.environ.get("WANDB_MODE") == "disabled":
            return wandb.init(mode="disabled", **options)
        try:
            if self.settings.mode == "online" or (self.settings.mode == "auto" and is_logged_in()):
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

    def _log_model(self) -> None:
        """With the config and run.json, so that the download is a folder that `predict` takes."""
        import wandb

        artifact = wandb.Artifact(f"model-{self.run.id}", type="model")
        kept = [
            self.folder.chosen_checkpoint(None),
            self.folder.config,
            self.folder.path / "run.json",
        ]
        for path in [*kept, *self.folder.keepsakes.glob("*")]:
            artifact.add_file(str(path), path.relative_to(self.folder.path).as_posix())
        self.run.log_artifact(artifact, aliases=["best"])

    @contextmanager
    def _shielded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.failed:
                log.warning("W&B failed; the run folder still has everything: %s", error)
            self.failed = True
