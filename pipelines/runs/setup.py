"""From an experiment to a trainer that stands at its first step, or at its checkpoint."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import keras
import tensorflow as tf

from pipelines.config import Config, composing, saved
from pipelines.config.instantiate import target_of
from pipelines.core import Schema, log
from pipelines.core.errors import UserError, collecting
from pipelines.core.gpus import unused_gpu_warning
from pipelines.core.settings import Precision
from pipelines.data.data import Data
from pipelines.loading.pipeline import Pipeline, as_the_task_sees_it
from pipelines.runs.examples_file import RunExamples
from pipelines.runs.experiment import CHOOSES_BY_TEST, Experiment
from pipelines.runs.migration import exact_examples, list_saved_data
from pipelines.runs.unseen import lineage_of, without_learned
from pipelines.tasks import Task
from pipelines.tracking.run_folder import RunFolder
from pipelines.training import placement
from pipelines.training.checkpoints import Checkpoint, newest_sound, warm_start
from pipelines.training.cluster import Cluster
from pipelines.training.trainer import Trainer

LOST_WORKER = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)


class ReadyTrainer(NamedTuple):
    trainer: Trainer
    began_with: RunExamples | None  # the run's own examples, if it is resuming
    parents: list[RunExamples]  # those of the runs that a new run starts from


def ready_trainer(
    experiment: Experiment, run: RunFolder, resuming: bool, searches: bool = False
) -> ReadyTrainer:
    cluster = Cluster.join(experiment.trainer.strategy)
    checkpoint = newest_sound(run, tidy=cluster.worker == 0) if resuming else None
    optimization = experiment.optimization()
    source = experiment.settings.init_from
    earlier = RunFolder.existing(source) if source and not resuming else None
    data, examples = _data_as_it_began(experiment, run) if resuming else (None, None)
    data = data or experiment.data(earlier.schema().classes if earlier else (), searches)
    parents = []
    if earlier:
        parents = lineage_of(earlier, data)
        data = without_learned(data, parents, earlier)
    # A checkpoint holds a loss scale or none, so a run keeps the precision that it began with.
    began_with = run.record().get("precision") if resuming else None
    schema = as_the_task_sees_it(data.schema, experiment.loader)
    precision = began_with or _precision(experiment, cluster, schema)
    model_files = run.model_files if resuming else None
    if earlier and saved.read_config(earlier)["model"].get("name") == experiment.config[
        "model"
    ].get("name"):
        model_files = earlier.model_files
    task = experiment.task(schema, cluster.strategy, precision, model_files)
    pipeline = experiment.pipeline(data, task)
    if not resuming and not earlier:
        with cluster.strategy.scope():
            task.load_pretrained()
    _describe(pipeline, cluster, task, precision)
    settings = replace(experiment.trainer, precision=precision)
    with pipeline.plain_errors():
        pipeline.reader("train")
        trainer = Trainer(task, pipeline, *optimization, cluster, settings)
        if checkpoint:
            trainer.restore(checkpoint)
        else:
            trainer.measure_baselines()
    if earlier:
        _start_from(earlier, task, experiment)
    return ReadyTrainer(trainer, examples, parents)


def _precision(experiment: Experiment, cluster: Cluster, schema: Schema) -> Precision:
    """A user's own layers and losses may not be written for 16 bits, so they have to ask."""
    if experiment.trainer.precision == "mixed_float16" and not placement.fits_float16(schema):
        raise UserError(
            "With normalization=raw, these images' values may overflow float16. Choose another "
            "dataset.normalization, or set trainer.precision=float32."
        )
    if experiment.trainer.precision != "auto":
        return experiment.trainer.precision
    best = placement.quickest_precision(cluster)
    if best == "mixed_float16" and not placement.fits_float16(schema):
        log.info("Training in float32, as these images' raw values may overflow float16.")
        return "float32"
    parts = (target_of(experiment.config[key], key) for key in ("task", "model"))
    if best != "float32" and any(not each.__module__.startswith("pipelines.") for each in parts):
        log.info("Your own task or model trains in float32. trainer.precision=%s is quicker.", best)
        return "float32"
    return best


def _data_as_it_began(experiment: Experiment, run: RunFolder) -> tuple[Data, RunExamples]:
    with collecting() as faults:  # a new class is a change like any other
        data = list_saved_data(run, experiment, experiment.dataset())
    examples, changes = _compared(run, data)
    if changes or not examples:
        raise UserError(
            f"The data in {data.root} is not what this run began with. {changes} Point "
            "dataset.root at the original, or start a new run with init_from=RUN_FOLDER."
        )
    for fault in faults:
        if not fault.is_warning:
            raise fault
        log.warning("%s", fault)
    had_patience = saved.read_config(run)["trainer"].get("patience")
    if examples.val_from == "test" and experiment.trainer.patience and not had_patience:
        raise UserError(f"{CHOOSES_BY_TEST} Start a new run, which holds out a part of train.")
    return data.divided(examples.division_of(data.table)), examples


def tell_of_changes(repeated: RunFolder, data: Data, config: Config) -> None:
    """For repeat=, unless it was asked for other data."""
    first = saved.read_config(repeated)["dataset"]
    if any(first.get(key) != config["dataset"].get(key) for key in ("_target_", "root")):
        return
    if "schema" in repeated.record() and (changes := _compared(repeated, data)[1]):
        log.warning("The data is not what %s began with. %s", repeated.path, changes)


def _compared(run: RunFolder, data: Data) -> tuple[RunExamples | None, str]:
    examples = exact_examples(run, data)
    return examples, examples.changes_in(data) if examples else "It kept no list of its files."


@contextmanager
def plain_device_errors(experiment: Experiment) -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        if told := _explained(error, experiment):
            raise UserError(told) from error
        raise
    finally:
        keras.config.set_dtype_policy("float32")  # the process may be a user's notebook


def _explained(error: tf.errors.OpError, experiment: Experiment) -> str | None:
    size, settings = experiment.settings.batch_size, experiment.trainer
    if placement.is_out_of_memory(error):
        return (
            f"Out of memory, with batch_size={size} and trainer.accumulate={settings.accumulate}. "
            "Lower the first, or raise the second, which takes each batch in so many parts. If it "
            "happened in an evaluation, lower loader.val_batch_size."
        )
    about_it = re.findall(r"(?im)^\S.*determinis.*", error.message)  # a traceback is indented
    if settings.deterministic and about_it:
        return f"trainer.deterministic=true cannot be met by this model. {about_it[-1]}"
    if settings.strategy == "multi_worker" and isinstance(error, LOST_WORKER):
        return "Lost contact with a worker. Start them all again to resume."
    return None


def _classes(schema: Schema) -> list[object]:
    return [(spec.classes, spec.offset) for spec in schema.fields.values() if spec.classes]


def _describe(pipeline: Pipeline, cluster: Cluster, task: Task, precision: str) -> None:
    data = pipeline.data
    counts = [f"{len(rows):,} {name}" for name, rows in data.splits.items() if name != "test"]
    workers = f" of each of {cluster.workers} workers" if cluster.workers > 1 else ""
    devices = ", ".join(cluster.devices) + workers + f", in {precision}" * (precision != "float32")
    parameters = f"{task.network.count_params():,}"
    log.info("%s examples; %s parameters; on %s", ", ".join(counts), parameters, devices)
    if not cluster.has_gpu and (warning := unused_gpu_warning()):
        log.warning("%s", warning)
    if "val" not in data.splits:
        log.warning("There is no validation data, so there are no metrics and no best checkpoint.")
    # A dense task takes another patch each time.
    if pipeline.batch_size > pipeline.count("train") and not task.is_dense:
        log.warning("batch_size is larger than the training set, so a batch repeats examples.")


def _start_from(earlier: RunFolder, task: Task, experiment: Experiment) -> None:
    checkpoint = Checkpoint(earlier.chosen_checkpoint(experiment.settings.init_checkpoint))
    try:
        warm_start(task, checkpoint, _classes(earlier.schema()) == _classes(task.schema))
    except UserError as error:
        mine = composing.flattened(experiment.config["model"], "model.")
        settings = composing.flattened(saved.read_config(earlier)["model"], "model.").items()
        differing = " ".join(f"{key}={value}" for key, value in settings if mine.get(key) != value)
        told = f"init_from: {error} Use that run's task, model, channels and image size."
        raise UserError(f"{told} That run has {differing}" if differing else told) from error
    log.info("Starting from %s.", checkpoint.path)
