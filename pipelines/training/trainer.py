"""The training loop, which takes the steps, and logs, evaluates and saves when each is due."""

import math
import signal
import time
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from typing import cast

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from pipelines.core import UserError, format_suggestion, log
from pipelines.core.settings import TrainerSettings
from pipelines.core.signals import Interrupted, StopRequest
from pipelines.core.terminal import Progress
from pipelines.loading.pipeline import Pipeline
from pipelines.pictures.examples import draw_example, unbatch
from pipelines.pictures.grid import draw_grid
from pipelines.tasks import Task
from pipelines.tasks.headed import PooledTask
from pipelines.tracking.tracker import Tracker
from pipelines.training.checkpoints import Checkpoint, CheckpointWriter, TrainerState
from pipelines.training.cluster import Cluster
from pipelines.training.evaluation import Evaluation, Evaluator
from pipelines.training.features import FeatureCache
from pipelines.training.final_review import write_final_review
from pipelines.training.intervals import Intervals, count_steps
from pipelines.training.learner import Learner
from pipelines.training.optimizers import LearningRate, Optimizer, Schedule
from pipelines.training.pace import MAX_TRIAL_SECONDS, TRIAL_FRACTION, Pace, format_duration
from pipelines.training.speed import Profiler, Throughput
from pipelines.training.train_step import StepResults, TrainStep


@dataclass(eq=False)
class Trainer:
    """Train a task's networks, with validation, checkpoints, early stopping and logging.

    Call `measure_baselines` for a new run, or `restore` for one that resumes, and then `train`.
    """

    task: Task
    pipeline: Pipeline
    optimizer: Optimizer
    schedule: Schedule
    cluster: Cluster
    settings: TrainerSettings

    def __post_init__(self) -> None:
        """Build the optimizers, the training step and the evaluator."""
        task = self.task
        pipeline = self.pipeline
        cluster = self.cluster
        settings = self.settings

        self.state = TrainerState()
        # The test split must not choose a checkpoint. If validation uses it, each evaluation
        # simply replaces the one before, unless trainer.patience is set.
        self.keeps_best = not pipeline.data.val_is_test or bool(settings.patience)

        with cluster.strategy.scope():
            self.rate_schedule = LearningRate(self.schedule, self.optimizer.learning_rate, 1)
            task.prepare_to_train()
            self.learners = self._build_learners()
        self._main_learner = next(iter(self.learners.values()))
        self.set_length(count_steps(settings, pipeline.steps_per_epoch, pipeline.count("train")))

        self.feature_cache = None
        if task.caches_features:
            self.feature_cache = FeatureCache(
                cast(PooledTask, task), pipeline, cluster, settings.deterministic
            )
        self.train_step = TrainStep(
            task, self.learners, pipeline, cluster, settings, self.feature_cache
        )

        self.evaluator = None
        if "val" in pipeline.data.splits:
            self.evaluator = Evaluator(task, pipeline, cluster, "val", settings)
        self._writer: CheckpointWriter | None = None

        # Any layer that is built from here on is used only for evaluation.
        keras.config.set_dtype_policy("float32")
        task.adapt_to_data(pipeline)
        self.state.tuned = task.tuned

    def _build_learners(self) -> dict[str, Learner]:
        """Return a Learner for each network, by name. Only the main one keeps a moving average."""
        learners = {}
        for name, network in self.task.networks.items():
            average_decay = self.settings.average_decay if network is self.task.network else None
            optimizer = self.optimizer.build(self.rate_schedule)
            learners[name] = Learner(
                network, optimizer, self.settings, self.task.get_learning_rate_scale, average_decay
            )
        return learners

    def set_length(self, total_steps: int) -> None:
        """Set the number of steps of the run, and of its learning rate schedule."""
        steps_per_epoch = self.pipeline.steps_per_epoch
        self.intervals = Intervals(
            self.settings, total_steps, steps_per_epoch, self.cluster.has_gpu
        )
        self.rate_schedule.set_length(total_steps)

    def fit_length_to_minutes(self, minutes: float, start_time: float) -> int:
        """Set and return the number of steps with which a new run ends these minutes after a time.

        A few steps are timed and then undone, so the run is exactly that of trainer.max_steps.
        """
        self._prepare_to_train()
        variables = tf.nest.flatten([item.collect_variables() for item in self.learners.values()])
        initial_values = [variable.numpy() for variable in variables]

        trial_seconds = min(TRIAL_FRACTION * 60 * minutes, MAX_TRIAL_SECONDS)
        throughput = Throughput(self.pipeline.batch_size, trial_seconds)
        step_count = self.intervals.steps_per_call
        while not all(self.cluster.gather(throughput.step_seconds)):
            call_time = time.perf_counter()
            self.train_step.run(0, step_count)
            throughput.add(step_count, time.perf_counter() - call_time, idle_seconds=0)
        for variable, value in zip(variables, initial_values, strict=True):
            variable.assign(value)

        steps = self._measure_pace(throughput).count_steps(minutes, time.monotonic() - start_time)
        self.set_length(min(self.cluster.gather(steps)))
        return self.intervals.total_steps

    def _measure_pace(self, throughput: Throughput) -> Pace:
        """Return the run's pace, from the timed steps and from one validation batch."""
        validation_seconds = self.evaluator.estimate_seconds() if self.evaluator else 0.0
        return Pace(throughput.step_seconds, validation_seconds, self.intervals.evaluate_every)

    def _log_duration(self, throughput: Throughput) -> None:
        """Log the run's length, and how much longer it will take."""
        total_steps = self.intervals.total_steps
        seconds = self._measure_pace(throughput).estimate_seconds(total_steps - self.state.step)
        log.info(
            "Training for %s steps (%g epochs) will take about %s more.",
            f"{total_steps:,}",
            round(total_steps / self.pipeline.steps_per_epoch, 1),
            format_duration(seconds),
        )

    def measure_baselines(self) -> None:
        """Evaluate the task's baselines on the validation split, and keep them in the state.

        This also rejects a task.objective that is not a metric, before any step is taken.
        """
        if not self.evaluator:
            return
        baselines = self.evaluator.evaluate_baselines()
        self.state.baselines = baselines

        metrics = self.task.build_metrics()
        known_names = {f"val/{metric.name}" for metric in metrics if metric.direction}
        known_names |= {name.replace("baseline/", "val/") for name in baselines}
        if self.task.objective not in known_names:
            # Only an evaluation reveals the names that depend on the data, or on a `summarize`.
            _require_metric(self.task.objective, self.evaluator.run().metrics | baselines)

    def restore(self, checkpoint: Checkpoint) -> None:
        """Load the variables and the trainer's state from a checkpoint, in order to resume.

        Raise a UserError if the run is already past its configured length.
        """
        state = checkpoint.state
        total_steps = self.intervals.total_steps
        is_finished = state.step == total_steps and state.evaluated_at == total_steps
        if state.step >= total_steps and not is_finished:
            raise UserError(
                f"The run is already at step {state.step}, so it cannot end at {total_steps}. "
                "Raise trainer.max_steps, or trainer.epochs if that sets the run's length."
            )

        checkpoint.restore(self.learners)
        self.state = state
        self.task.tuned = state.tuned
        self.pipeline.bad_examples.skipped.update(state.skipped)
        self.pipeline.bad_examples.repaired.update(state.repaired)

    @property
    def stopped_early(self) -> bool:
        """Whether trainer.patience ran out before the last step."""
        patience = self.settings.patience or math.inf
        return self.state.since_best >= patience and self.state.step < self.intervals.total_steps

    def train(self, tracker: Tracker | None, stop: StopRequest) -> None:
        """Train until the last step, or until trainer.patience runs out.

        If `stop` receives a signal, save a checkpoint and raise Interrupted. Workers other than
        the chief have no tracker, and write nothing.
        """
        self._prepare_to_train()
        throughput = Throughput(self.pipeline.batch_size)
        stop.is_deferred = True
        profiler = Profiler(tracker.run.path if tracker and self.settings.profile else None)
        self._writer = CheckpointWriter(tracker.run) if tracker else None

        state = self.state
        intervals = self.intervals
        with (
            Progress("Training", intervals.total_steps, state.step) as progress,
            closing(profiler),
            closing(self._writer) if self._writer else nullcontext(),
        ):
            while state.step < intervals.total_steps and not self.stopped_early:
                step_count = intervals.count_next_steps(state.step)
                was_timed = bool(throughput.step_seconds)
                results = self._take_steps(step_count, throughput, stop)
                if throughput.step_seconds and not was_timed and state.step < intervals.total_steps:
                    self._log_duration(throughput)
                profiler.record_call()
                loss = results.losses[-1]["loss"]
                progress.advance(step_count, f"loss {loss:.4g}, {throughput.describe()}")
                if intervals.should_log(state.step):
                    self._evaluate_and_log(tracker, throughput)

                if self.cluster.worker_count > 1:
                    # All workers must stop at the same step, so they use what they shared in it.
                    must_stop = results.is_stop_requested
                else:
                    must_stop = bool(stop.signal_number)
                if must_stop or intervals.should_save(state.step) or self.stopped_early:
                    self._save("last")
                if must_stop and state.step < intervals.total_steps:
                    raise Interrupted(stop.signal_number or signal.SIGTERM)

        if self.stopped_early:
            log.info(
                "Stopped early: %s did not improve in trainer.patience=%s evaluations.",
                self.task.objective,
                self.settings.patience,
            )

    def _prepare_to_train(self) -> None:
        """Check that the workers agree on the step, start loading, and start the moving average."""
        step = self.state.step
        if len(set(self.cluster.gather(step))) > 1:
            raise UserError("The workers are at different steps. They must share the run folder.")

        # This comes first, because computing cached features also sets the head's input scaling.
        self.train_step.start_loading(step)
        if self.feature_cache and self.evaluator:
            self.evaluator.use_cached_features(self.feature_cache)
        if step == 0:
            for learner in self.learners.values():
                learner.reset_average()

        # A task may mask some outputs with NaN or infinity, which is then no sign of divergence.
        self._non_finite_at_start = self._find_non_finite_outputs()

    def _take_steps(self, count: int, throughput: Throughput, stop: StopRequest) -> StepResults:
        """Run `count` steps, and add their losses to the state. Raise if a loss is not finite."""
        if self._writer:
            # This does not block. It raises a failed write, so a full disk stops the run at once.
            self._writer.wait(max_pending=math.inf)

        state = self.state
        start_time = time.perf_counter()
        results = self.train_step.run(state.step, count, stop.signal_number is not None)
        throughput.add(count, time.perf_counter() - start_time, results.idle_seconds)

        for losses in results.losses:
            if not all(math.isfinite(value) for value in losses.values()):
                raise _make_divergence_error("The loss is", state.step + 1)
            state.step += 1
            state.summed_steps += 1
            for name, value in losses.items():
                state.loss_sums[name] = state.loss_sums.get(name, 0.0) + value
        return results

    def _evaluate_and_log(self, tracker: Tracker | None, throughput: Throughput) -> None:
        """Log one line for this step: the losses, the speed, and an evaluation if one is due.

        If that evaluation is the best so far, also save the `best` checkpoint.
        """
        state = self.state
        metrics = self._take_training_metrics(throughput)

        pictures: dict[str, Image.Image] = {}
        if self.intervals.should_evaluate(state.step):
            evaluation = self._evaluate()
            log.info("%s", _format_progress_line(state.step, metrics | state.metrics))
            is_last = state.step == self.intervals.total_steps or self.stopped_early
            if tracker and (is_last or self.intervals.should_draw(state.evaluations)):
                pictures = self._draw_pictures(evaluation)
            if evaluation and is_last:
                assert self.evaluator is not None
                if self._writer:
                    self._writer.wait()  # The review may read the best checkpoint.
                pictures |= write_final_review(
                    self.evaluator, self._main_learner, state, tracker, evaluation
                )
            metrics |= state.metrics

        if tracker:
            tracker.log(state.step, metrics, pictures)
        # This is saved after the line is logged, so that a run can also resume from `best`.
        if self.keeps_best and state.best and state.best["step"] == state.step:
            self._save("best")

    def _take_training_metrics(self, throughput: Throughput) -> dict[str, float]:
        """Return the mean losses, learning rate, epoch and speed, and reset the running sums."""
        state = self.state
        metrics = {
            f"train/{name}": total / state.summed_steps for name, total in state.loss_sums.items()
        }
        state.loss_sums = {}
        state.summed_steps = 0

        metrics["train/learning_rate"] = float(self.rate_schedule(state.step - 1))
        metrics["epoch"] = state.step / self.pipeline.steps_per_epoch
        return metrics | throughput.take_metrics()

    def _evaluate(self) -> Evaluation | None:
        """Evaluate on the validation split, tune the task, and update the state's best result.

        Without a validation split, only count the evaluation, and return None.
        """
        state = self.state
        state.evaluated_at = state.step
        state.evaluations += 1
        if self.evaluator is None:
            return None

        self._broadcast_statistics()
        with self._use_averaged_weights():
            evaluation = self.evaluator.run(self.settings.pictures, tunes=True)
        state.tuned = self.task.tuned

        state.metrics = evaluation.metrics | state.baselines
        state.since_best += 1
        if self._is_best(state.metrics) or not self.keeps_best:
            state.best = {"step": state.step, "metrics": state.metrics}
            state.since_best = 0
        return evaluation

    def _is_best(self, metrics: dict[str, float]) -> bool:
        """Return whether the objective is better than ever before. Raise if it is not a metric."""
        objective = self.task.objective
        _require_metric(objective, metrics)

        sign = 1 if self.task.direction == "maximize" else -1
        best = self.state.best
        value_to_beat = sign * best["metrics"][objective] if best else -np.inf
        return sign * metrics[objective] > value_to_beat

    def _draw_pictures(self, evaluation: Evaluation | None) -> dict[str, Image.Image]:
        """Draw the latest training batch and the evaluation's pictures, by name."""
        if not self.settings.pictures:
            return {}

        step = 0 if self.settings.overfit else self.state.step - 1
        examples = unbatch(self.pipeline.load_train_batch(step))[: self.settings.pictures]
        tiles = [draw_example(example, self.pipeline.schema) for example in examples]
        pictures = {"batch": draw_grid(tiles)}
        if evaluation:
            pictures |= evaluation.draw_pictures()
        return pictures

    def _broadcast_statistics(self) -> None:
        """Copy the first replica's batch-norm statistics and moving average to all the others.

        Each replica keeps its own statistics in training, and a checkpoint holds the first one's.
        """
        if self.cluster.replica_count == 1:
            return

        learner = self._main_learner
        statistics = [weight.value for weight in learner.network.non_trainable_weights]
        variables = statistics + learner.average
        values = [tf.identity(variable) for variable in variables]
        if self.cluster.worker_count > 1:
            values = self.cluster.gather([value.numpy() for value in values])[0]
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)

    def _find_non_finite_outputs(self) -> set[str]:
        """Return the outputs and scores that are not finite on the first validation batch."""
        with self._use_averaged_weights():
            return self.evaluator.find_non_finite() if self.evaluator else set()

    def _use_averaged_weights(self) -> AbstractContextManager[None]:
        """Return a context in which the main network has its moving average, if it keeps one."""
        return self._main_learner.use_weights(self._main_learner.average)

    def _save(self, name: str) -> None:
        """Save a checkpoint under this name, or raise a UserError if training has diverged."""
        state = self.state
        if not all(learner.has_finite_weights() for learner in self.learners.values()):
            raise _make_divergence_error("The weights are", state.step)
        # Weights can be finite, and yet so large that the outputs are not.
        if self._find_non_finite_outputs() - self._non_finite_at_start:
            raise _make_divergence_error("The model's outputs are", state.step)

        state.skipped = sorted(self.pipeline.bad_examples.skipped)
        state.repaired = sorted(self.pipeline.bad_examples.repaired)
        if self._writer:
            self._writer.save(name, self.learners, state)


def _require_metric(objective: str, metrics: dict[str, float]) -> None:
    """Raise a UserError, with a suggestion, unless the objective is one of the metrics."""
    if objective in metrics:
        return

    hint = format_suggestion(objective, metrics)
    if not hint:
        validation_names = ", ".join(name for name in metrics if name.startswith("val/"))
        hint = f" It has {validation_names}."
    raise UserError(f"task.objective={objective} is not a metric of this task.{hint}")


def _make_divergence_error(subject: str, step: int) -> UserError:
    """Return the error for a diverged run. `subject` starts the sentence, as in "The loss is"."""
    return UserError(
        f"{subject} not finite at step {step}. The last good checkpoint, if any, is kept. "
        "Lower optimizer.learning_rate, or set trainer.clip_norm."
    )


def _format_progress_line(step: int, metrics: dict[str, float]) -> str:
    """Return the log line of an evaluation: the epoch, step, training loss and `val/` metrics."""
    names = [name for name in metrics if name == "train/loss" or name.startswith("val/")]
    values = "  ".join(f"{name} {metrics[name]:.4g}" for name in names)
    return f"Epoch {round(metrics['epoch'], 2):g}, step {step}:  {values}"
