"""The loop."""

import math
import signal
import time
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass
from typing import cast

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from pipelines.core import UserError, log, suggestion
from pipelines.core.settings import TrainerSettings
from pipelines.core.signals import Interrupted, StopRequest
from pipelines.core.terminal import Progress
from pipelines.io.storage import Damaged
from pipelines.loading.pipeline import Pipeline
from pipelines.pictures.examples import examples_of, tile_of
from pipelines.pictures.grid import grid
from pipelines.tasks import Task
from pipelines.tasks.headed import PooledTask
from pipelines.tracking.tracker import Tracker
from pipelines.training import checkpoints
from pipelines.training.checkpoints import Checkpoint, TrainerState
from pipelines.training.cluster import Cluster
from pipelines.training.evaluation import Evaluation, Evaluator
from pipelines.training.features import Features
from pipelines.training.intervals import Intervals
from pipelines.training.learner import Learner
from pipelines.training.optimizers import LearningRate, Optimizer, Schedule
from pipelines.training.review import review_of
from pipelines.training.speed import Profiler, Throughput
from pipelines.training.train_step import Steps, TrainStep


@dataclass(eq=False)
class Trainer:
    task: Task
    pipeline: Pipeline
    optimizer: Optimizer
    schedule: Schedule
    cluster: Cluster
    settings: TrainerSettings

    def __post_init__(self) -> None:
        task, pipeline, cluster, settings = self.task, self.pipeline, self.cluster, self.settings
        self.intervals = Intervals(settings, pipeline.steps_per_epoch, cluster.has_gpu)
        self.rates = LearningRate(self.schedule, self.optimizer.learning_rate, self.intervals.total)
        self.state = TrainerState()
        # Test files choose nothing, so each evaluation on them takes the place of the last.
        self.keeps_best = not pipeline.data.val_is_test or bool(settings.patience)
        with cluster.strategy.scope():
            task.prepare_to_train()
            self.learners = {}
            for name, network in task.networks.items():
                decay = settings.average_decay if network is task.network else None
                optimizer = self.optimizer.build(self.rates)
                self.learners[name] = Learner(network, optimizer, settings, task.rate_scale, decay)
        self._learner = next(iter(self.learners.values()))
        self.features = None
        if task.caches_features:
            self.features = Features(
                cast(PooledTask, task), pipeline, cluster, settings.deterministic
            )
        self.train_step = TrainStep(task, self.learners, pipeline, cluster, settings, self.features)
        self.evaluator = None
        if "val" in pipeline.data.splits:
            self.evaluator = Evaluator(task, pipeline, cluster, "val", settings)
        self._writer: checkpoints.Writer | None = None
        keras.config.set_dtype_policy("float32")  # what is built from here on only evaluates
        task.adapt_to_data(pipeline)
        self.state.tuned = task.tuned

    def measure_baselines(self) -> None:
        """A mistyped objective is refused here too, before the first step."""
        if not (evaluator := self.evaluator):
            return
        baselines = self.state.baselines = evaluator.baselines()
        known = {f"val/{metric.name}" for metric in self.task.build_metrics() if metric.direction}
        if self.task.objective not in known | {k.replace("baseline/", "val/") for k in baselines}:
            # Only an evaluation shows the names that depend on the data, or on a `summarize`.
            _require_metric(self.task.objective, evaluator.run().metrics | baselines)

    def restore(self, checkpoint: Checkpoint) -> None:
        state, total = checkpoint.state, self.intervals.total
        ends_here = state.step == total and state.evaluated_at == total
        if state.step >= total and not ends_here:
            raise UserError(f"The run is at step {state.step}, so it cannot end at {total}.")
        checkpoint.restore(self.learners)
        self.state, self.task.tuned = state, state.tuned
        self.pipeline.bad_examples.skipped.update(state.skipped)
        self.pipeline.bad_examples.repaired.update(state.repaired)

    @property
    def stopped_early(self) -> bool:
        patience, state = self.settings.patience or math.inf, self.state
        return state.since_best >= patience and state.step < self.intervals.total

    def train(self, tracker: Tracker | None, stop: StopRequest) -> None:
        """Workers other than the chief have no tracker, and write nothing."""
        state, intervals = self.state, self.intervals
        if len(set(self.cluster.gather(state.step))) > 1:
            raise UserError("The workers are at different steps. They must share the run folder.")
        self.train_step.feed(state.step)  # first, as computing features sets their scaling
        if self.features and self.evaluator:
            self.evaluator.use(self.features)
        if state.step == 0:
            for learner in self.learners.values():
                learner.restart_average()
        self.never_finite = self._not_finite()  # as a task may mask some
        speed = Throughput(self.pipeline.batch_size)
        stop.deferred = True
        profiler = Profiler(tracker.run.path if tracker and self.settings.profile else None)
        self._writer = checkpoints.Writer(tracker.run) if tracker else None
        writing = closing(self._writer) if self._writer else nullcontext()
        with (
            Progress("Training", intervals.total, state.step) as progress,
            closing(profiler),
            writing,
        ):
            while state.step < intervals.total and not self.stopped_early:
                count = intervals.steps_from(state.step)
                steps = self._take_steps(count, speed, stop)
                profiler.after_call()
                progress.advance(count, f"loss {steps.losses[-1]['loss']:.4g}, {speed.describe()}")
                if intervals.logs_at(state.step):
                    self._log(tracker, speed)
                # Workers must stop at one step, so they go by what they told each other in it.
                asked = steps.any_stops if self.cluster.workers > 1 else stop.number
                if asked or intervals.saves_at(state.step) or self.stopped_early:
                    self._save("last")
                if asked and state.step < intervals.total:
                    raise Interrupted(stop.number or signal.SIGTERM)
        if self.stopped_early:
            told = "Stopped early: no better %s in trainer.patience=%s tries."
            log.info(told, self.task.objective, self.settings.patience)

    def _take_steps(self, count: int, speed: Throughput, stop: StopRequest) -> Steps:
        if self._writer:
            self._writer.wait(but=math.inf)  # a full disk stops the run at once
        state = self.state
        started = time.perf_counter()
        steps = self.train_step.run(state.step, count, stop.number is not None)
        speed.add(count, time.perf_counter() - started, steps.waited)
        for losses in steps.losses:
            if not all(map(math.isfinite, losses.values())):
                raise _diverged("The loss is", state.step + 1)
            state.step += 1
            state.summed_steps += 1
            for name, value in losses.items():
                state.loss_sums[name] = state.loss_sums.get(name, 0.0) + value
        return steps

    def _log(self, tracker: Tracker | None, speed: Throughput) -> None:
        """One line a step: losses, speed, and the evaluation if one is due."""
        state = self.state
        line = {f"train/{k}": v / state.summed_steps for k, v in state.loss_sums.items()}
        state.loss_sums, state.summed_steps = {}, 0
        line["train/learning_rate"] = float(self.rates(state.step - 1))
        line["epoch"] = state.step / self.pipeline.steps_per_epoch
        line |= speed.take_metrics()
        pictures: dict[str, Image.Image] = {}
        if self.intervals.evaluates_at(state.step):
            evaluation = self._evaluate()
            line |= state.metrics
            log.info("%s", _headline(state.step, line))
            is_last = state.step == self.intervals.total or self.stopped_early
            if tracker and (is_last or self.intervals.draws_at(state.evaluations)):
                pictures = self._pictures(evaluation)
            if evaluation and is_last:
                pictures |= self._review(tracker, evaluation)
        if tracker:
            tracker.log(state.step, line, pictures)
        # After the line, so that a run can resume from this checkpoint too.
        if self.keeps_best and state.best and state.best["step"] == state.step:
            self._save("best")

    def _evaluate(self) -> Evaluation | None:
        state = self.state
        state.evaluated_at = state.step
        state.evaluations += 1
        if self.evaluator is None:
            return None
        self._agree_on_statistics()
        with self._averaged():
            evaluation = self.evaluator.run(self.settings.pictures)
        if self.pipeline.data.is_tuned_on:
            self.task.tune(evaluation.scores)
        state.tuned = self.task.tuned
        state.metrics = evaluation.metrics | state.baselines
        state.since_best += 1
        if self._is_best(state.metrics) or not self.keeps_best:
            state.best = {"step": state.step, "metrics": state.metrics}
            state.since_best = 0
        return evaluation

    def _is_best(self, metrics: dict[str, float]) -> bool:
        objective, best = self.task.objective, self.state.best
        _require_metric(objective, metrics)
        sign = 1 if self.task.direction == "maximize" else -1
        return sign * metrics[objective] > (sign * best["metrics"][objective] if best else -np.inf)

    def _pictures(self, evaluation: Evaluation | None) -> dict[str, Image.Image]:
        if not self.settings.pictures:
            return {}
        step = 0 if self.settings.overfit else self.state.step - 1
        examples = examples_of(self.pipeline.batch_at(step))[: self.settings.pictures]
        tiles = [tile_of(example, self.pipeline.schema) for example in examples]
        return {"batch": grid(tiles)} | (evaluation.pictures() if evaluation else {})

    def _review(self, tracker: Tracker | None, last: Evaluation) -> dict[str, Image.Image]:
        """The run's tables and mistakes, by the weights that `predict` will use."""
        assert self.evaluator is not None
        best = self.cluster.gather(self._earlier_best())[0]
        with self._learner.holding(best or self._learner.average):
            scores = (self.evaluator.run() if best else last).scores
            if not tracker:
                return {}
            tracker.run.write_tables(self.task.tables(scores))
            if self.pipeline.data.dataset.folds or self.task.tuned:
                tracker.run.write_scores(scores)
            if not (review := review_of(self.evaluator, scores)):
                return {}
            worst = list(review.drawn(review.wrong[: self.settings.pictures]))
        tracker.log_mistakes(review.rows, {row.number: tile.image for row, tile in worst})
        tiles = [tile for _, tile in worst]
        return {"mistakes": grid(tiles, self.task.picture_title)} if tiles else {}

    def _earlier_best(self) -> list[np.ndarray]:
        """Empty if that is this step, or is lost."""
        best, names = self.state.best, self._learner.state()["weights"]
        with suppress(FileNotFoundError, Damaged):
            if self._writer and best and best["step"] < self.state.step:
                self._writer.wait()
                checkpoint = Checkpoint(self._writer.run.checkpoint("best"))
                weights = checkpoint.evaluated_weights(next(iter(self.learners)))
                return list(map(checkpoint.matched(names, weights).__getitem__, names))
        return []

    def _agree_on_statistics(self) -> None:
        """Each replica keeps its own batch-norm statistics. All take the first's, as saved."""
        if self.cluster.replicas == 1:
            return
        learner = self._learner
        variables = [v.value for v in learner.network.non_trainable_weights] + learner.average
        values = list(map(tf.identity, variables))
        if self.cluster.workers > 1:
            values = self.cluster.gather([value.numpy() for value in values])[0]
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)

    def _not_finite(self) -> set[str]:
        with self._averaged():
            return self.evaluator.not_finite() if self.evaluator else set()

    def _averaged(self) -> AbstractContextManager[None]:
        return self._learner.holding(self._learner.average)

    def _save(self, name: str) -> None:
        state, faults = self.state, self.pipeline.bad_examples
        if not all(learner.is_finite() for learner in self.learners.values()):
            raise _diverged("The weights are", state.step)
        # Weights can be finite, and yet so large that nothing made with them is.
        if self._not_finite() - self.never_finite:
            raise _diverged("The model's outputs are", state.step)
        state.skipped, state.repaired = sorted(faults.skipped), sorted(faults.repaired)
        if self._writer:
            self._writer.save(name, self.learners, state)


def _require_metric(objective: str, metrics: dict[str, float]) -> None:
    if objective not in metrics:
        own = ", ".join(name for name in metrics if name.startswith("val/"))
        hint = suggestion(objective, metrics) or f" It has {own}."
        raise UserError(f"task.objective={objective} is not a metric of this task.{hint}")


def _diverged(subject: str, step: int) -> UserError:
    return UserError(
        f"{subject} not finite at step {step}. The last good checkpoint, if any, is kept. "
        "Lower optimizer.learning_rate, or set trainer.clip_norm."
    )


def _headline(step: int, line: dict[str, float]) -> str:
    shown = [name for name in line if name == "train/loss" or name.startswith("val/")]
    values = "  ".join(f"{name} {line[name]:.4g}" for name in shown)
    return f"Epoch {round(line['epoch'], 2):g}, step {step}:  {values}"
