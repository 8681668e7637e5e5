"""What is compiled, and what the device does of the augmentation."""

from pipelines.core import UserError, log
from pipelines.core.settings import TrainerSettings
from pipelines.loading.device_stage import DeviceStage
from pipelines.loading.pipeline import Pipeline
from pipelines.training.cluster import Cluster


def uses_xla(settings: TrainerSettings, pipeline: Pipeline, cluster: Cluster) -> bool:
    waits_for_others = settings.sync_batch_norm and cluster.replicas > 1
    if settings.xla is True and waits_for_others:
        raise UserError("trainer.sync_batch_norm cannot be compiled. Set trainer.xla=auto.")
    if settings.xla != "auto":
        return settings.xla and not settings.eager
    # On a CPU, XLA's convolutions are slower than oneDNN's. And it compiles anew for each shape.
    return cluster.has_gpu and _has_one_size(pipeline) and not (waits_for_others or settings.eager)


def device_stage(pipeline: Pipeline, cluster: Cluster) -> DeviceStage | None:
    wish, chain = pipeline.settings.augment_on, pipeline.augmented
    if wish == "host" or (wish == "auto" and not (cluster.has_gpu and _has_one_size(pipeline))):
        return None
    if chain.mixes and len(cluster.devices) > 1 and pipeline.batch_size // cluster.replicas % 2:
        log.warning("Augmenting on the host: mixing needs an even share for each device.")
        return None
    stage = DeviceStage(chain, pipeline.reader("train"), pipeline.settings.keep_on_device)
    log.info("Augmenting on the device%s.", ", which holds the training set" * bool(stage.kept))
    if stage.on_host.steps:
        log.info("Still on the host, up to your own: %s.", ", ".join(stage.on_host.steps))
    return stage


def _has_one_size(pipeline: Pipeline) -> bool:
    return pipeline.augmented.schema.size is not None
