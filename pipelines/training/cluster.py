"""The devices and workers that a run trains on.

A *worker* is one process of a multi-worker run. A *replica* is the copy of the model on one device.
"""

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
from pipelines.core.workers import ClusterConfig

T = TypeVar("T")


@dataclass(frozen=True)
class Cluster:
    """A tf.distribute strategy, and this process's position among the workers."""

    strategy: tf.distribute.Strategy
    worker_index: int = 0  # this worker's index, which is 0 for the chief
    worker_count: int = 1  # how many workers there are

    @classmethod
    @functools.cache
    def join(cls, strategy_name: str) -> "Cluster":
        """Return the cluster for a value of trainer.strategy, and create it on the first call.

        It is created once in each process, because a second strategy would reuse the first one's
        collective keys. A multi-worker cluster must be joined before TensorFlow runs anything.
        """
        if strategy_name == "multi_worker":
            workers = ClusterConfig.from_environment()
            return cls(
                _create_multi_worker_strategy(workers), workers.rank, len(workers.trainer_addresses)
            )

        devices = tf.config.list_logical_devices("GPU")
        if not devices:
            devices = tf.config.list_logical_devices("CPU")
        device_names = [device.name for device in devices]
        if strategy_name == "mirrored" and len(device_names) > 1:
            return cls(tf.distribute.MirroredStrategy(device_names))
        return cls(tf.distribute.OneDeviceStrategy(device_names[0]))

    @property
    def devices(self) -> list[str]:
        """The names of this worker's devices, such as `GPU:0`."""
        return [name.rpartition("device:")[2] for name in self.strategy.extended.worker_devices]

    @property
    def replica_count(self) -> int:
        """The number of devices on all workers together."""
        return int(self.strategy.num_replicas_in_sync)

    @property
    def has_gpu(self) -> bool:
        """Whether this worker trains on GPUs."""
        return self.devices[0].startswith("GPU")

    def copy_to_devices(self, arrays: Batch) -> Batch:
        """Copy the arrays to each of this worker's devices, and return a per-replica value."""
        copies = []
        for device in self.strategy.extended.worker_devices:
            with tf.device(device):
                copies.append({name: tf.identity(array) for name, array in arrays.items()})
        return self.distribute(lambda device_index: copies[device_index])

    def distribute(self, make_value: Callable[[Any], Any]) -> Any:
        """Return a per-replica value, by calling `make_value` with each local device's index."""
        return self.strategy.experimental_distribute_values_from_function(
            lambda context: make_value(context.replica_id_in_sync_group % len(self.devices))
        )

    def gather(self, value: T) -> list[T]:
        """Return every worker's picklable value, in worker order. All workers must call this."""
        if self.worker_count == 1:
            return [value]

        def concatenate_across_replicas(array: np.ndarray) -> np.ndarray:
            """Return an array from every device of every worker, joined along its first axis."""
            per_replica = self.distribute(lambda _: tf.constant(array))
            return np.asarray(self.strategy.gather(per_replica, 0))

        # The pickle is padded and sent as int64, which every kind of collective supports.
        pickled = pickle.dumps(value)
        payload = np.frombuffer(pickled + bytes(-len(pickled) % 8), np.int64)
        lengths = concatenate_across_replicas(np.array([len(payload)], np.int64))
        payloads = np.split(concatenate_across_replicas(payload), np.cumsum(lengths))[:-1]

        # All devices of a worker sent the same payload, so only the first of each is read.
        return [pickle.loads(part.tobytes()) for part in payloads[:: len(self.devices)]]


def _create_multi_worker_strategy(workers: ClusterConfig) -> tf.distribute.Strategy:
    """Connect to the other workers, and return the strategy that trains across all of them."""
    gpu_count = len(tf.config.list_physical_devices("GPU"))
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec(workers.addresses),
        task_type=workers.role,
        task_id=workers.index,
        num_accelerators={"GPU": gpu_count},
        rpc_layer="grpc",
    )
    # By default TensorFlow uses its slower ring all-reduce, even between GPUs.
    implementations = tf.distribute.experimental.CommunicationImplementation
    options = tf.distribute.experimental.CommunicationOptions(
        implementation=implementations.NCCL if gpu_count else implementations.RING
    )
    strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver, options)

    # The strategy takes over SIGTERM, after which a run would neither save nor stop on that
    # signal. So Python's handler is installed again.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))
    return strategy
