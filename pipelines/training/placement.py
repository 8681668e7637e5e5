"""What the `auto` settings choose: the precision, the use of XLA, and where batches are augmented.

This module also recognizes the device errors that those choices can cause.
"""

import re

import numpy as np
import tensorflow as tf

from pipelines.core import Schema, UserError, log
from pipelines.core.settings import Precision, TrainerSettings
from pipelines.loading.device_stage import DeviceStage
from pipelines.loading.pipeline import Pipeline
from pipelines.training.cluster import Cluster

# The GPU allocator, cuDNN, cuBLAS and XLA each report a lack of memory in their own words.
OUT_OF_MEMORY_PATTERN = re.compile(
    r"(?i:out of memory)|RESOURCE_EXHAUSTED|ALLOC\w*_FAILED|Dst tensor is not init"
)
MAX_FLOAT16_INPUT = 2048  # float16 ends at 65,504, and a layer's sums are larger than its inputs.


def choose_fastest_precision(cluster: Cluster) -> Precision:
    """Return the fastest precision that every GPU of every worker supports.

    Tensor cores came with compute capability 7, and support bfloat16 from 8. All workers must
    call this.
    """
    capabilities = []
    for gpu in tf.config.get_visible_devices("GPU")[: len(cluster.devices)]:
        details = tf.config.experimental.get_device_details(gpu)
        capabilities.append(details.get("compute_capability", [0])[0])

    min_capability = min(cluster.gather(min(capabilities, default=0)))
    if min_capability >= 8:
        return "mixed_bfloat16"
    if min_capability == 7:
        return "mixed_float16"
    return "float32"


def fits_float16(schema: Schema) -> bool:
    """Return whether the images' values, as the network gets them, are small enough for float16."""
    for spec in schema.fields.values():
        if spec.raster and spec.normalization == "raw":
            max_value = max(abs(limit) for limit in spec.raster.limits)
            dtype = np.dtype(spec.raster.form.dtype)
            if dtype.kind in "iu" and not spec.raster.window:
                # The limits were measured on a sample, so other images may have larger integers.
                max_value = np.iinfo(dtype).max
            if max_value > MAX_FLOAT16_INPUT:
                return False
    return True


def should_use_xla(settings: TrainerSettings, pipeline: Pipeline, cluster: Cluster) -> bool:
    """Return whether to compile with XLA.

    Raise a UserError if trainer.xla=true is combined with batch norm across several devices.
    """
    syncs_batch_norm = settings.sync_batch_norm and cluster.replica_count > 1
    if settings.xla is True and syncs_batch_norm:
        raise UserError("trainer.sync_batch_norm cannot be compiled. Set trainer.xla=auto.")
    if settings.eager:
        return False
    if settings.xla != "auto":
        return settings.xla

    # On a CPU, XLA's convolutions are slower than oneDNN's. XLA also recompiles for each new shape.
    return cluster.has_gpu and _has_fixed_size(pipeline) and not syncs_batch_norm


def is_out_of_memory(error: tf.errors.OpError) -> bool:
    """Return whether a TensorFlow error means that a device ran out of memory."""
    if isinstance(error, tf.errors.ResourceExhaustedError):
        return True
    return bool(OUT_OF_MEMORY_PATTERN.search(error.message))


def explain_compile_failure(error: tf.errors.OpError) -> str | None:
    """Return why XLA could not compile a function, or None if the error has another cause."""
    if is_out_of_memory(error) or not re.search(r"XLA|tf2xla|/xla/", error.message):
        return None
    if "deterministic XLA" in error.message:  # The gradient of max pooling is one such case.
        return "XLA lacks a kernel that trainer.deterministic=true needs"

    missing_op = re.search(r"No registered '(\w+)' OpKernel", error.message)
    if missing_op:
        return f"XLA has no {missing_op[1]} op"
    return "XLA does not support one of its ops"


def build_device_stage(pipeline: Pipeline, cluster: Cluster) -> DeviceStage | None:
    """Return the stage that augments on the device, or None to augment on the host.

    This follows loader.augment_on, and logs what will run on the device.
    """
    setting = pipeline.settings.augment_on
    transforms = pipeline.train_chain
    if setting == "host":
        return None
    if setting == "auto" and not (cluster.has_gpu and _has_fixed_size(pipeline)):
        return None

    replica_batch_size = pipeline.batch_size // cluster.replica_count
    if len(cluster.devices) > 1 and replica_batch_size % transforms.group_size:
        log.warning(
            "Augmenting on the host: mixing needs whole groups of two or four examples on each "
            "device."
        )
        return None

    stage = DeviceStage(transforms, pipeline.get_reader("train"), pipeline.settings.keep_on_device)
    if stage.device_set:
        log.info("Augmenting on the device, which holds the training set.")
    else:
        log.info("Augmenting on the device.")
    if stage.host_chain.steps:
        names = ", ".join(stage.host_chain.steps)
        log.info("Your own transforms, and those before them, still run on the host: %s.", names)
    return stage


def _has_fixed_size(pipeline: Pipeline) -> bool:
    """Return whether all training batches have the same height and width."""
    return pipeline.train_chain.schema.size is not None
