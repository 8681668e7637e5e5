"""The logger for Weights & Biases (W&B)."""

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
    """Logs a run to Weights & Biases. conf/logger/wandb.yaml explains the options."""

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
        """The W&B project: `project` if it is set, else $WANDB_PROJECT, else the default."""
        return self.project or os.environ.get("WANDB_PROJECT") or "image-pipelines"

    def start(self, run: RunInfo) -> None:
        """Start or resume the W&B run, and send it any logged steps that it has missed."""
        tags = list(self.tags)
        if run.note:
            tags.append("sample-data")
        options = {
            "id": run.id,
            "dir": run.folder,
            "project": self.project_name,
            "entity": self.entity,
            "name": self.name or run.name,
            "group": self.group or run.group,
            "tags": tags,
            "notes": run.note,
            "config": run.config,
        }
        wandb_run = self._init_run(options)

        # After it is killed, a run repeats steps that W&B already has.
        if wandb_run.offline:
            last_sent_step = _find_last_offline_step(wandb_run)
        else:
            last_sent_step = wandb_run.summary.get("step", 0)
        folder = RunFolder(run.folder)
        self._state.update(run=wandb_run, info=run, folder=folder, last_sent_step=last_sent_step)

        wandb_run.define_metric("step")
        wandb_run.define_metric("*", step_metric="step")
        _log_resolved_groups(wandb_run, run.config)

        # W&B may also have missed steps, if its own process was killed first.
        for metrics in folder.read_history():
            step = metrics.pop("step")
            if step > last_sent_step:
                self.log(step, metrics, folder.read_pictures(step))

    def log(self, step: int, metrics: Mapping[str, float], pictures: Pictures) -> None:
        """Send one step's metrics and pictures, unless W&B had that step before the resume."""
        import wandb

        if step <= self._state["last_sent_step"]:
            return
        images = {
            f"pictures/{name}": wandb.Image(picture, masks=picture.info.get("masks"))
            for name, picture in pictures.items()
        }
        self._state["run"].log({"step": step, **metrics, **images})

    def log_mistakes(self, rows: Sequence[Mapping[str, Any]]) -> None:
        """Keep the rows as a W&B table, which `finish` sends after the results."""
        import wandb

        cells = [list({**row, "picture": wandb.Image(row["picture"])}.values()) for row in rows]
        self._state["mistakes"] = wandb.Table(list(rows[0]), cells)

    def finish(self, results: Mapping[str, Any]) -> None:
        """Send the results and close the W&B run, restarting W&B's process if it has died."""
        import wandb
        from wandb.sdk.mailbox import HandleAbandonedError, MailboxClosedError

        try:
            self._send_results_and_close(results)
        except (ConnectionError, HandleAbandonedError, MailboxClosedError):
            # Slurm's SIGTERM stops wandb-core too. A new process sends what the old one did not.
            with suppress(Exception, SystemExit):
                wandb.teardown()
            os.environ.pop("WANDB_SERVICE", None)
            self.start(self._state["info"])
            self._send_results_and_close(results)

    def __str__(self) -> str:
        """Return the logger's name, for messages."""
        return "W&B"

    @cached_property
    def _state(self) -> dict[str, Any]:
        """The state of the active run, which a frozen dataclass cannot keep in attributes."""
        return {}

    def _send_results_and_close(self, results: Mapping[str, Any]) -> None:
        """Send the best metrics, the mistakes and the model, and then close the W&B run.

        If anything is left to upload, log the `wandb sync` command that does it.
        """
        wandb_run = self._state.pop("run")
        status = results["status"]
        unsent_reason = "W&B is offline." if wandb_run.offline else None
        sync_command = f"wandb sync {shlex.quote(str(Path(wandb_run.dir).parent))}"
        try:
            best = results.get("best") or {}
            summary = {
                f"best/{name}": value
                for name, value in best.get("metrics", {}).items()
                if name.startswith("val/")
            }
            wandb_run.summary.update(summary)
            if status == "interrupted":
                wandb_run.mark_preempting()

            if table := self._state.pop("mistakes", None):
                send_table = partial(wandb_run.summary.update, {"mistakes": table})
                self._send_with_timeout("the table of mistakes", send_table)
            if self.log_model and status == "finished":
                artifact = _build_model_artifact(wandb_run.id, self._state["folder"])
                send_model = partial(wandb_run.log_artifact, artifact, aliases=["best"])
                self._send_with_timeout("the model", send_model)
        finally:
            try:
                wandb_run.finish(exit_code=0 if status == "finished" else 1)
            except TimeoutError:
                unsent_reason = f"W&B did not receive everything within {self.finish_timeout:g} s."
        if unsent_reason:
            log.info("%s To upload this run: %s", unsent_reason, sync_command)

    def _send_with_timeout(self, description: str, send: Callable[[], object]) -> None:
        """Call `send` in a thread, and log a warning if it does not succeed in time.

        The client contacts the service first, and would otherwise wait for a whole outage.
        """
        is_sent = threading.Event()

        def try_to_send() -> None:
            """Send the data, and signal success. Any error is ignored."""
            with suppress(Exception):
                send()
                is_sent.set()

        threading.Thread(target=try_to_send, daemon=True).start()
        if not is_sent.wait(self.finish_timeout / 4):
            log.warning(
                "W&B has not received %s, which may be only in the run folder.", description
            )

    def _init_run(self, options: dict[str, Any]) -> Any:
        """Return a run from `wandb.init`, which is offline if it cannot be started online."""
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
                wandb_run = wandb.init(mode="online", allow_val_change=True, **options)
                log.info("W&B: %s", wandb_run.url)
                return wandb_run
            except Exception as error:  # The client's errors have no common type.
                log.warning("This run is logged offline: %s", _describe_start_failure(error))
                options["id"] += "-offline"  # The client never frees the id of a failed start.
        return wandb.init(mode="offline", **options)


def is_logged_in() -> bool:
    """Return whether W&B has an API key, and WANDB_MODE allows it to go online."""
    import wandb

    if os.environ.get("WANDB_MODE") in ("offline", "dryrun", "disabled"):
        return False
    return bool(wandb.login(prompt=False, verify=False))


def describe_login_state() -> str:
    """Return a few words on whether runs will log to W&B online, for `pipelines doctor`."""
    mode = os.environ.get("WANDB_MODE", "").replace("online", "")
    if mode:
        return f"WANDB_MODE={mode}"
    if is_logged_in():
        return "logged in"
    return "not logged in, so runs log offline. To log in: wandb login"


def _log_resolved_groups(wandb_run: Any, config: dict[str, Any]) -> None:
    """Log, under `resolved`, the settings of each config group that W&B has only by name.

    A sweep's agent sets a group such as `aug` to its name, and W&B keeps the agent's value.
    """
    resolved_groups = {
        key: value
        for key, value in config.items()
        if isinstance(value, dict) and isinstance(wandb_run.config.get(key), str)
    }
    if resolved_groups:
        wandb_run.config.update({"resolved": resolved_groups}, allow_val_change=True)


def _describe_start_failure(error: Exception) -> str:
    """Return a message that says why W&B could not start a run online."""
    if http_status := re.search(r"\b40[13]\b", str(error)):
        return f"W&B denied access ({http_status[0]}). Check `wandb login` and logger.entity."
    first_line = str(error).partition("\n")[0]
    return f"W&B cannot be reached. {first_line[:300]}"


def _find_last_offline_step(offline_run: Any) -> int:
    """Return the last step in the earlier W&B folders of this run, or 0 if there is none.

    W&B's own reader is asked, because its files can lose their last rows when it is killed.
    """
    current_folder = Path(offline_run.dir).parent
    steps = [0]
    for earlier_folder in set(current_folder.parent.glob("*run-*-*")) - {current_folder}:
        command = [sys.executable, "-m", "wandb", "leet", "summary", str(earlier_folder)]
        output = subprocess.run(command, capture_output=True).stdout
        if output:
            steps.append(json.loads(output).get("summary", {}).get("step", 0))
    return max(steps)


def _build_model_artifact(run_id: str, folder: RunFolder) -> Any:
    """Return a W&B artifact of the best checkpoint and the other files that using it needs."""
    import wandb

    artifact = wandb.Artifact(f"model-{run_id}", type="model")
    paths = [
        folder.find_checkpoint(None),
        *filter(Path.exists, [folder.frozen_weights_path]),
        folder.config_path,
        folder.path / "run.json",
        folder.examples_path,
        *folder.list_parent_examples_paths(),
        *folder.assets_dir.glob("*"),
        *filter(Path.is_file, folder.model_files_dir.rglob("*")),
    ]
    for path in paths:
        artifact.add_file(str(path), path.relative_to(folder.path).as_posix())
    return artifact
