"""One training job: starting or resuming a run, and recording its outcome however it finishes."""

import os
import secrets
import shlex
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pipelines.config import Config, Origin, composing, saved
from pipelines.core import UserError, log, logs, runtime, signals
from pipelines.core.workers import ClusterConfig
from pipelines.data.splits.holdout import SplitAssignment
from pipelines.io import storage
from pipelines.io.roots import list_roots
from pipelines.runs.examples_file import RunExamples, write_parents
from pipelines.runs.experiment import Experiment, uses_sample
from pipelines.tracking import Logger, RunInfo
from pipelines.tracking.provenance import collect_provenance
from pipelines.tracking.run_folder import RunFolder
from pipelines.tracking.tracker import Tracker
from pipelines.tracking.validation_sets import summarize_examples

if TYPE_CHECKING:
    from pipelines.runs.setup import PreparedTrainer

SAVED_ORIGIN_FIELDS = ("overrides", "choices", "import_path", "sweep", "searches")


def run_job(folder: Path, config: Config, origin: Origin) -> Path:
    """Start or resume the run in a folder, train it to the end, and return the run's folder.

    That is `folder`, except for a requeued trial of a W&B sweep, which resumes in its first folder.
    """
    trial_folder = None if origin.sweep else _find_requeued_trial(folder)
    if trial_folder:
        folder = trial_folder
        config = config | {"resume": "auto"}
        origin = replace(origin, names_folder=True)

    run = RunFolder(folder)
    composing.extend_import_path(origin.import_path)
    _check_request(folder, config, origin)

    is_multi_worker = config["trainer"].get("strategy") == "multi_worker"
    is_chief = not is_multi_worker or ClusterConfig.from_environment().rank == 0
    with ExitStack() as stack:
        if is_chief:
            run.check_safe_to_write()
            stack.enter_context(run.lock())

        final_config = _merge_with_saved_config(run, config, origin) if run.has_progress else config
        if final_config is None:
            log.info("%s has finished. To extend it, raise trainer.epochs or max_steps.", folder)
            return folder

        job = Job(run, final_config, origin, is_chief)
        stack.enter_context(signals.handle_stop_signals(job.stop_request))
        if is_chief:
            stack.enter_context(logs.log_to_file(run.log_path))
            job.train_and_record()
        else:
            job.train()
    return folder


def _check_request(folder: Path, config: Config, origin: Origin) -> None:
    """Raise UserError if resume=, repeat=, the folder or a setting is invalid. Write nothing."""
    if config["resume"] not in (None, "auto"):
        raise UserError("Give resume=RUN_FOLDER on the command line, and without -m.")
    if config.get("repeat"):
        raise UserError("Give repeat=RUN_FOLDER on the command line, and without resume=FOLDER.")

    data_roots = list_roots(config["dataset"].get("root"))
    if any(Path(root).resolve() == folder.resolve() for root in data_roots):
        raise UserError(f"{folder} is the data's root. Give the run a folder of its own.")

    if not origin.names_folder:
        if config["resume"]:
            raise UserError("resume=auto needs a fixed folder. Add hydra.run.dir=FOLDER.")
        # The settings are checked early, so that a typo leaves no run behind in outputs/.
        Experiment(config).check_root()


def _find_requeued_trial(folder: Path) -> Path | None:
    """Return the folder in which this trial of a W&B sweep ran before, or None if it is new.

    A W&B agent runs a preempted trial's command again, with the same id but a new folder.
    """
    run_id = _get_agent_run_id()
    if not run_id:
        return None

    record_paths = [*folder.parent.glob("*/run.json"), *Path.cwd().glob("outputs/*/*/run.json")]
    for path in sorted(record_paths):
        run = RunFolder(path.parent)
        with suppress(UserError):
            if run.read_record().get("id") == run_id:
                return run.path
    return None


def _merge_with_saved_config(run: RunFolder, config: Config, origin: Origin) -> Config | None:
    """Return the config with which a started run resumes, or None if it has nothing left to do.

    Raise UserError if resuming was not asked for, or if `config` would make it a different run.
    """
    RunFolder.from_existing(run.path)  # This raises an error if the folder is not a run.
    if config["resume"] is None:
        raise UserError(f"{run.path} holds a run. Add resume=auto, or name another folder.")

    saved_config = saved.read_config(run)
    merged_config = saved.apply_resume_changes(saved_config, config, origin.overrides)
    has_finished = run.read_results().get("status") == "finished"
    if has_finished and saved.has_same_run_length(saved_config, merged_config):
        return None
    return merged_config


class Job:
    """Trains one run in this process. Of several workers, only the chief writes the run folder."""

    def __init__(self, run: RunFolder, config: Config, origin: Origin, is_chief: bool) -> None:
        """Set up a training job in a run folder, and note whether it resumes that run."""
        self.run = run
        self.config = config
        self.origin = origin
        self.is_chief = is_chief
        self.stop_request = signals.StopRequest()
        self.is_resuming = run.has_progress
        self.record = run.read_record() if config["resume"] else {}
        self.tracker = Tracker(run)
        self.has_started = False
        self.start_time = time.monotonic()

    def train_and_record(self) -> None:
        """Train, and record in results.json whether the run finished, failed or was interrupted."""
        if not self.is_resuming:
            run_id = self.record.get("id") or _get_agent_run_id() or secrets.token_hex(6)
            self.record = {"id": run_id, **collect_provenance()}
            self._write_config_and_record()
            self.run.write_results(_make_initial_results(self.config))
        log.info("Run folder: %s", self.run.path)

        try:
            self.train()
        except KeyboardInterrupt:
            self._finish("interrupted")
            quoted_path = shlex.quote(str(self.run.path))
            log.warning("Interrupted. To resume: pipelines train resume=%s", quoted_path)
            raise
        except Exception as error:
            is_user_error = isinstance(error, UserError)
            log.error("%s", error, exc_info=not is_user_error, extra=logs.FILE_ONLY)
            message = str(error) if is_user_error else f"{type(error).__name__}: {error}"
            self._finish("failed", message)
            raise
        self._finish("finished")

    def train(self) -> None:
        """Start TensorFlow, build the trainer, and train to the last step."""
        experiment = Experiment(self.config)
        experiment.check_root()
        self._start_tensorflow(experiment)
        from pipelines.runs import setup

        with setup.explain_device_errors(experiment), ExitStack() as stack:
            logger = experiment.build_logger()
            is_search = self.origin.searches or "WANDB_SWEEP_ID" in os.environ
            prepared = setup.prepare_trainer(experiment, self.run, self.is_resuming, is_search)
            trainer = prepared.trainer
            stack.enter_context(closing(trainer.pipeline))
            stack.enter_context(trainer.pipeline.unwrap_errors())
            if self.origin.repeats and not self.is_resuming:
                repeated_run = RunFolder(Path(self.origin.repeats))
                setup.warn_if_data_changed(repeated_run, trainer.pipeline.data, self.config)

            if self.is_chief:
                self._record_data_and_model(prepared)
            if experiment.trainer.minutes and not self.is_resuming:
                steps = trainer.fit_length_to_minutes(experiment.trainer.minutes, self.start_time)
                self.record |= {"steps": steps, "evaluate_every": trainer.intervals.evaluate_every}
            if self.is_chief:
                goal = {"objective": trainer.task.objective, "direction": trainer.task.direction}
                self._start_tracking(experiment, trainer.state.to_results() | goal, logger)

            trainer.train(self.tracker if self.is_chief else None, self.stop_request)

        if self.is_chief:
            self.run.update_results(
                **trainer.state.to_results(), stopped_early=trainer.stopped_early
            )
            _log_final_summary(self.run)

    def _record_data_and_model(self, prepared: "PreparedTrainer") -> None:
        """Save what is needed to use the run later without its data, and add it to `self.record`.

        That is the lists of examples, the schema, a pretrained network's files and the assets.
        """
        from pipelines.models import Backbone

        trainer = prepared.trainer
        data = trainer.pipeline.data
        if not self.is_resuming or "data" not in self.record:
            assignment = SplitAssignment(data.splits, data.val_from, "")
            examples = prepared.resumed_examples or RunExamples.from_data(data, assignment)
            self.record["data"] = examples.write(self.run.examples_path)
            self.record["validation"] = summarize_examples(self.run.examples_path, self.config)
        if not self.is_resuming:
            self.record["parents"] = write_parents(self.run, prepared.parent_examples)

        self.record.pop("fingerprint", None)  # Only format 1 has this key.
        self.record["schema"] = asdict(trainer.pipeline.schema)
        self.record["keeps_best"] = trainer.keeps_best
        self.record["wording"] = data.table.table_conventions
        self.record["precision"] = trainer.settings.precision

        backbone = getattr(trainer.task, "model", None)
        if isinstance(backbone, Backbone):
            pretrained = backbone.save_files(self.run.model_files_dir)
            if pretrained:
                if self.is_resuming:
                    # A run that predates this key cannot tell which revision it started from.
                    pretrained = pretrained | {"revision": None}
                self.record.setdefault("pretrained", pretrained)

        for name in data.dataset.asset_files:
            if (data.root / name).exists():
                storage.copy_file(data.root / name, self.run.assets_dir / name)

    def _start_tensorflow(self, experiment: Experiment) -> None:
        """Start TensorFlow with the run's numerics, and warn if it is running with others."""
        settings = experiment.trainer
        requested = experiment.choose_numerics()
        if self.is_resuming:
            requested = runtime.Numerics(**self.record["numerics"])

        actual = runtime.start(requested, settings.cpu_devices)
        if actual != requested and (self.is_resuming or settings.threads):
            log.warning(
                "TensorFlow was already running, with %s rather than %s.", actual, requested
            )
        self.record.setdefault("numerics", asdict(actual))

    def _start_tracking(
        self, experiment: Experiment, progress: Config, logger: Logger | None
    ) -> None:
        """Reset the run folder to the step in `progress`, mark it running, and start the logger."""
        self.has_started = True
        self._write_config_and_record()
        self.run.rewind(progress["step"])
        note = experiment.sample_note if uses_sample(self.config) else None
        self.run.write_results(_make_initial_results(self.config) | progress | {"note": note})

        choices = self.origin.choices
        name = self.run.path.name
        if not self.origin.sweep:
            name = f"{choices.get('dataset')}-{choices.get('aug')}-{name}"
        info = RunInfo(
            folder=self.run.path,
            id=self.record["id"],
            name=name,
            group=self.origin.sweep,
            config=self.config | {"choices": choices},
            note=note,
        )
        self.tracker.start(logger, info)

    def _write_config_and_record(self) -> None:
        """Write the config to .hydra/, and `self.record` to run.json."""
        self.record["origin"] = {key: getattr(self.origin, key) for key in SAVED_ORIGIN_FIELDS}
        if not self.is_resuming:
            self.run.write_record(self.record)  # run.json marks the folder as belonging to a run.
        saved.write_config(self.run, self.config, self.origin)
        # The record comes last, because its format number says that the config has been migrated.
        self.run.write_record(self.record)

    def _finish(self, status: str, error: str | None = None) -> None:
        """Write the final status to results.json, and close the logger."""
        self.stop_request.is_deferred = True
        # A resume that fails before training starts leaves the run's earlier results as they are.
        if self.has_started or not self.is_resuming:
            self.run.update_results(status=status, error=error)
        self.tracker.finish()


def _make_initial_results(config: Config) -> Config:
    """Return the contents of results.json for a run that has not taken a step yet."""
    return {
        "status": "running",
        "step": 0,
        "data": "sample" if uses_sample(config) else "user",
        "objective": config["task"].get("objective"),
        "direction": config["task"].get("direction"),
        "metrics": {},
        "best": None,
    }


def _log_final_summary(run: RunFolder) -> None:
    """Log a finished run's best score and interval, its skipped examples and its folder."""
    results = run.read_results()
    best = results["best"]
    if best:
        if not run.keeps_best:
            label = "Last"
        elif results["direction"] == "maximize":
            label = "Highest"
        else:
            label = "Lowest"
        objective = results["objective"]
        value = best["metrics"][objective]
        baseline = results["metrics"].get(objective.replace("val/", "baseline/"))
        baseline_text = "" if baseline is None else f" (baseline {baseline:.4g})"
        log.info("%s %s %.4g%s, at step %d.", label, objective, value, baseline_text, best["step"])
        if f"{objective}_low" in best["metrics"]:
            bounds = (best["metrics"][f"{objective}_{end}"] for end in ("low", "high"))
            log.info("Its 95%% interval is %.4g to %.4g.", *bounds)
        elif results.get("no_interval"):
            log.info("It has no interval, because %s.", results["no_interval"])

    if results["bad_examples"]:
        log.warning("%d bad examples were skipped; the log names them.", results["bad_examples"])
    log.info("Finished: %s", run.path)


def _get_agent_run_id() -> str | None:
    """Return the run id that a W&B sweep agent assigned, or None if no agent started this job."""
    return os.environ.get("WANDB_RUN_ID") if "WANDB_SWEEP_ID" in os.environ else None
