"""The devices and workers that a run trains on."""

import functools
import os
import pickle
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import tensorflow as tf

from pipelines.core.errors import UserError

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
            strategy = tf.distribute.MultiWorkerMirroredStrategy(_resolver())
            contexts: list[tf.distribute.InputContext] = []

            def note(context: tf.distribute.InputContext) -> tf.data.Dataset:
                contexts.append(context)
                return tf.data.Dataset.range(1)

            strategy.distribute_datasets_from_function(note)
            return cls(strategy, contexts[0].input_pipeline_id, contexts[0].num_input_pipelines)
        found = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        devices = [device.name for device in found]
        if kind == "mirrored":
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

    def gather(self, value: Value) -> list[Value]:
        """Every worker's value, in order. All workers must call it."""
        if self.workers == 1:
            return [value]
        # As a stream of pickles, padded to whole words, which every collective supports.
        packed = pickle.dumps(value)
        words = np.frombuffer(packed + bytes(-len(packed) % 4), np.int32)
        local = len(self.devices)

        def gathered(array: np.ndarray) -> np.ndarray:
            values = self.strategy.experimental_distribute_values_from_function(
                lambda _: tf.constant(array)
            )
            return np.asarray(self.strategy.gather(values, axis=0))

        ends = np.cumsum(gathered(np.array([len(words)], np.int32)))
        return [pickle.loads(part.tobytes()) for part in np.split(gathered(words), ends)[:-1:local]]


def _resolver() -> tf.distribute.cluster_resolver.ClusterResolver:
    if "TF_CONFIG" in os.environ:
        return tf.distribute.cluster_resolver.TFConfigClusterResolver()
    if "SLURM_STEP_NODELIST" not in os.environ:
        raise UserError("trainer.strategy=multi_worker needs TF_CONFIG, or to be started by srun.")
    # Jobs that share a node need different ports.
    port = 20000 + int(os.environ.get("SLURM_JOB_ID", 0)) % 1000 * 10
    # It is asked for the addresses only: it cannot describe a task without GPUs.
    slurm = tf.distribute.cluster_resolver.SlurmClusterResolver(
        port_base=port,
        gpus_per_node=int(os.environ["SLURM_STEP_NUM_TASKS"]),
        gpus_per_task=1,
        auto_set_gpu=False,
    )
    workers = slurm.cluster_spec()
    return tf.distribute.cluster_resolver.SimpleClusterResolver(
        workers,
        task_type=slurm.task_type,
        task_id=slurm.task_id,
        num_accelerators={"GPU": len(tf.config.list_physical_devices("GPU"))},
        rpc_layer="grpc",
    )
