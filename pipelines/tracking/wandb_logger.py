"""Weights & Biases."""

import json
import os
import re
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveFloat

from pipelines.core import log
from pipelines.tracking.logger import Logger, Pictures, RunInfo
from pipelines.tracking.run_folder import RunFolder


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
    finish_timeout: PositiveFloat = 15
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
        # After a kill, a run goes over steps again that W&B has already.
        seen = _last_step_before(started) if started.offline else started.summary.get("step", 0)
        self._active.update(run=started, info=run, folder=RunFolder(run.folder), seen=seen)
        started.define_metric("step")
        started.define_metric("*", step_metric="step")
        # A sweep's agent sets a group such as `aug` to its name, and W&B keeps the agent's value.
        groups = {key: value for key, value in run.config.items() if isinstance(value, dict)}
        if lost := {k: v for k, v in groups.items() if isinstance(started.config.get(k), str)}:
            started.config.update({"resolved": lost}, allow_val_change=True)
        # And it may have missed steps, if its own process was killed first.
        for line in (folder := self._active["folder"]).history():
            if (step := line.pop("step")) > seen:
                self.log(step, line, folder.pictures_at(step))

    def log(self, step: int, metrics: Mapping[str, float], pictures: Pictures) -> None:
        import wandb

        if step <= self._active["seen"]:
            return
        drawn = ((k, wandb.Image(v, masks=v.info.get("masks"))) for k, v in pictures.items())
        images = {f"pictures/{name}": image for name, image in drawn}
        self._active["run"].log({"step": step, **metrics, **images})

    def log_mistakes(self, rows: Sequence[Mapping[str, Any]]) -> None:
        import wandb

        cells = [list({**row, "picture": wandb.Image(row["picture"])}.values()) for row in rows]
        self._active["mistakes"] = wandb.Table(list(rows[0]), cells)  # sent after the results

    def finish(self, results: Mapping[str, Any]) -> None:
        import wandb
        from wandb.sdk.mailbox import HandleAbandonedError, MailboxClosedError

        try:
            self._finish(results)
        except (ConnectionError, HandleAbandonedError, MailboxClosedError):
            # Slurm's SIGTERM ends wandb-core too. A new one takes what that had not sent.
            with suppress(Exception, SystemExit):
                wandb.teardown()
            os.environ.pop("WANDB_SERVICE", None)
            self.start(self._active["info"])
            self._finish(results)

    def _finish(self, results: Mapping[str, Any]) -> None:
        run, status = self._active.pop("run"), results["status"]
        unsent = "W&B is offline." if run.offline else None
        command = f"wandb sync {shlex.quote(str(Path(run.dir).parent))}"
        try:
            best = (results.get("best") or {}).get("metrics", {})
            run.summary.update({f"best/{k}": v for k, v in best.items() if k[:4] == "val/"})
            if status == "interrupted":
                run.mark_preempting()
            if table := self._active.pop("mistakes", None):
                send = partial(run.summary.update, {"mistakes": table})
                self._send("the table of mistakes", send)
            if self.log_model and status == "finished":
                artifact = _model_artifact(run.id, self._active["folder"])
                self._send("the model", partial(run.log_artifact, artifact, aliases=["best"]))
        finally:
            try:
                run.finish(exit_code=int(status != "finished"))
            except TimeoutError:
                unsent = f"W&B did not take everything in {self.finish_timeout:g} s."
        if unsent:
            log.info("%s To upload this run: %s", unsent, command)

    def __str__(self) -> str:
        return "W&B"

    @cached_property
    def _active(self) -> dict[str, Any]:
        """The settings are frozen, so the run lives here."""
        return {}

    def _send(self, what: str, send: Callable[[], object]) -> None:
        """In a thread, as the client first asks the service, and would wait out an outage."""
        is_sent = threading.Event()

        def attempt() -> None:
            with suppress(Exception):
                send()
                is_sent.set()

        threading.Thread(target=attempt, daemon=True).start()
        if not is_sent.wait(self.finish_timeout / 4):
            log.warning("W&B has not taken %s, which may be only in the run folder.", what)

    def _start(self, options: dict[str, Any]) -> Any:
        import wandb

        settings = wandb.Settings(
            silent=True,
            console="off",
            init_timeout=self.timeout,
            finish_timeout=self.finish_timeout,
            finish_timeout_raises=True,
        )
        options |= {"reinit": "create_new", "resume": "allow", "settings": settings}
        if self.mode == "auto" and os.environ.get("WANDB_MODE") == "disabled":
            return wandb.init(mode="disabled", **options)
        if self.mode == "online" or (self.mode == "auto" and is_logged_in()):
            try:
                run = wandb.init(mode="online", allow_val_change=True, **options)
                log.info("W&B: %s", run.url)
                return run
            except Exception as error:  # the client has no one type for these
                log.warning("This run is logged offline: %s", _cause(error))
                options["id"] += "-offline"  # the client never frees the id of a failed start
        return wandb.init(mode="offline", **options)


def _cause(error: Exception) -> str:
    if refusal := re.search(r"\b40[13]\b", str(error)):
        return f"W&B refused it ({refusal[0]}). Check `wandb login` and logger.entity."
    return f"W&B cannot be reached. {str(error).partition(chr(10))[0][:300]}"


def _last_step_before(offline: Any) -> int:
    """By W&B's own reader, as a kill can cost its files their last rows."""
    own, steps = Path(offline.dir).parent, [0]
    for earlier in set(own.parent.glob("*run-*-*")) - {own}:
        command = [sys.executable, "-m", "wandb", "leet", "summary", str(earlier)]
        if shown := subprocess.run(command, capture_output=True).stdout:
            steps.append(json.loads(shown).get("summary", {}).get("step", 0))
    return max(steps)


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
    for path in [*kept, folder.examples, *folder.assets.glob("*")]:
        artifact.add_file(str(path), path.relative_to(folder.path).as_posix())
    return artifact


def login_state() -> str:
    if mode := os.environ.get("WANDB_MODE", "").replace("online", ""):
        return f"WANDB_MODE={mode}"
    return "logged in" if is_logged_in() else "not logged in, so runs log offline: wandb login"
