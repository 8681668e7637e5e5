"""From an experiment to a trainer that stands at its first step, or at its checkpoint."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from pipelines.config import Config, composing, saved
from pipelines.core.errors import UserError
from pipelines.core.schema import Schema
from pipelines.loading import Pipeline
from pipelines.loading.fingerprint import fingerprint
from pipelines.loading.pipeline import as_the_task_sees_it
from pipelines.runs.experiment import Experiment
from pipelines.system import storage
from pipelines.system.gpus import unused_gpu_warning
from pipelines.tasks import Task
from pipelines.tracking.run_folder import RunFolder
from pipelines.training.checkpoints import Checkpoint, newest_sound
from pipelines.training.cluster import Cluster
from pipelines.training.trainer import Trainer
from pipelines.training.warm_start import warm_start

log = logging.getLogger(__name__)
LOST_WORKER = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)


def ready_trainer(
    experiment: Experiment, run: RunFolder, record: dict[str, Any], resuming: bool
) -> Trainer:
    """Adds the data's schema and fingerprint to `record`."""
    cluster = Cluster.join(experiment.trainer.strategy)
    checkpoint = newest_sound(run, tidy=cluster.worker == 0) if resuming else None
    optimization = experiment.optimization()
    source = experiment.settings.init_from
    earlier = RunFolder.existing(source) if source and not resuming else None
    earlier_classes = earlier.schema().classes if earlier else ()
    data = experiment.data(run.schema() if resuming else None, earlier_classes)
    found = fingerprint(data)
    if resuming and found != record["fingerprint"]:
        raise UserError(
            f"The data in {data.root} is not what this run began with. Point dataset.root at "
            "the original, or start a new run with init_from=RUN_FOLDER."
        )
    task = experiment.task(as_the_task_sees_it(data.schema, experiment.loader), cluster.strategy)
    pipeline = experiment.pipeline(data, task)
    record |= {"fingerprint": found, "schema": pipeline.schema.to_json()}
    if not resuming and not earlier:
        with cluster.strategy.scope():
            task.load_pretrained()
    _describe(pipeline, cluster, task)
    with pipeline.plain_errors():
        pipeline.reader("train")
        trainer = Trainer(task, pipeline, *optimization, cluster, experiment.trainer)
        if checkpoint:
            trainer.restore(checkpoint)
        else:
            trainer.measure_baselines()
            trainer.check_objective()
    if earlier:
        checkpoint = Checkpoint(earlier.chosen_checkpoint(experiment.settings.init_checkpoint))
        with _naming_model_differences(saved.read_config(earlier), experiment.config):
            warm_start(task, checkpoint, _classes(earlier.schema()) == _classes(pipeline.schema))
        log.info("Starting from %s.", checkpoint.path)
    return trainer


def keep_assets(pipeline: Pipeline, run: RunFolder) -> None:
    for path in pipeline.data.dataset.assets(pipeline.data.root):
        with storage.atomic_file(run.assets / path.name) as file:
            file.write(path.read_bytes())


@contextmanager
def plain_device_errors(experiment: Experiment) -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise UserError("Out of memory. Lower batch_size, or raise trainer.accumulate.") from error
    except LOST_WORKER as error:
        if experiment.trainer.strategy != "multi_worker":
            raise
        raise UserError(
            "Lost contact with another worker. Start them all again to resume."
        ) from error
    finally:
        keras.config.set_dtype_policy("float32")  # the process may be a user's notebook


def _classes(schema: Schema) -> list[tuple[str, ...]]:
    return [spec.classes for spec in schema.fields.values() if spec.classes]


def _describe(pipeline: Pipeline, cluster: Cluster, task: Task) -> None:
    data = pipeline.data
    counts = [f"{source.count:,} {name}" for name, source in data.splits.items() if name != "test"]
    workers = f" of each of {cluster.workers} workers" if cluster.workers > 1 else ""
    devices = ", ".join(cluster.devices) + workers
    parameters = f"{task.network.count_params():,}"
    log.info("%s examples; %s parameters; on %s", ", ".join(counts), parameters, devices)
    if not cluster.has_gpu and (warning := unused_gpu_warning()):
        log.warning("%s", warning)
    if "val" not in data.splits:
        log.warning("There is no validation data, so there are no metrics and no best checkpoint.")
    # A dense task takes another patch each time.
    if pipeline.batch_size > pipeline.count("train") and not task.is_dense:
        log.warning("batch_size is larger than the training set, so a batch repeats examples.")


@contextmanager
def _naming_model_differences(theirs: Config, ours: Config) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        mine = composing.flattened(ours["model"], "model.")
        settings = composing.flattened(theirs["model"], "model.").items()
        differing = " ".join(f"{key}={value}" for key, value in settings if mine.get(key) != value)
        told = f"init_from: {error} Use that run's task, model, channels and image size."
        raise UserError(f"{told} That run has {differing}" if differing else told) from error
