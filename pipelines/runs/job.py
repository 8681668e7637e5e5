"""One run in its folder: starting or going on, and leaving true results however it ends."""

import os
import secrets
import shlex
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pipelines.config import Config, Origin, composing, saved
from pipelines.core import UserError, log, logs, runtime, signals
from pipelines.core.workers import Workers
from pipelines.data.splits.holdout import Division
from pipelines.io import storage
from pipelines.runs.examples_file import RunExamples, write_parents
from pipelines.runs.experiment import Experiment, uses_sample
from pipelines.tracking import Logger, RunInfo
from pipelines.tracking.provenance import provenance
from pipelines.tracking.run_folder import RunFolder
from pipelines.tracking.tracker import Tracker

if TYPE_CHECKING:
    from pipelines.runs.setup import ReadyTrainer


def run_job(folder: Path, config: Config, origin: Origin) -> Path:
    """Returns the run's folder."""
    if not origin.sweep and (trial := _requeued_trial(folder)):
        folder, config = trial, config | {"resume": "auto"}
        origin = replace(origin, names_folder=True)
    run = RunFolder(folder)
    composing.extend_import_path(origin.import_path)
    if config["resume"] not in (None, "auto"):
        raise UserError("Give resume=RUN_FOLDER on the command line, and without -m.")
    if config.get("repeat"):
        raise UserError("Give repeat=RUN_FOLDER on the command line, and without resume=FOLDER.")
    if (root := config["dataset"].get("root")) and Path(root).resolve() == folder.resolve():
        raise UserError(f"{folder} is the data's root. Give the run a folder of its own.")
    if not origin.names_folder:  # a typo should leave no run in outputs/
        if config["resume"]:
            raise UserError("resume=auto needs a fixed folder. Add hydra.run.dir=FOLDER.")
        Experiment(config).check_root()
    is_alone = config["trainer"].get("strategy") != "multi_worker"
    is_chief = is_alone or Workers.from_environment().rank == 0
    with ExitStack() as stack:
        if is_chief:
            run.require_own()
            stack.enter_context(run.locked())
        final = _continued(run, config, origin) if run.has_progress else config
        if final is None:
            log.info("%s has finished. To extend it, raise trainer.epochs or max_steps.", folder)
            return folder
        job = Job(run, final, origin, is_chief)
        stack.enter_context(signals.handling(job.stop))
        if is_chief:
            stack.enter_context(logs.to_file(run.log))
            job.train_and_record()
        else:
            job.train()
    return folder


def _requeued_trial(folder: Path) -> Path | None:
    """A W&B agent runs a preempted trial's command again, with the same id and a new folder."""
    if chosen := _agents_id():
        near = (*folder.parent.glob("*/run.json"), *Path.cwd().glob("outputs/*/*/run.json"))
        for run in (RunFolder(path.parent) for path in sorted(near)):
            with suppress(UserError):
                if run.record().get("id") == chosen:
                    return run.path
    return None


def _continued(run: RunFolder, config: Config, origin: Origin) -> Config | None:
    """The config with which a run that has begun goes on. None if it has nothing left to do."""
    RunFolder.existing(run.path)
    if config["resume"] is None:
        raise UserError(f"{run.path} holds a run. Add resume=auto, or name another folder.")
    before = saved.read_config(run)
    config = saved.continued(before, config, origin.overrides)
    is_done = run.results().get("status") == "finished" and saved.same_length(before, config)
    return None if is_done else config


class Job:
    def __init__(self, run: RunFolder, config: Config, origin: Origin, is_chief: bool) -> None:
        self.run, self.config, self.origin, self.is_chief = run, config, origin, is_chief
        self.stop = signals.StopRequest()
        self.resuming = run.has_progress
        self.record = run.record() if config["resume"] else {}
        self.tracker = Tracker(run)
        self.has_begun = False

    def train_and_record(self) -> None:
        if not self.resuming:
            own = self.record.get("id") or _agents_id() or secrets.token_hex(6)
            self.record = {"id": own, **provenance()}
            self._write_settings()
            self.run.write_results(_first_results(self.config))
        log.info("Run folder: %s", self.run.path)
        try:
            self.train()
        except KeyboardInterrupt:
            self._close("interrupted")
            place = shlex.quote(str(self.run.path))
            log.warning("Interrupted. To go on: pipelines train resume=%s", place)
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
        self._start_tensorflow(experiment)
        from pipelines.runs import setup

        with setup.plain_device_errors(experiment):
            logger = experiment.logger()
            searches = self.origin.searches or "WANDB_SWEEP_ID" in os.environ
            ready = setup.ready_trainer(experiment, self.run, self.resuming, searches)
            trainer = ready.trainer
            if self.origin.repeats and not self.resuming:
                first = RunFolder(Path(self.origin.repeats))
                setup.tell_of_changes(first, trainer.pipeline.data, self.config)
            if self.is_chief:
                self._note_data(ready)
                aim = {"objective": trainer.task.objective, "direction": trainer.task.direction}
                self._begin(experiment, trainer.state.results() | aim, logger)
            with closing(trainer.pipeline), trainer.pipeline.plain_errors():
                trainer.train(self.tracker if self.is_chief else None, self.stop)
        if self.is_chief:
            self.run.update_results(**trainer.state.results(), stopped_early=trainer.stopped_early)
            _conclude(self.run)

    def _note_data(self, ready: "ReadyTrainer") -> None:
        from pipelines.models import Backbone

        trainer, data = ready.trainer, ready.trainer.pipeline.data
        if not self.resuming or "data" not in self.record:
            division = Division(data.splits, data.val_from, "")
            examples = ready.began_with or RunExamples.of(data, division)
            self.record["data"] = examples.write(self.run.examples)
        if not self.resuming:
            self.record["parents"] = write_parents(self.run, ready.parents)
        self.record.pop("fingerprint", None)  # of format 1
        self.record |= {"schema": asdict(trainer.pipeline.schema), "keeps_best": trainer.keeps_best}
        self.record["wording"] = data.table.wording
        self.record["precision"] = trainer.settings.precision
        backbone = getattr(trainer.task, "model", None)
        if isinstance(backbone, Backbone) and (origin := backbone.save_files(self.run.model_files)):
            # A run from before this record cannot say any more which revision it began from.
            self.record.setdefault(
                "pretrained", origin | {"revision": None} if self.resuming else origin
            )
        for name in data.dataset.asset_files:
            if (data.root / name).exists():
                storage.copy(data.root / name, self.run.assets / name)

    def _start_tensorflow(self, experiment: Experiment) -> None:
        settings = experiment.trainer
        wanted = experiment.numerics()
        if self.resuming:
            wanted = runtime.Numerics(**self.record["numerics"])
        found = runtime.start(wanted, settings.cpu_devices)
        if found != wanted and (self.resuming or settings.threads):
            log.warning("TensorFlow was already running, with %s rather than %s.", found, wanted)
        self.record.setdefault("numerics", asdict(found))

    def _begin(self, experiment: Experiment, progress: Config, logger: Logger | None) -> None:
        self.has_begun = True
        self._write_settings()
        self.run.rewind(progress["step"])
        note = experiment.sample_note if uses_sample(self.config) else None
        self.run.write_results(_first_results(self.config) | progress | {"note": note})
        choices, name, sweep = self.origin.choices, self.run.path.name, self.origin.sweep
        info = RunInfo(
            folder=self.run.path,
            id=self.record["id"],
            name=name if sweep else f"{choices.get('dataset')}-{choices.get('aug')}-{name}",
            group=sweep,
            config=self.config | {"choices": choices},
            note=note,
        )
        self.tracker.start(logger, info)

    def _write_settings(self) -> None:
        kept = ("overrides", "choices", "import_path", "sweep", "searches")
        self.record["origin"] = {key: getattr(self.origin, key) for key in kept}
        if not self.resuming:  # which claims the folder
            self.run.write_record(self.record)
        saved.write_config(self.run, self.config, self.origin)
        self.run.write_record(self.record)  # last, as its format says that the config is migrated

    def _close(self, status: str, error: str | None = None) -> None:
        self.stop.deferred = True
        # A run with progress keeps its results until it is sure to go on.
        if self.has_begun or not self.resuming:
            self.run.update_results(status=status, error=error)
        self.tracker.finish()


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
        extreme = extreme if run.keeps_best else "Last"
        log.info("%s %s %.4g%s, at step %d.", extreme, objective, value, against, best["step"])
    if bad := results["bad_examples"]:
        log.warning("%d bad examples were skipped; the log names them.", bad)
    log.info("Finished: %s", run.path)


def _agents_id() -> str | None:
    return os.environ.get("WANDB_RUN_ID") if "WANDB_SWEEP_ID" in os.environ else None
