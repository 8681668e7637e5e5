"""Training steps on the devices, several in one call."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from pipelines.core import Batch, Kind, UserError, log, runtime
from pipelines.core.runtime import on_host
from pipelines.core.settings import TrainerSettings
from pipelines.io import storage
from pipelines.loading.pipeline import Pipeline
from pipelines.models.cpu_convolutions import quick_shapes
from pipelines.tasks import Task
from pipelines.training import placement
from pipelines.training.cluster import Cluster
from pipelines.training.features import Features
from pipelines.training.learner import Learner
from pipelines.transforms.draw import CompiledDraw, Draw
from pipelines.transforms.pixels import compiled

DRAWS_A_STEP = 1 << 10  # room in a layer's random stream for the calls of one step


@dataclass(frozen=True)
class Steps:
    losses: list[dict[str, float]]  # of each step
    waited: float  # seconds in which the device was idle for want of input
    any_stops: bool  # whether any worker had been asked to stop


@dataclass(eq=False)
class TrainStep:
    task: Task
    learners: dict[str, Learner]
    pipeline: Pipeline
    cluster: Cluster
    settings: TrainerSettings
    features: Features | None = None  # which then stand in for the images

    def __post_init__(self) -> None:
        pipeline, cluster, settings = self.pipeline, self.cluster, self.settings
        parts = cluster.replicas * settings.accumulate
        if pipeline.batch_size % parts:
            raise UserError(
                f"batch_size={pipeline.batch_size} does not divide into {parts} parts: "
                f"{cluster.replicas} device(s) times trainer.accumulate={settings.accumulate}."
            )
        self.share = pipeline.batch_size // cluster.replicas
        self.names: list[str] = []
        networks = self.task.networks.values()
        variables = (variable for network in networks for variable in network.variables)
        self.seed_states = [each.value for each in variables if each.name == "seed_generator_state"]
        for layer in (layer for network in networks for layer in network._flatten_layers()):
            if settings.sync_batch_norm and isinstance(layer, keras.layers.BatchNormalization):
                layer.synchronized = True
        self.stage = None if self.features else placement.device_stage(pipeline, cluster)
        self.kept = cluster.on_each_device(self.stage.kept if self.stage else {})
        self._compile(placement.uses_xla(settings, pipeline, cluster))
        self.has_run = False

    def feed(self, start_step: int, repeat_first: bool = False) -> None:
        """Starts loading the batches that `run` takes."""
        self._new_batches = partial(self.batches, start_step, repeat_first)
        self._batches = self._new_batches()

    def batches(self, start_step: int, repeat_first: bool = False) -> Iterator[Batch]:
        """Each device's slice, sent to it ahead of the step."""

        def of_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
            pipeline, shard = self.pipeline, (self.cluster.worker, self.cluster.workers)
            first = 0 if self.settings.overfit else start_step
            if self.features:
                batches = self.features.batches(first, shard)
            else:
                batches = pipeline.batches("train", start_step=first, shard=shard, stage=self.stage)
            if self.settings.overfit or repeat_first:
                batches = batches.take(1).cache().repeat()
            if self.pipeline.schema.named(Kind.TEXT):
                batches = batches.map(self.pipeline.schema.without_text)
            if len(self.cluster.devices) > 1:
                batches = batches.rebatch(self.share, drop_remainder=True)
            return batches

        options = tf.distribute.InputOptions(experimental_per_replica_buffer_size=2)
        return iter(self.cluster.strategy.distribute_datasets_from_function(of_worker, options))

    def run(self, first: int, count: int, stops: bool = False) -> Steps:
        numbers = np.array(first, np.int64), np.array(count, np.int32), np.array(stops, np.float32)
        try:
            with runtime.deterministic(self.settings.deterministic):
                found, waited = self.call(self._batches, *numbers)
        except tf.errors.OpError as error:
            if self.has_run or not (self.xla and (cause := placement.compile_failure(error))):
                raise
            self._go_without_xla(cause)
            return self.run(first, count, stops)
        self.has_run = True
        rows = found.numpy().tolist()
        losses = [dict(zip(self.names, row[:-1], strict=True)) for row in rows]
        return Steps(losses, float(waited), rows[-1][-1] > 0)

    def _compile(self, xla: bool) -> None:
        self.xla = xla
        self.finish, self.gradients = self._finish, self._gradients
        self.update, self.call = self._update, self._steps
        if xla and isinstance(self.cluster.strategy, tf.distribute.OneDeviceStrategy):
            self.update = tf.function(self._update, jit_compile=True)
        elif xla:  # Any other strategy's update has a merge_call, which cannot be compiled.
            self.gradients = tf.function(self._gradients, jit_compile=True)
        if self.stage and self.pipeline.augmented.schema.size:
            self.finish = compiled(self._finish)  # a GPU lacks many of the plain uint8 kernels
        if not self.settings.eager:
            self.call = tf.function(self._steps)

    def _go_without_xla(self, cause: str) -> None:
        """Compiling comes before any update, so only the first batch has been used."""
        told = f"The training step cannot be compiled: {cause}."
        if self.settings.xla is True or self.cluster.workers > 1:  # whose collectives have ended
            raise UserError(f"{told} Set trainer.xla=false.")
        log.warning("%s It runs as with trainer.xla=false, which is slower.", told)
        self._compile(xla=False)
        self._batches = self._new_batches()

    def _steps(
        self, batches: Iterator[Batch], first: tf.Tensor, count: tf.Tensor, stops: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        strategy = self.cluster.strategy
        rows = tf.TensorArray(tf.float32, count)
        waited, last_loss = tf.constant(0.0, tf.float64), tf.constant(0.0)
        for i in tf.range(count):
            tf.autograph.experimental.set_loop_options(parallel_iterations=1)
            # A GPU runs behind the host, and is idle only once its last loss can be read there.
            # Only the clock waits for that. Its value is used, or the read would be dropped.
            with on_host():
                is_finite = tf.math.is_finite(last_loss)
                with tf.control_dependencies([is_finite]):
                    idle_since = self._clock()
            batch = next(batches)
            with on_host(), tf.control_dependencies(tf.nest.flatten(batch, expand_composites=True)):
                arrived = self._clock()
                waited += tf.where(is_finite, tf.maximum(arrived - idle_since, 0), 0)
            with tf.control_dependencies([arrived]):
                step = first + tf.cast(i, tf.int64)
            found = strategy.run(self._step, (batch, self.kept, step, stops))
            row = strategy.experimental_local_results(found)[0]
            rows, last_loss = rows.write(i, row), row[0]
        return rows.stack(), waited

    def _clock(self) -> tf.Tensor:
        if self.settings.deterministic:  # under which TensorFlow refuses to tell the time
            return tf.ensure_shape(tf.numpy_function(time.time, [], tf.float64), [])
        return tf.timestamp()

    def _step(self, batch: Batch, kept: Batch, step: tf.Tensor, stops: tf.Tensor) -> tf.Tensor:
        """On each replica."""
        replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
        with tf.control_dependencies([step]):  # after the clock, which one thread could leave last
            batch = tf.nest.map_structure(tf.identity, batch)
        return self.update(batch, kept, step, replica, stops)

    def _update(
        self, sent: Batch, kept: Batch, step: tf.Tensor, replica: tf.Tensor, stops: tf.Tensor
    ) -> tf.Tensor:
        """Returns the whole batch's losses, and then how many replicas were asked to stop."""
        batch = self.finish(sent, kept, self._place(0 if self.settings.overfit else step, replica))
        self._seed_layers(step, replica)
        size = self.share // self.settings.accumulate
        total = None
        for start in range(0, self.share, size):
            # One part after another, or accumulating would save no memory.
            with tf.control_dependencies(tf.nest.flatten(total) if total else []):
                part = {name: values[start : start + size] for name, values in batch.items()}
                found = self.gradients(part, self._place(step, replica) + start)
            total = tf.nest.map_structure(tf.add, total, found) if total else found
        assert total is not None
        gradients, row = total[0], tf.concat([total[1], [stops]], 0)
        if self.cluster.replicas > 1:
            context = tf.distribute.get_replica_context()
            gradients, row = context.all_reduce("SUM", (gradients, row))
        for name, learner in self.learners.items():
            learner.update(gradients[name], step)
        return row

    def _finish(self, sent: Batch, kept: Batch, place: tf.Tensor) -> Batch:
        draw = CompiledDraw(self.pipeline.seed, place, self.share)
        return self.stage.finish(sent, kept, draw) if self.stage else sent

    def _place(self, step: tf.Tensor | int, replica: tf.Tensor) -> tf.Tensor:
        """Of a replica's first example, in the stream."""
        return step * self.pipeline.batch_size + replica * self.share

    def _gradients(self, batch: Batch, place: tf.Tensor) -> tuple[Batch, tf.Tensor]:
        size = self.share // self.settings.accumulate
        weight = size / self.pipeline.batch_size
        draw = (CompiledDraw if self.xla else Draw)(self.pipeline.seed, place, size, "task")
        on_cpu, scaled = not (self.cluster.has_gpu or self.xla), {}
        with quick_shapes(on_cpu), tf.GradientTape(persistent=len(self.learners) > 1) as tape:
            losses = self.task.losses(batch, draw)
            for name, learner in self.learners.items():
                own = losses["loss" if learner.network is self.task.network else f"{name}_loss"]
                penalties = [tf.cast(penalty, tf.float32) for penalty in learner.network.losses]
                scaled[name] = learner.optimizer.scale_loss(weight * sum(penalties, own))
        gradients = {
            name: tape.gradient(
                scaled[name],
                [each.value for each in learner.variables],
                unconnected_gradients="zero",
            )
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
