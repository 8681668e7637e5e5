"""What `auto` chooses: the precision, what is compiled, and where batches are augmented."""

import re

import numpy as np
import tensorflow as tf

from pipelines.core import Schema, UserError, log
from pipelines.core.settings import Precision, TrainerSettings
from pipelines.loading.device_stage import DeviceStage
from pipelines.loading.pipeline import Pipeline
from pipelines.training.cluster import Cluster

# A GPU's allocator, cuDNN, cuBLAS and XLA each say it in their own way.
NO_MEMORY = re.compile(
    r"(?i:out of memory)|RESOURCE_EXHAUSTED|ALLOC\w*_FAILED|Dst tensor is not init"
)
FLOAT16_LIMIT = 2048  # float16 ends at 65,504, and a layer's sums are larger than its inputs.


def quickest_precision(cluster: Cluster) -> Precision:
    """Tensor cores came with compute capability 7, and took bfloat16 from 8."""
    cards = tf.config.get_visible_devices("GPU")[: len(cluster.devices)]
    details = map(tf.config.experimental.get_device_details, cards)
    own = min((each.get("compute_capability", [0])[0] for each in details), default=0)
    oldest = min(cluster.gather(own))
    return "mixed_bfloat16" if oldest >= 8 else "mixed_float16" if oldest == 7 else "float32"


def fits_float16(schema: Schema) -> bool:
    """Return whether the images' values, as the network gets them, are small enough for float16."""
    for spec in schema.fields.values():
        if spec.raster and spec.normalization == "raw":
            largest = max(map(abs, spec.raster.limits))
            dtype = np.dtype(spec.raster.form.dtype)
            if dtype.kind in "iu" and not spec.raster.window:  # Only a sample was measured.
                largest = np.iinfo(dtype).max
            if largest > FLOAT16_LIMIT:
                return False
    return True


def uses_xla(settings: TrainerSettings, pipeline: Pipeline, cluster: Cluster) -> bool:
    waits_for_others = settings.sync_batch_norm and cluster.replicas > 1
    if settings.xla is True and waits_for_others:
        raise UserError("trainer.sync_batch_norm cannot be compiled. Set trainer.xla=auto.")
    if settings.xla != "auto":
        return settings.xla and not settings.eager
    # On a CPU, XLA's convolutions are slower than oneDNN's. And it compiles anew for each shape.
    return cluster.has_gpu and _has_one_size(pipeline) and not (waits_for_others or settings.eager)


def is_out_of_memory(error: tf.errors.OpError) -> bool:
    return isinstance(error, tf.errors.ResourceExhaustedError) or bool(
        NO_MEMORY.search(error.message)
    )


def compile_failure(error: tf.errors.OpError) -> str | None:
    """What XLA could not take, if that is what the error is about."""
    if is_out_of_memory(error) or not re.search(r"XLA|tf2xla|/xla/", error.message):
        return None
    if "deterministic XLA" in error.message:  # as for max pooling's gradient
        return "XLA lacks a kernel that trainer.deterministic=true needs"
    op = re.search(r"No registered '(\w+)' OpKernel", error.message)
    return f"XLA has no {op[1]} op" if op else "XLA does not take one of its ops"


def device_stage(pipeline: Pipeline, cluster: Cluster) -> DeviceStage | None:
    wish, chain = pipeline.settings.augment_on, pipeline.augmented
    if wish == "host" or (wish == "auto" and not (cluster.has_gpu and _has_one_size(pipeline))):
        return None
    if len(cluster.devices) > 1 and pipeline.batch_size // cluster.replicas % chain.group:
        log.warning("Augmenting on the host: mixing needs whole pairs or fours on each device.")
        return None
    stage = DeviceStage(chain, pipeline.reader("train"), pipeline.settings.keep_on_device)
    log.info("Augmenting on the device%s.", ", which holds the training set" * bool(stage.kept))
    if stage.on_host.steps:
        log.info("Still on the host, up to your own: %s.", ", ".join(stage.on_host.steps))
    return stage


def _has_one_size(pipeline: Pipeline) -> bool:
    return pipeline.augmented.schema.size is not None
