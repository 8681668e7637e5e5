"""Building an experiment's trainer, either at its first step or restored from a checkpoint."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import keras
import tensorflow as tf

from pipelines.config import Config, composing, saved
from pipelines.config.instantiate import import_target
from pipelines.core import Schema, log
from pipelines.core.errors import UserError, collect_errors
from pipelines.core.gpus import describe_unused_gpu
from pipelines.core.settings import Precision
from pipelines.data.data import Data
from pipelines.loading.pipeline import Pipeline, build_task_schema
from pipelines.runs.examples_file import RunExamples
from pipelines.runs.experiment import SELECTS_ON_TEST_MESSAGE, Experiment
from pipelines.runs.migration import find_exact_examples, list_saved_data
from pipelines.runs.unseen import find_lineage_examples, remove_seen_from_val
from pipelines.tasks import Task
from pipelines.tasks.warm_start import ClassMatch
from pipelines.tracking.run_folder import RunFolder
from pipelines.training import placement
from pipelines.training.checkpoints import Checkpoint, load_newest_valid_checkpoint, warm_start
from pipelines.training.cluster import Cluster
from pipelines.training.trainer import Trainer

LOST_WORKER_ERRORS = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)


class PreparedTrainer(NamedTuple):
    """A trainer that is ready to train, with the lists of examples that its run must save."""

    trainer: Trainer
    resumed_examples: RunExamples | None  # the run's original examples, if it is resuming
    parent_examples: list[RunExamples]  # the examples of a new run's init_from ancestors


def prepare_trainer(
    experiment: Experiment, run: RunFolder, resuming: bool, is_search: bool = False
) -> PreparedTrainer:
    """Build the data, task and trainer of a run, and load the weights that it starts from.

    Those are the run's newest valid checkpoint if it is resuming, else the checkpoint of its
    init_from parent, else any pretrained weights. `is_search` says that a hyperparameter search
    will select by the run's val score.
    """
    cluster = Cluster.join(experiment.trainer.strategy)
    checkpoint = (
        load_newest_valid_checkpoint(run, repair=cluster.worker_index == 0) if resuming else None
    )
    optimizer, schedule = experiment.build_optimizer_and_schedule()

    parent = None
    resumed_examples = None
    parent_examples = []
    saved_precision = None
    model_files = None
    if resuming:
        data, resumed_examples = _restore_original_data(experiment, run)
        # Whether a checkpoint has a loss scale depends on the precision, so that cannot change.
        saved_precision = run.read_record().get("precision")
        model_files = run.model_files_dir
    elif experiment.settings.init_from:
        parent = RunFolder.from_existing(experiment.settings.init_from)
        data = experiment.load_data(parent.read_schema().classes, is_search)
        parent_examples = find_lineage_examples(parent, data)
        data = remove_seen_from_val(data, parent_examples, parent)
    else:
        data = experiment.load_data((), is_search)

    schema = build_task_schema(data.schema, experiment.loader)
    precision = saved_precision or _choose_precision(experiment, cluster, schema)
    if parent and _has_same_model_name(parent, experiment):
        model_files = parent.model_files_dir
    task = experiment.build_task(schema, cluster.strategy, precision, model_files)
    pipeline = experiment.build_pipeline(data, task)
    if not resuming and not parent:
        with cluster.strategy.scope():
            task.load_pretrained()
    _log_overview(pipeline, cluster, task, precision)

    settings = replace(experiment.trainer, precision=precision)
    with pipeline.unwrap_errors():
        pipeline.get_reader("train")
        trainer = Trainer(task, pipeline, optimizer, schedule, cluster, settings)
        if checkpoint and settings.minutes:
            trainer.set_length(run.read_record()["steps"])
        if checkpoint:
            trainer.restore(checkpoint)
        else:
            trainer.measure_baselines()
    if parent:
        _load_parent_weights(parent, task, experiment)
    return PreparedTrainer(trainer, resumed_examples, parent_examples)


def warn_if_data_changed(repeated_run: RunFolder, data: Data, config: Config) -> None:
    """Log a warning if `data` differs from the data of the run that repeat= names.

    There is no warning if `config` asks for another dataset or root on purpose.
    """
    original = saved.read_config(repeated_run)["dataset"]
    if any(original.get(key) != config["dataset"].get(key) for key in ("_target_", "root")):
        return
    if "schema" not in repeated_run.read_record():
        return

    _, changes = _compare_with_saved_examples(repeated_run, data)
    if changes:
        log.warning("The data is not what %s began with. %s", repeated_run.path, changes)


@contextmanager
def explain_device_errors(experiment: Experiment) -> Iterator[None]:
    """Turn known TensorFlow errors, such as running out of memory, into a UserError.

    On exit, reset Keras's dtype policy to float32, since the process may be a user's notebook.
    """
    try:
        yield
    except tf.errors.OpError as error:
        message = _describe_device_error(error, experiment)
        if message:
            raise UserError(message) from error
        raise
    finally:
        keras.config.set_dtype_policy("float32")


def _has_same_model_name(parent: RunFolder, experiment: Experiment) -> bool:
    """Return whether the parent run has the same model.name as the experiment."""
    parent_name = saved.read_config(parent)["model"].get("name")
    return bool(parent_name == experiment.config["model"].get("name"))


def _choose_precision(experiment: Experiment, cluster: Cluster, schema: Schema) -> Precision:
    """Return trainer.precision, resolving `auto` to the fastest precision that is safe.

    Raise UserError if mixed_float16 is asked for and the images' values may overflow it.
    """
    requested = experiment.trainer.precision
    if requested == "mixed_float16" and not placement.fits_float16(schema):
        raise UserError(
            "With normalization=raw, these images' values may overflow float16. Choose another "
            "dataset.normalization, or set trainer.precision=float32."
        )
    if requested != "auto":
        return requested

    fastest = placement.choose_fastest_precision(cluster)
    if fastest == "mixed_float16" and not placement.fits_float16(schema):
        log.info("Training in float32, as these images' raw values may overflow float16.")
        return "float32"

    # A user's own layers and losses may not be written for 16 bits, so the user has to ask for it.
    classes = (import_target(experiment.config[key], key) for key in ("task", "model"))
    if fastest != "float32" and not all(cls.__module__.startswith("pipelines.") for cls in classes):
        log.info(
            "Your own task or model trains in float32. trainer.precision=%s is faster.", fastest
        )
        return "float32"
    return fastest


def _restore_original_data(experiment: Experiment, run: RunFolder) -> tuple[Data, RunExamples]:
    """Return the data of a resuming run, split as it was at the start, and the run's examples.

    Raise UserError if the data has changed since then.
    """
    # Errors are held back, so that a new class is reported as a change like any other.
    with collect_errors() as data_errors:
        data = list_saved_data(run, experiment, experiment.build_dataset())
    examples, changes = _compare_with_saved_examples(run, data)
    if changes or not examples:
        raise UserError(
            f"The data in {data.table.describe_roots()} is not what this run began with. "
            f"{changes} Point dataset.root at the original, or start a new run with "
            "init_from=RUN_FOLDER."
        )
    for error in data_errors:
        if not error.is_warning:
            raise error
        log.warning("%s", error)

    had_patience = saved.read_config(run)["trainer"].get("patience")
    if examples.val_from == "test" and experiment.trainer.patience and not had_patience:
        raise UserError(
            f"{SELECTS_ON_TEST_MESSAGE} Start a new run, which holds out a part of train."
        )
    return data.with_splits(examples.restore_assignment(data.table)), examples


def _compare_with_saved_examples(run: RunFolder, data: Data) -> tuple[RunExamples | None, str]:
    """Return the run's examples, if known, and how `data` differs from them ("" if it does not)."""
    examples = find_exact_examples(run, data)
    if not examples:
        return None, "The run kept no list of its files, so the changes cannot be named."
    return examples, examples.describe_changes(data)


def _describe_device_error(error: tf.errors.OpError, experiment: Experiment) -> str | None:
    """Return a message for the user about a known TensorFlow error, or None for any other."""
    settings = experiment.trainer
    if placement.is_out_of_memory(error):
        return (
            f"Out of memory, with batch_size={experiment.settings.batch_size} and "
            f"trainer.accumulate={settings.accumulate}. Lower batch_size, or raise "
            "trainer.accumulate, which splits each batch into that many parts. If it happened "
            "during an evaluation, lower loader.val_batch_size."
        )

    # The pattern skips indented lines, which belong to a traceback.
    determinism_lines = re.findall(r"(?im)^\S.*determinis.*", error.message)
    if settings.deterministic and determinism_lines:
        return f"This model cannot run with trainer.deterministic=true. {determinism_lines[-1]}"

    if settings.strategy == "multi_worker" and isinstance(error, LOST_WORKER_ERRORS):
        return "Lost contact with a worker. Start them all again to resume."
    return None


def _log_overview(pipeline: Pipeline, cluster: Cluster, task: Task, precision: str) -> None:
    """Log the example counts, the parameter count and the devices, and warn of likely mistakes."""
    data = pipeline.data
    counts = [f"{len(rows):,} {split}" for split, rows in data.splits.items() if split != "test"]
    devices = ", ".join(cluster.devices)
    if cluster.worker_count > 1:
        devices += f" of each of {cluster.worker_count} workers"
    if precision != "float32":
        devices += f", in {precision}"
    num_parameters = f"{task.network.count_params():,}"
    log.info("%s examples; %s parameters; on %s", ", ".join(counts), num_parameters, devices)

    if not cluster.has_gpu and (warning := describe_unused_gpu()):
        log.warning("%s", warning)
    if "val" not in data.splits:
        log.warning("There is no validation data, so there are no metrics and no best checkpoint.")
    # A dense task takes a different patch each time that an example repeats, so it is exempt.
    if pipeline.batch_size > pipeline.count("train") and not task.is_dense:
        log.warning("batch_size is larger than the training set, so a batch repeats examples.")


def _load_parent_weights(parent: RunFolder, task: Task, experiment: Experiment) -> None:
    """Load the init_from run's checkpoint into the task. Raise UserError if it does not fit."""
    checkpoint = Checkpoint(parent.find_checkpoint(experiment.settings.init_checkpoint))
    classes = ClassMatch(task.schema, parent.read_schema())
    try:
        warm_start(task, checkpoint, classes)
    except UserError as error:
        settings = composing.flatten_config(experiment.config["model"], "model.")
        parent_settings = composing.flatten_config(saved.read_config(parent)["model"], "model.")
        differences = [
            f"{key}={value}" for key, value in parent_settings.items() if settings.get(key) != value
        ]
        message = f"init_from: {error} Use that run's task, model, channels and image size."
        if differences:
            message += f" That run has {' '.join(differences)}"
        raise UserError(message) from error
    log.info("Starting from %s.", checkpoint.path)
    if not classes.is_identical:
        known_count, count = len(classes.saved_indices), len(task.schema.output_names)
        log.info("That run knows %d of the %d classes, by their names.", known_count, count)
