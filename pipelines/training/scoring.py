"""Predicting and scoring one batch on the devices. The results stay there until they are read."""

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import tensorflow as tf

from pipelines.core import Batch, log, runtime
from pipelines.core.settings import TrainerSettings
from pipelines.models.cpu_convolutions import use_fast_cpu_convolutions
from pipelines.tasks.base import PredictFn, Task
from pipelines.training import placement
from pipelines.training.cluster import Cluster


@dataclass(eq=False)
class Scorer:
    """Predict and score a batch, split among this worker's devices.

    Workers do not wait for each other.
    """

    task: Task
    predict: PredictFn
    cluster: Cluster
    settings: TrainerSettings
    specs: dict[str, tf.TensorSpec]  # of the fields that are sent to the devices
    batch_size: int | None  # A shorter batch is padded to this. It is None if images vary in size.
    xla: bool = False

    def __post_init__(self) -> None:
        """Set up a cache of the traced scoring functions."""
        self._get_function = functools.cache(self._build_function)

    def __call__(self, batch: Batch) -> Batch:
        """Return the batch's `outputs` and `scores`, which may have padding rows at the end.

        If XLA cannot compile the task, this logs why, and runs without XLA from then on.
        """
        device_count = len(self.cluster.devices)
        rows_per_device = math.ceil((self.batch_size or len(batch["index"])) / device_count)
        # To avoid a slow CPU kernel, a network must know at tracing that it gets a single image.
        is_static = self.batch_size or rows_per_device == 1
        function = self._get_function(rows_per_device if is_static else None, self.xla)

        try:
            with runtime.use_deterministic_ops(self.settings.deterministic):
                return dict(function({name: batch[name] for name in self.specs}))
        except tf.errors.OpError as error:
            cause = placement.explain_compile_failure(error) if self.xla else None
            if not cause:
                raise
            log.info("Evaluation is not compiled: %s.", cause)

        self.xla = False
        return self(batch)

    def _build_function(self, static_rows: int | None, xla: bool) -> PredictFn:
        """Build the function that splits a batch among the devices, scores it and joins the parts.

        Each device gets `static_rows` rows. If that is None, the count follows the batch's size.
        """
        strategy = self.cluster.strategy
        device_count = len(self.cluster.devices)

        def predict_and_score(batch: Batch) -> Batch:
            """Return the task's outputs for a batch, and each example's scores."""
            with use_fast_cpu_convolutions(not (self.cluster.has_gpu or xla)):
                outputs = self.predict(batch)
                scores = self.task.score(batch, outputs)
            return {"outputs": outputs, "scores": tf.nest.map_structure(_widen_int32, scores)}

        score_part = tf.function(predict_and_score, jit_compile=True) if xla else predict_and_score

        def run_on_replica(batch: Batch) -> Batch:
            """Predict and score one device's part of the batch."""
            # If a strategy gets the compiled function itself, it puts all devices in one program.
            return dict(score_part(batch))

        def run_on_all_devices(batch: Batch) -> Batch:
            """Divide a batch among the devices, score each part, and join the results."""
            example_count = tf.size(batch["index"])
            if static_rows is not None:
                rows_per_device = static_rows
            else:
                rows_per_device = (example_count + device_count - 1) // device_count

            def select_part(device_index: int) -> Batch:
                """Return one device's rows of the batch, repeating the last example as padding."""
                rows = tf.range(rows_per_device) + device_index * rows_per_device
                # Rows past the end of the batch repeat its last example.
                rows = tf.minimum(rows, example_count - 1)
                return {name: tf.gather(values, rows) for name, values in batch.items()}

            with use_float32(self.task):
                per_replica = strategy.run(run_on_replica, (self.cluster.distribute(select_part),))
            results = strategy.experimental_local_results(per_replica)
            return dict(tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *results))

        if self.settings.eager:
            return run_on_all_devices
        return tf.function(run_on_all_devices, input_signature=[self.specs])


def _widen_int32(values: tf.Tensor) -> tf.Tensor:
    """Cast int32 to int64, so that the values can stay on the device.

    TensorFlow keeps int32 tensors on the host, and would wait for the GPU to copy them there.
    """
    return tf.cast(values, tf.int64) if values.dtype == tf.int32 else values


@contextmanager
def use_float32(task: Task) -> Iterator[None]:
    """Run the task's mixed-precision layers in float32 within the context.

    That is how `pipelines predict` and every export run, whatever the precision of training.
    """
    mixed_layers = []
    for network in task.networks.values():
        for layer in network._flatten_layers():
            if "mixed" in layer.dtype_policy.name:
                mixed_layers.append((layer, layer.dtype_policy))

    for layer, _ in mixed_layers:
        layer.dtype_policy = "float32"
    try:
        yield
    finally:
        for layer, policy in mixed_layers:
            layer.dtype_policy = policy
