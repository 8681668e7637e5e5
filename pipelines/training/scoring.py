"""Predicting and scoring one batch on the devices. The results stay there until they are read."""

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import tensorflow as tf

from pipelines.core import Batch, log, runtime
from pipelines.core.settings import TrainerSettings
from pipelines.models.cpu_convolutions import quick_shapes
from pipelines.tasks.base import PredictFn, Task
from pipelines.training import placement
from pipelines.training.cluster import Cluster


@dataclass(eq=False)
class Scorer:
    """Splits a batch among this worker's devices. Workers do not wait for each other."""

    task: Task
    predict: PredictFn
    cluster: Cluster
    settings: TrainerSettings
    specs: dict[str, tf.TensorSpec]
    batch_size: int | None  # a shorter batch is padded to it. None where images vary in size
    xla: bool = False

    def __post_init__(self) -> None:
        self._function = functools.cache(self._new_function)

    def __call__(self, batch: Batch) -> Batch:
        """`outputs` and `scores`, which may go on past the batch's last example."""
        devices = len(self.cluster.devices)
        share = math.ceil((self.batch_size or len(batch["index"])) / devices)
        # A network must know of a single image when it is traced.
        function = self._function(share if self.batch_size or share == 1 else None, self.xla)
        try:
            with runtime.deterministic(self.settings.deterministic):
                return dict(function({name: batch[name] for name in self.specs}))
        except tf.errors.OpError as error:
            if not (self.xla and (cause := placement.compile_failure(error))):
                raise
            log.info("Evaluation is not compiled: %s.", cause)
        self.xla = False
        return self(batch)

    def _new_function(self, share: int | None, xla: bool) -> PredictFn:
        strategy, devices = self.cluster.strategy, len(self.cluster.devices)

        def scored(batch: Batch) -> Batch:
            with quick_shapes(not (self.cluster.has_gpu or xla)):
                outputs = self.predict(batch)
                scores = self.task.score(batch, outputs)
            return {"outputs": outputs, "scores": tf.nest.map_structure(_for_the_device, scores)}

        compiled = tf.function(scored, jit_compile=True) if xla else scored

        def on_replica(batch: Batch) -> Batch:
            # Given the compiled function itself, a strategy puts all devices into one program.
            return dict(compiled(batch))

        def run(batch: Batch) -> Batch:
            count = tf.size(batch["index"])
            own = share or (count + devices - 1) // devices

            def part(device: int) -> Batch:
                # The last example fills the gaps.
                rows = tf.minimum(tf.range(own) + device * own, count - 1)
                return {name: tf.gather(values, rows) for name, values in batch.items()}

            with in_float32(self.task):
                found = strategy.run(on_replica, (self.cluster.spread(part),))
            each = strategy.experimental_local_results(found)
            return dict(tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *each))

        return run if self.settings.eager else tf.function(run, input_signature=[self.specs])


def _for_the_device(values: tf.Tensor) -> tf.Tensor:
    """TensorFlow keeps int32 on the host, and would wait for the GPU to get it there."""
    return tf.cast(values, tf.int64) if values.dtype == tf.int32 else values


@contextmanager
def in_float32(task: Task) -> Iterator[None]:
    """As `predict` and every export run, whatever the precision of training."""
    layers = (layer for network in task.networks.values() for layer in network._flatten_layers())
    mixed = [(each, each.dtype_policy) for each in layers if "mixed" in each.dtype_policy.name]
    for layer, _ in mixed:
        layer.dtype_policy = "float32"
    try:
        yield
    finally:
        for layer, policy in mixed:
            layer.dtype_policy = policy
