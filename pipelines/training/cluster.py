"""The devices and workers that a run trains on."""

import functools
import pickle
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from pipelines.core import Batch
from pipelines.core.workers import Workers

Value = TypeVar("Value")


@dataclass(frozen=True)
class Cluster:
    strategy: tf.distribute.Strategy
    worker: int = 0
    workers: int = 1

    @classmethod
    @functools.cache
    def join(cls, kind: str) -> "Cluster":
        """Once a process: a second strategy would reuse the first one's collective keys.

        A multi-worker cluster must be joined before TensorFlow runs anything.
        """
        if kind == "multi_worker":
            workers = Workers.from_environment()
            return cls(_across(workers), workers.rank, len(workers.trainers))
        found = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        devices = [device.name for device in found]
        if kind == "mirrored" and len(devices) > 1:
            return cls(tf.distribute.MirroredStrategy(devices))
        return cls(tf.distribute.OneDeviceStrategy(devices[0]))

    @property
    def devices(self) -> list[str]:
        """This worker's."""
        return [name.rpartition("device:")[2] for name in self.strategy.extended.worker_devices]

    @property
    def replicas(self) -> int:
        return int(self.strategy.num_replicas_in_sync)

    @property
    def has_gpu(self) -> bool:
        return self.devices[0].startswith("GPU")

    def on_each_device(self, arrays: Batch) -> Batch:
        """A copy of them on each of this worker's devices."""
        copies = []
        for device in self.strategy.extended.worker_devices:
            with tf.device(device):
                copies.append({name: tf.identity(array) for name, array in arrays.items()})
        return self.spread(lambda device: copies[device])

    def spread(self, value_on: Callable[[Any], Any]) -> Any:
        """A value for each of this worker's devices, from its number."""
        return self.strategy.experimental_distribute_values_from_function(
            lambda context: value_on(context.replica_id_in_sync_group % len(self.devices))
        )

    def gather(self, value: Value) -> list[Value]:
        """Every worker's value, in order. All workers must call it."""
        if self.workers == 1:
            return [value]
        # As a stream of pickles, padded to whole words, which every collective supports.
        packed = pickle.dumps(value)
        words = np.frombuffer(packed + bytes(-len(packed) % 8), np.int64)
        local = len(self.devices)

        def gathered(array: np.ndarray) -> np.ndarray:
            return np.asarray(self.strategy.gather(self.spread(lambda _: tf.constant(array)), 0))

        ends = np.cumsum(gathered(np.array([len(words)], np.int64)))
        return [pickle.loads(part.tobytes()) for part in np.split(gathered(words), ends)[:-1:local]]


def _across(workers: Workers) -> tf.distribute.Strategy:
    gpus = len(tf.config.list_physical_devices("GPU"))
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec(workers.addresses),
        task_type=workers.role,
        task_id=workers.index,
        num_accelerators={"GPU": gpus},
        rpc_layer="grpc",
    )
    # Left to itself, TensorFlow takes its slower ring, even between GPUs.
    ways = tf.distribute.experimental.CommunicationImplementation
    options = tf.distribute.experimental.CommunicationOptions(
        implementation=ways.NCCL if gpus else ways.RING
    )
    strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
    # It takes SIGTERM for a notice of its own, on which a run would neither save nor stop.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))
    return strategy
