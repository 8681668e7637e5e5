"""One run in its folder: starting or going on, and leaving a true account however it ends."""

import json
import logging
import os
import secrets
import shlex
from dataclasses import asdict, replace
from pathlib import Path

from pipelines import interruption, logs, runtime
from pipelines.config import Config, composing, grammar, saved
from pipelines.config.experiment import Experiment, uses_sample
from pipelines.config.saved import Origin
from pipelines.errors import UserError
from pipelines.tracking.provenance import provenance
from pipelines.tracking.run_folder import RunFolder
from pipelines.tracking.tracker import Tracker
from pipelines.tracking.wandb_logger import WandbRun

log = logging.getLogger(__name__)
SELECTS_ON_TEST = (
    "The test files serve as val, and this run selects on them. "
    "For an unbiased test figure, set dataset.val_fraction=0.1."
)


def resume(folder: str, overrides: list[str]) -> None:
    run = RunFolder.existing(folder)
    earlier = Origin(**run.record().get("origin", {}))
    wanted = saved.read_config(run, overrides, earlier.choices)
    config = saved.continued(saved.read_config(run), wanted, overrides)
    added = [each for each in overrides if grammar.key_of(each) in saved.LENGTH]
    origin = replace(earlier, overrides=earlier.overrides + added)
    run_job(run.path, config | {"resume": "auto"}, origin)


def run_job(folder: Path, config: Config, origin: Origin) -> None:
    run = RunFolder(folder)
    composing.extend_import_path(origin.import_path)
    if config["resume"] not in (None, "auto"):
        raise UserError("Give resume=RUN_FOLDER on the command line, and without -m.")
    status = run.results().get("status") if run.is_run else None
    # Before its first checkpoint, a run holds nothing that a fresh start would lose.
    if run.can_resume or run.checkpoint("best").exists() or status == "finished":
        RunFolder.existing(folder)
        if config["resume"] is None:
            raise UserError(f"{folder} holds a run. Add resume=auto, or name another folder.")
        before = saved.read_config(run)
        config = saved.continued(before, config, origin.overrides)
        if status == "finished" and saved.same_length(before, config):
            log.info("%s has finished. To extend it, raise trainer.epochs or max_steps.", folder)
            return
        if not run.can_resume and status in ("finished", None):
            raise UserError(f"{folder} has no last checkpoint to go on from. Use init_from.")
    job = Job(run, config, origin)
    with interruption.handling(job.stop):
        if job.is_chief:
            run.require_own()
            with run.locked(), logs.to_file(run.log):
                job.run_and_account()
        else:
            job.train()


class Job:
    def __init__(self, run: RunFolder, config: Config, origin: Origin) -> None:
        self.run = run
        self.config = config
        self.origin = origin
        self.stop = interruption.StopRequest()
        self.is_chief = config["trainer"].get("strategy") != "multi_worker" or _is_first_worker()
        self.resuming = run.can_resume
        self.record = run.record() if config["resume"] else {}
        # A run that has begun keeps its account until it is sure to go on.
        self.owns_account = not self.resuming
        self.wandb: WandbRun | None = None

    def run_and_account(self) -> None:
        if not self.resuming:
            self.record = {"id": self.record.get("id") or _new_id(), **provenance()}
            self._write_settings()
            self.run.write_results(_first_results(self.config))
        log.info("Run folder: %s", self.run.path)
        try:
            self.train()
        except KeyboardInterrupt:
            self._close("interrupted")
            log.warning(
                "Interrupted. To go on: pipelines train resume=%s", shlex.quote(str(self.run.path))
            )
            raise
        except Exception as error:
            expected = isinstance(error, UserError)
            log.error("%s", error, exc_info=not expected, extra=logs.FILE_ONLY)
            self._close("failed", str(error) if expected else f"{type(error).__name__}: {error}")
            raise
        self._close("finished")

    def train(self) -> None:
        experiment = Experiment(self.config)
        experiment.check_root()
        parts = experiment.trainer.accumulate * experiment.trainer.cpu_devices
        single_images = experiment.basics.batch_size <= parts
        numerics = runtime.Numerics.choose(experiment.trainer.threads, single_images)
        if self.resuming:
            numerics = runtime.Numerics(**self.record["numerics"])
        self.record["numerics"] = asdict(numerics)
        runtime.start(numerics, experiment.trainer.cpu_devices)
        from pipelines.runs import setup

        with setup.plain_device_errors(experiment):
            trainer = setup.ready_trainer(experiment, self.run, self.record, self.resuming)
            selects = experiment.trainer.patience or self.origin.sweep
            if selects and trainer.pipeline.data.val_is_test:
                log.warning(SELECTS_ON_TEST)
            tracker = None
            if self.is_chief:
                setup.keep_with_run(trainer.pipeline, self.run)
                tracker = self._begin(experiment, trainer.standing.results())
            with trainer.pipeline.plain_errors():
                trainer.train(tracker, self.stop)
        if tracker:
            self.run.update_results(
                **trainer.standing.results(), stopped_early=trainer.stopped_early
            )
            _conclude(self.run)

    def _begin(self, experiment: Experiment, standing: Config) -> Tracker:
        self.owns_account = True
        self._write_settings()
        self.run.rewind(standing["step"])
        note = experiment.sample_note if uses_sample(self.config) else None
        self.run.write_results(_first_results(self.config) | standing | {"note": note})
        if experiment.logger:
            choices = self.origin.choices
            plain_name = f"{choices.get('dataset')}-{choices.get('aug')}-{self.run.path.name}"
            self.wandb = WandbRun(
                experiment.logger,
                self.run,
                run_id=self.record["id"],
                name=self.run.path.name if self.origin.sweep else plain_name,
                group=self.origin.sweep,
                config=self.config | {"choices": choices},
                tags=["sample-data"] if note else [],
                notes=note,
            )
        return Tracker(self.run, self.wandb)

    def _write_settings(self) -> None:
        self.record["origin"] = {k: v for k, v in asdict(self.origin).items() if k != "hydra"}
        self.run.write_record(self.record)
        saved.write_config(self.run, self.config, self.origin)

    def _close(self, status: str, error: str | None = None) -> None:
        self.stop.deferred = True
        if self.owns_account:
            self.run.update_results(status=status, error=error)
        if self.wandb:
            self.wandb.finish()


def _first_results(config: Config) -> Config:
    return {
        "status": "running",
        "step": 0,
        "data": "sample" if uses_sample(config) else "user",
        "objective": config["task"].get("objective"),
        "direction": config["task"].get("direction"),
        "metrics": {},
        "best": None,
    }


def _conclude(run: RunFolder) -> None:
    results = run.results()
    if best := results["best"]:
        objective = results["objective"]
        baseline = results["metrics"].get(objective.replace("val/", "baseline/"))
        against = "" if baseline is None else f" (baseline {baseline:.4g})"
        value = best["metrics"][objective]
        extreme = "Highest" if results["direction"] == "maximize" else "Lowest"
        log.info("%s %s %.4g%s, at step %d.", extreme, objective, value, against, best["step"])
    if bad := results["bad_examples"]:
        log.warning("%d bad examples were skipped; the log names them.", bad)
    log.info("Finished: %s", run.path)


def _new_id() -> str:
    """A W&B sweep's agent chooses the run's id."""
    chosen = os.environ.get("WANDB_RUN_ID") if "WANDB_SWEEP_ID" in os.environ else None
    return chosen or secrets.token_hex(6)


def _is_first_worker() -> bool:
    if "TF_CONFIG" not in os.environ:
        return os.environ.get("SLURM_PROCID", "0") == "0"
    try:
        settings = json.loads(os.environ["TF_CONFIG"])
        first = "chief" if "chief" in settings["cluster"] else "worker"
        return (settings["task"]["type"], int(settings["task"]["index"])) == (first, 0)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"TF_CONFIG must be JSON with a cluster and a task: {error}") from error
