"""Training steps on the devices, several in one call."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from pipelines.core.errors import UserError
from pipelines.core.fields import Kind
from pipelines.core.schema import Batch
from pipelines.core.settings import TrainerSettings
from pipelines.loading import Pipeline
from pipelines.system import storage
from pipelines.tasks import Task
from pipelines.training.cluster import Cluster
from pipelines.training.learner import Learner
from pipelines.transforms import Draw

DRAWS_A_STEP = 1 << 10  # room in a layer's random stream for the calls of one step


@dataclass(frozen=True)
class Steps:
    losses: list[dict[str, float]]  # of each step
    waited: float  # seconds spent waiting for input


class TrainStep:
    def __init__(
        self,
        task: Task,
        learners: dict[str, Learner],
        pipeline: Pipeline,
        cluster: Cluster,
        settings: TrainerSettings,
    ) -> None:
        self.task = task
        self.learners = learners
        self.pipeline = pipeline
        self.cluster = cluster
        self.settings = settings
        parts = cluster.replicas * settings.accumulate
        if pipeline.batch_size % parts:
            raise UserError(
                f"batch_size={pipeline.batch_size} does not divide into {parts} parts: "
                f"{cluster.replicas} device(s) times trainer.accumulate={settings.accumulate}."
            )
        self.share = pipeline.batch_size // cluster.replicas
        self.names: list[str] = []
        self.seed_states = [
            variable.value
            for network in task.networks.values()
            for variable in network.variables
            if variable.name == "seed_generator_state"
        ]
        # On a CPU, XLA's convolutions are slower than oneDNN's.
        xla = cluster.has_gpu if settings.xla == "auto" else settings.xla
        self.gradients = self._gradients
        self.call = self._steps
        if not settings.eager:
            self.call = tf.function(self._steps)
            if xla:
                self.gradients = tf.function(self._gradients, jit_compile=True)

    def batches(self, start_step: int) -> Iterator[Batch]:
        """Each device's slice, sent to it ahead of the step."""

        def of_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
            shard = (self.cluster.worker, self.cluster.workers)
            first = 0 if self.settings.overfit else start_step
            batches = self.pipeline.batches("train", start_step=first, shard=shard)
            if self.settings.overfit:
                batches = batches.take(1).cache().repeat()
            if self.pipeline.schema.named(Kind.TEXT):
                batches = batches.map(self.pipeline.schema.without_text)
            if len(self.cluster.devices) > 1:
                batches = batches.rebatch(self.share, drop_remainder=True)
            return batches

        options = tf.distribute.InputOptions(experimental_per_replica_buffer_size=2)
        return iter(self.cluster.strategy.distribute_datasets_from_function(of_worker, options))

    def run(self, batches: Iterator[Batch], first: int, count: int) -> Steps:
        losses, waited = self.call(batches, np.array(first, np.int64), np.array(count, np.int32))
        rows = [dict(zip(self.names, row, strict=True)) for row in losses.numpy().tolist()]
        return Steps(rows, float(waited))

    def _steps(
        self, batches: Iterator[Batch], first: tf.Tensor, count: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        strategy = self.cluster.strategy
        losses = tf.TensorArray(tf.float32, count)
        waited = tf.constant(0.0, tf.float64)
        for i in tf.range(count):
            tf.autograph.experimental.set_loop_options(parallel_iterations=1)
            asked = tf.timestamp()
            with tf.control_dependencies([asked]):
                batch = next(batches)
            with tf.control_dependencies(tf.nest.flatten(batch, expand_composites=True)):
                waited += tf.timestamp() - asked
            step = first + tf.cast(i, tf.int64)
            parts = strategy.run(self._step, (batch, step))
            losses = losses.write(i, strategy.reduce("SUM", parts, axis=None))
        return losses.stack(), waited

    def _step(self, batch: Batch, step: tf.Tensor) -> tf.Tensor:
        """On each replica."""
        replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
        self._seed_layers(step, replica)
        place = step * self.pipeline.batch_size + replica * self.share
        size = self.share // self.settings.accumulate
        total = None
        for start in range(0, self.share, size):
            # One part after another, or accumulating would save no memory.
            with tf.control_dependencies(tf.nest.flatten(total) if total else []):
                part = {name: values[start : start + size] for name, values in batch.items()}
                found = self.gradients(part, place + start)
            total = tf.nest.map_structure(tf.add, total, found) if total else found
        assert total is not None
        gradients, losses = total
        for name, learner in self.learners.items():
            learner.update(gradients[name], step)
        return losses

    def _gradients(self, batch: Batch, place: tf.Tensor) -> tuple[Batch, tf.Tensor]:
        size = self.share // self.settings.accumulate
        weight = size / self.pipeline.batch_size
        with tf.GradientTape(persistent=len(self.learners) > 1) as tape:
            losses = self.task.losses(batch, Draw(self.pipeline.seed, place, size, "task"))
            scaled = {}
            for name, learner in self.learners.items():
                own = losses["loss" if learner.network is self.task.network else f"{name}_loss"]
                penalties = [tf.cast(penalty, tf.float32) for penalty in learner.network.losses]
                scaled[name] = learner.optimizer.scale_loss(weight * sum(penalties, own))
        gradients = {
            name: tape.gradient(scaled[name], learner.variables, unconnected_gradients="zero")
            for name, learner in self.learners.items()
        }
        self.names = list(losses)
        dense = tf.nest.map_structure(tf.convert_to_tensor, gradients)
        return dense, weight * tf.stack(list(losses.values()))

    def _seed_layers(self, step: tf.Tensor, replica: tf.Tensor) -> None:
        """Dropout is keyed on the step and the replica, so it has no state to save."""
        for number, state in enumerate(self.seed_states):
            key = int(storage.digest([self.pipeline.seed, "layer", number])[:7], 16)
            state.assign(tf.cast(tf.stack([key + replica, step * DRAWS_A_STEP]), state.dtype))


def is_finite(losses: dict[str, float]) -> bool:
    return all(map(math.isfinite, losses.values()))
