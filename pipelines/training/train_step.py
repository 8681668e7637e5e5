"""The training step. One call runs several steps on the devices without returning to Python.

A call goes through these methods, from the outside in:

1. `_run_steps` loops over the steps, and times the wait for each batch.
2. `_run_on_replica` starts one step on each device.
3. `_update_weights` finishes the augmentation, accumulates the gradients and applies them.
4. `_compute_gradients` runs the task on one micro-batch.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from pipelines.core import Batch, Kind, UserError, log, runtime
from pipelines.core.runtime import place_on_host
from pipelines.core.settings import TrainerSettings
from pipelines.io import storage
from pipelines.loading.pipeline import Pipeline
from pipelines.models.cpu_convolutions import use_fast_cpu_convolutions
from pipelines.tasks import Task
from pipelines.training import placement
from pipelines.training.cluster import Cluster
from pipelines.training.features import FeatureCache
from pipelines.training.learner import Learner
from pipelines.transforms.draw import CompiledDraw, Draw
from pipelines.transforms.pixels import xla_compile

# Each step has this many positions in a layer's random stream, for that layer's calls in the step.
MAX_DRAWS_PER_STEP = 1 << 10


@dataclass(frozen=True)
class StepResults:
    """The results of the training steps in one call."""

    losses: list[dict[str, float]]  # one dict for each step
    idle_seconds: float  # the seconds in which the device was idle, waiting for input
    is_stop_requested: bool  # whether any worker had been asked to stop


@dataclass(eq=False)
class TrainStep:
    """Run training steps, with gradient accumulation, on all devices, compiled where possible."""

    task: Task
    learners: dict[str, Learner]
    pipeline: Pipeline
    cluster: Cluster
    settings: TrainerSettings
    feature_cache: FeatureCache | None = None  # If it is given, batches hold features, not images.

    def __post_init__(self) -> None:
        """Check the batch size, decide where augmentation runs, and build the training step."""
        self._check_batch_size()
        self.replica_batch_size = self.pipeline.batch_size // self.cluster.replica_count
        self.micro_batch_size = self.replica_batch_size // self.settings.accumulate
        self.loss_names: list[str] = []  # These are known once the step has been traced.
        self.seed_states = self._find_seed_states()
        if self.settings.sync_batch_norm:
            self._synchronize_batch_norm()

        self.stage = None
        if not self.feature_cache:
            self.stage = placement.build_device_stage(self.pipeline, self.cluster)
        # This is each device's copy of the whole training set, or empty if they keep none.
        self.device_data = self.cluster.copy_to_devices(self.stage.device_set if self.stage else {})

        self._build_functions(placement.should_use_xla(self.settings, self.pipeline, self.cluster))
        self.has_run = False

    def _check_batch_size(self) -> None:
        """Raise a UserError unless a batch splits evenly over the devices and micro-batches."""
        batch_size = self.pipeline.batch_size
        replica_count = self.cluster.replica_count
        part_count = replica_count * self.settings.accumulate
        if batch_size % part_count:
            raise UserError(
                f"batch_size={batch_size} does not divide into {part_count} parts: "
                f"{replica_count} device(s) times trainer.accumulate={self.settings.accumulate}. "
                f"Set batch_size to a multiple of {part_count}."
            )

    def _find_seed_states(self) -> list[tf.Variable]:
        """Return the random-generator state of every layer that has one, such as Dropout."""
        return [
            variable.value
            for network in self.task.networks.values()
            for variable in network.variables
            if variable.name == "seed_generator_state"
        ]

    def _synchronize_batch_norm(self) -> None:
        """Make every batch-norm layer compute its statistics over all devices."""
        for network in self.task.networks.values():
            for layer in network._flatten_layers():
                if isinstance(layer, keras.layers.BatchNormalization):
                    layer.synchronized = True

    def start_loading(self, start_step: int, repeat_first: bool = False) -> None:
        """Start loading the batches that `run` trains on, from this step on."""
        self._restart_batches = partial(self.iterate_batches, start_step, repeat_first)
        self._batches = self._restart_batches()

    def iterate_batches(self, start_step: int, repeat_first: bool = False) -> Iterator[Batch]:
        """Return an iterator of training batches, with each device's slice prefetched to it.

        With `repeat_first`, the first batch is loaded once and then repeated.
        """

        def build_worker_dataset(context: tf.distribute.InputContext) -> tf.data.Dataset:
            """Return this worker's part of each training batch, as a tf.data.Dataset."""
            pipeline = self.pipeline
            shard = (self.cluster.worker_index, self.cluster.worker_count)
            first_step = 0 if self.settings.overfit else start_step
            if self.feature_cache:
                dataset = self.feature_cache.build_batches(first_step, shard)
            else:
                dataset = pipeline.batches(
                    "train", start_step=first_step, shard=shard, stage=self.stage
                )

            if self.settings.overfit or repeat_first:
                dataset = dataset.take(1).cache().repeat()
            if pipeline.schema.get_field_names(Kind.TEXT):
                dataset = dataset.map(pipeline.schema.drop_text_fields)
            if len(self.cluster.devices) > 1:
                dataset = dataset.rebatch(self.replica_batch_size, drop_remainder=True)
            return dataset

        strategy = self.cluster.strategy
        options = tf.distribute.InputOptions(experimental_per_replica_buffer_size=2)
        return iter(strategy.distribute_datasets_from_function(build_worker_dataset, options))

    def run(self, first_step: int, step_count: int, wants_to_stop: bool = False) -> StepResults:
        """Train on the next `step_count` batches, and return each step's losses.

        `wants_to_stop` is shared with the other workers, so that all can stop at the same step.
        If XLA cannot compile the first call, this falls back to running without XLA.
        """
        # Python numbers would make tf.function trace again for each new value.
        arguments = (
            np.array(first_step, np.int64),
            np.array(step_count, np.int32),
            np.array(wants_to_stop, np.float32),
        )
        try:
            with runtime.use_deterministic_ops(self.settings.deterministic):
                reports, idle_seconds = self.call(self._batches, *arguments)
        except tf.errors.OpError as error:
            if self.has_run or not self.xla:
                raise
            cause = placement.explain_compile_failure(error)
            if not cause:
                raise
            self._fall_back_from_xla(cause)
            return self.run(first_step, step_count, wants_to_stop)
        self.has_run = True

        losses = []
        stop_requests = 0.0
        for report in reports.numpy().tolist():
            *loss_values, stop_requests = report
            losses.append(dict(zip(self.loss_names, loss_values, strict=True)))
        return StepResults(losses, float(idle_seconds), stop_requests > 0)

    def _build_functions(self, xla: bool) -> None:
        """Wrap each level of the step in tf.function or XLA, as far as the settings allow."""
        self.xla = xla
        self.augment_function = self._augment_on_device
        self.gradients_function = self._compute_gradients
        self.update_function = self._update_weights
        self.call = self._run_steps

        if xla and isinstance(self.cluster.strategy, tf.distribute.OneDeviceStrategy):
            self.update_function = tf.function(self._update_weights, jit_compile=True)
        elif xla:
            # Under any other strategy the update has a merge_call, which cannot be compiled.
            self.gradients_function = tf.function(self._compute_gradients, jit_compile=True)
        if self.stage and self.pipeline.train_chain.schema.size:
            # This is always compiled, because a GPU lacks many of the plain uint8 kernels.
            self.augment_function = xla_compile(self._augment_on_device)
        if not self.settings.eager:
            self.call = tf.function(self._run_steps)

    def _fall_back_from_xla(self, cause: str) -> None:
        """Rebuild the step without XLA and restart the batches, or raise a UserError.

        It raises if the user asked for XLA, or if there are several workers, whose collectives
        have ended with the failure.
        """
        message = f"The training step cannot be compiled: {cause}."
        if self.settings.xla is True or self.cluster.worker_count > 1:
            raise UserError(f"{message} Set trainer.xla=false.")

        log.warning("%s It runs as with trainer.xla=false, which is slower.", message)
        self._build_functions(xla=False)
        # Compiling comes before any update, so the failed call has only used up the first batch.
        self._batches = self._restart_batches()

    def _run_steps(
        self,
        batches: Iterator[Batch],
        first_step: tf.Tensor,
        step_count: tf.Tensor,
        wants_to_stop: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Run the steps, and return their reports and the seconds spent waiting for input.

        A step's report holds its losses, and then the number of replicas that want to stop.
        """
        strategy = self.cluster.strategy
        reports = tf.TensorArray(tf.float32, step_count)
        idle_seconds = tf.constant(0.0, tf.float64)
        last_loss = tf.constant(0.0)

        for i in tf.range(step_count):
            tf.autograph.experimental.set_loop_options(parallel_iterations=1)
            # A GPU runs behind the host, and is idle only once the host can read its last loss.
            # Only the clock waits for that read. `is_finite` is used again below, because
            # TensorFlow would otherwise drop the read.
            with place_on_host():
                is_finite = tf.math.is_finite(last_loss)
                with tf.control_dependencies([is_finite]):
                    idle_since = self._read_clock()

            batch = next(batches)
            with (
                place_on_host(),
                tf.control_dependencies(tf.nest.flatten(batch, expand_composites=True)),
            ):
                arrival_time = self._read_clock()
                idle_seconds += tf.where(is_finite, tf.maximum(arrival_time - idle_since, 0), 0)
            with tf.control_dependencies([arrival_time]):
                step = first_step + tf.cast(i, tf.int64)

            per_replica = strategy.run(
                self._run_on_replica, (batch, self.device_data, step, wants_to_stop)
            )
            report = strategy.experimental_local_results(per_replica)[0]
            reports = reports.write(i, report)
            last_loss = report[0]
        return reports.stack(), idle_seconds

    def _read_clock(self) -> tf.Tensor:
        """Return the current time in seconds, as an op in the graph."""
        if self.settings.deterministic:  # In this mode, tf.timestamp raises an error.
            return tf.ensure_shape(tf.numpy_function(time.time, [], tf.float64), [])
        return tf.timestamp()

    def _run_on_replica(
        self, batch: Batch, device_data: Batch, step: tf.Tensor, wants_to_stop: tf.Tensor
    ) -> tf.Tensor:
        """Run one step on this replica's slice of the batch, and return the step's report."""
        replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
        # `step` waits for the clock. With one thread, the clock could otherwise be read last.
        with tf.control_dependencies([step]):
            batch = tf.nest.map_structure(tf.identity, batch)
        return self.update_function(batch, device_data, step, replica, wants_to_stop)

    def _update_weights(
        self,
        host_batch: Batch,
        device_data: Batch,
        step: tf.Tensor,
        replica: tf.Tensor,
        wants_to_stop: tf.Tensor,
    ) -> tf.Tensor:
        """Augment a replica's slice, sum the gradients over all replicas, and update every network.

        Return the whole batch's losses, followed by the number of replicas that want to stop.
        """
        data_step = 0 if self.settings.overfit else step
        position = self._compute_stream_position(data_step, replica)
        batch = self.augment_function(host_batch, device_data, position)
        self._seed_layers(step, replica)

        gradients, losses = self._accumulate_gradients(batch, step, replica)
        report = tf.concat([losses, [wants_to_stop]], 0)
        if self.cluster.replica_count > 1:
            context = tf.distribute.get_replica_context()
            gradients, report = context.all_reduce("SUM", (gradients, report))

        for name, learner in self.learners.items():
            learner.update(gradients[name], step)
        return report

    def _augment_on_device(
        self, host_batch: Batch, device_data: Batch, position: tf.Tensor
    ) -> Batch:
        """Apply the transforms that the host left for the device, if there are any."""
        draw = CompiledDraw(self.pipeline.seed, position, self.replica_batch_size)
        return self.stage.finish(host_batch, device_data, draw) if self.stage else host_batch

    def _compute_stream_position(self, step: tf.Tensor | int, replica: tf.Tensor) -> tf.Tensor:
        """Return the position of a replica's first example in the endless training stream."""
        return step * self.pipeline.batch_size + replica * self.replica_batch_size

    def _accumulate_gradients(
        self, batch: Batch, step: tf.Tensor, replica: tf.Tensor
    ) -> tuple[Batch, tf.Tensor]:
        """Return the gradients and the losses of a replica's slice, summed over micro-batches."""
        size = self.micro_batch_size
        total = None
        for start in range(0, self.replica_batch_size, size):
            # Each micro-batch waits for the one before, or accumulating would save no memory.
            with tf.control_dependencies([] if total is None else tf.nest.flatten(total)):
                micro_batch = {name: values[start : start + size] for name, values in batch.items()}
                position = self._compute_stream_position(step, replica) + start
                result = self.gradients_function(micro_batch, position)
            total = result if total is None else tf.nest.map_structure(tf.add, total, result)

        assert total is not None
        return total

    def _compute_gradients(self, batch: Batch, position: tf.Tensor) -> tuple[Batch, tf.Tensor]:
        """Return each network's gradients on a micro-batch, and the task's losses as a vector.

        Both are weighted by the micro-batch's fraction of the whole batch, so that they can be
        summed. `position` is that of its first example in the training stream.
        """
        batch_fraction = self.micro_batch_size / self.pipeline.batch_size
        draw_class = CompiledDraw if self.xla else Draw
        draw = draw_class(self.pipeline.seed, position, self.micro_batch_size, "task")
        on_cpu = not (self.cluster.has_gpu or self.xla)
        has_several_networks = len(self.learners) > 1

        scaled_losses = {}
        with (
            use_fast_cpu_convolutions(on_cpu),
            tf.GradientTape(persistent=has_several_networks) as tape,
        ):
            losses = self.task.losses(batch, draw)
            for name, learner in self.learners.items():
                loss_name = "loss" if learner.network is self.task.network else f"{name}_loss"
                task_loss = losses[loss_name]
                penalties = [tf.cast(penalty, tf.float32) for penalty in learner.network.losses]
                weighted_loss = batch_fraction * sum(penalties, task_loss)
                scaled_losses[name] = learner.optimizer.scale_loss(weighted_loss)

        gradients = {
            name: tape.gradient(
                scaled_losses[name],
                [variable.value for variable in learner.variables],
                unconnected_gradients="zero",
            )
            for name, learner in self.learners.items()
        }
        self.loss_names = list(losses)
        dense_gradients = tf.nest.map_structure(tf.convert_to_tensor, gradients)
        return dense_gradients, batch_fraction * tf.stack(list(losses.values()))

    def _seed_layers(self, step: tf.Tensor, replica: tf.Tensor) -> None:
        """Seed each random layer, such as Dropout, from the step and the replica.

        These layers then have no state that a checkpoint must save.
        """
        for index, state in enumerate(self.seed_states):
            key = int(storage.compute_digest([self.pipeline.seed, "layer", index])[:7], 16)
            seed = tf.stack([key + replica, step * MAX_DRAWS_PER_STEP])
            state.assign(tf.cast(seed, state.dtype))
