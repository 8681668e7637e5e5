"""The loop."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import closing

import numpy as np
from PIL import Image

from pipelines.errors import UserError, suggestion
from pipelines.interruption import Interrupted, StopRequest
from pipelines.loading import Pipeline
from pipelines.pictures.examples import examples_of, tile_of
from pipelines.pictures.grid import grid
from pipelines.progress import Progress
from pipelines.schema import Batch
from pipelines.settings import TrainerSettings
from pipelines.tasks import Task
from pipelines.tracking.tracker import Tracker
from pipelines.training import checkpoints
from pipelines.training.checkpoints import Checkpoint, Standing
from pipelines.training.cluster import Cluster
from pipelines.training.evaluation import Evaluation, Evaluator
from pipelines.training.learner import Learner
from pipelines.training.optimizers import Optimizer, Rates, Schedule
from pipelines.training.profiling import Profiler
from pipelines.training.speed import Speed
from pipelines.training.stepping import Stepper, is_finite
from pipelines.training.timetable import Timetable

log = logging.getLogger(__name__)


class Trainer:
    def __init__(
        self,
        task: Task,
        pipeline: Pipeline,
        optimizer: Optimizer,
        schedule: Schedule,
        cluster: Cluster,
        settings: TrainerSettings,
    ) -> None:
        self.task = task
        self.pipeline = pipeline
        self.cluster = cluster
        self.settings = settings
        self.timetable = Timetable(settings, pipeline.steps_per_epoch, cluster.has_gpu)
        self.rates = Rates(schedule, optimizer.learning_rate, self.timetable.total)
        self.standing = Standing()
        with cluster.strategy.scope():
            task.prepare_to_train()
            self.learners = {
                name: Learner(
                    network,
                    optimizer.build(self.rates),
                    settings,
                    task.rate_scale,
                    settings.average_decay if network is task.network else None,
                )
                for name, network in task.networks.items()
            }
        self.stepper = Stepper(task, self.learners, pipeline, cluster, settings)
        self.evaluator = None
        if "val" in pipeline.data.splits:
            self.evaluator = Evaluator(task, pipeline, cluster, "val", settings.eager)
        task.study(pipeline)

    def measure_baselines(self) -> None:
        if self.evaluator:
            self.standing.baselines = self.evaluator.baselines()

    def restore(self, checkpoint: Checkpoint) -> None:
        standing, total = checkpoint.standing, self.timetable.total
        ends_here = standing.step == total and standing.evaluated_at == total
        if standing.step >= total and not ends_here:
            raise UserError(f"The run is at step {standing.step}, so it cannot end at {total}.")
        checkpoint.restore(self.learners)
        self.standing = standing
        self.pipeline.faults.skipped.update(standing.skipped)
        self.pipeline.faults.repaired.update(standing.repaired)

    @property
    def stopped_early(self) -> bool:
        patience, standing = self.settings.patience or math.inf, self.standing
        return standing.since_best >= patience and standing.step < self.timetable.total

    def train(self, tracker: Tracker | None, stop: StopRequest) -> None:
        """Workers other than the chief have no tracker, and write nothing."""
        standing, timetable = self.standing, self.timetable
        if len(set(self.cluster.gather(standing.step))) > 1:
            raise UserError("The workers are at different steps. They must share the run folder.")
        if standing.step == 0:
            for learner in self.learners.values():
                learner.restart_average()
        batches = self.stepper.batches(standing.step)
        speed = Speed(self.pipeline.batch_size)
        stop.deferred = True
        profiler = Profiler(
            tracker.run.path / "profile" if tracker and self.settings.profile else None
        )
        with Progress("Training", timetable.total, standing.step) as progress, closing(profiler):
            while standing.step < timetable.total and not self.stopped_early:
                count = timetable.steps_from(standing.step)
                loss = self._take_steps(batches, count, speed)
                profiler.after_call()
                progress.advance(count, f"loss {loss:.4g}, {speed.describe()}")
                if timetable.logs_at(standing.step):
                    self._log(tracker, speed)
                asked = max(self.cluster.gather(stop.number or 0))
                if asked or timetable.saves_at(standing.step) or self.stopped_early:
                    self._save(tracker, "last")
                if asked and standing.step < timetable.total:
                    raise Interrupted(asked)
        if self.stopped_early:
            objective, patience = self.task.objective, self.settings.patience
            log.info(
                "Stopped early: no better %s in trainer.patience=%s tries.", objective, patience
            )

    def _take_steps(self, batches: Iterator[Batch], count: int, speed: Speed) -> float:
        standing = self.standing
        started = time.perf_counter()
        steps = self.stepper.run(batches, standing.step, count)
        speed.add(count, time.perf_counter() - started, steps.waited)
        for losses in steps.losses:
            if not is_finite(losses):
                raise _diverged("The loss is", standing.step + 1)
            standing.step += 1
            standing.summed_steps += 1
            for name, value in losses.items():
                standing.loss_sums[name] = standing.loss_sums.get(name, 0.0) + value
        return steps.losses[-1]["loss"]

    def _log(self, tracker: Tracker | None, speed: Speed) -> None:
        """One line a step: losses, speed, and the evaluation if one is due."""
        standing = self.standing
        line = {f"train/{k}": v / standing.summed_steps for k, v in standing.loss_sums.items()}
        standing.loss_sums, standing.summed_steps = {}, 0
        line["train/learning_rate"] = float(self.rates(standing.step - 1))
        line["epoch"] = standing.step / self.pipeline.steps_per_epoch
        line |= speed.take_metrics()
        pictures: dict[str, Image.Image] = {}
        if self.timetable.evaluates_at(standing.step):
            evaluation = self._evaluate(tracker)
            line |= standing.metrics
            log.info("%s", _headline(standing.step, line))
            is_last = standing.step == self.timetable.total or self.stopped_early
            if tracker and (is_last or self.timetable.draws_at(standing.evaluations)):
                pictures = self._pictures(evaluation)
            if tracker and evaluation and is_last:
                tracker.run.write_tables(self.task.tables(evaluation.scores))
        if tracker:
            tracker.log(standing.step, line, pictures)

    def _evaluate(self, tracker: Tracker | None) -> Evaluation | None:
        standing = self.standing
        standing.evaluated_at = standing.step
        standing.evaluations += 1
        if self.evaluator is None:
            return None
        self._agree_on_statistics()
        with next(iter(self.learners.values())).averaged():
            evaluation = self.evaluator.run(self.settings.pictures)
        standing.metrics = evaluation.metrics() | standing.baselines
        standing.since_best += 1
        if self._is_best(standing.metrics):
            standing.best = {"step": standing.step, "metrics": standing.metrics}
            standing.since_best = 0
            self._save(tracker, "best")
        return evaluation

    def _is_best(self, metrics: dict[str, float]) -> bool:
        objective, best = self.task.objective, self.standing.best
        if objective not in metrics:
            hint = suggestion(objective, metrics)
            raise UserError(f"task.objective={objective} is not a metric of this task.{hint}")
        sign = 1 if self.task.direction == "maximize" else -1
        return sign * metrics[objective] > (
            sign * best["metrics"][objective] if best else -math.inf
        )

    def _pictures(self, evaluation: Evaluation | None) -> dict[str, Image.Image]:
        if not self.settings.pictures:
            return {}
        step = 0 if self.settings.overfit else self.standing.step - 1
        examples = examples_of(self.pipeline.batch_at(step))[: self.settings.pictures]
        tiles = [tile_of(example, self.pipeline.schema) for example in examples]
        return {"batch": grid(tiles)} | (evaluation.pictures() if evaluation else {})

    def _agree_on_statistics(self) -> None:
        """Each replica keeps its own batch-norm statistics. All take the first's, as saved."""
        if self.cluster.replicas == 1:
            return
        learner = next(iter(self.learners.values()))
        variables = [v.value for v in learner.network.non_trainable_weights] + learner.average
        values = self.cluster.gather([variable.numpy() for variable in variables])[0]
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)

    def _save(self, tracker: Tracker | None, name: str) -> None:
        standing, faults = self.standing, self.pipeline.faults
        weights = (weight for learner in self.learners.values() for weight in learner.weights)
        if not all(np.isfinite(weight.numpy()).all() for weight in weights):
            raise _diverged("The weights are", standing.step)
        standing.skipped, standing.repaired = sorted(faults.skipped), sorted(faults.repaired)
        if tracker:
            checkpoints.save(tracker.run.checkpoint(name), self.learners, standing)
        if tracker and name == "last":
            tracker.run.update_results(**standing.results())


def _diverged(subject: str, step: int) -> UserError:
    return UserError(
        f"{subject} not finite at step {step}. The last good checkpoint, if any, is kept. "
        "Lower optimizer.learning_rate, or set trainer.clip_norm."
    )


def _headline(step: int, line: dict[str, float]) -> str:
    shown = [name for name in line if name == "train/loss" or name.startswith("val/")]
    values = "  ".join(f"{name} {line[name]:.4g}" for name in shown)
    return f"Epoch {round(line['epoch'], 2):g}, step {step}:  {values}"
