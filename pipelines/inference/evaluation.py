"""Evaluating trained models on a split, and writing their metrics or their mistakes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.core import Kind, UserError
from pipelines.data.data import Data
from pipelines.inference import ensemble
from pipelines.inference.coco_results import write_coco_results
from pipelines.inference.scored_data import list_ensemble_data, merge_splits
from pipelines.inference.trained import ScorableModel, TrainedModel, build_output_metadata
from pipelines.io import storage
from pipelines.io.spreadsheet import write_csv
from pipelines.loading.pipeline import Pipeline
from pipelines.runs.setup import explain_device_errors
from pipelines.tasks import Task
from pipelines.tracking.mistakes_page import (
    MAX_PICTURES,
    write_mistakes_page,
    write_mistakes_table,
)
from pipelines.training.cluster import Cluster
from pipelines.training.evaluation import Evaluator
from pipelines.training.review import build_review
from pipelines.training.uncertainty import measure_uncertainty

MARKER_FILE = "evaluation.json"


@contextmanager
def open_evaluator(
    models: Sequence[ScorableModel],
    split: str,
    eager: bool = False,
    with_baselines: bool = False,
    merged_data: tuple[list[Data], np.ndarray] | None = None,
) -> Iterator[tuple[Evaluator, dict[str, float]]]:
    """Yield an evaluator of the models on a split, and the baseline metrics if they are asked for.

    In an ensemble, each example is scored only by the runs that would be scored on it alone, which
    for val and test leaves out those that trained on it. The baselines are measured here because a
    GAN's baseline needs the initial weights, before the checkpoint is loaded. `merged_data` is the
    result of `merge_splits`, for a caller that has chosen the rows.
    """
    if merged_data is None:
        merged_data = merge_splits([data for data, _ in list_ensemble_data(models, split)], split)
    data_by_model, ensemble_weights = merged_data
    all_rows = data_by_model[0].splits[split]
    if split == "train":
        # Under any other name, the pipeline reads a split once and with nothing random.
        split = "training"
        splits = data_by_model[0].splits | {split: all_rows.copy()}
        data_by_model = [replace(data, splits=splits) for data in data_by_model]

    cluster = Cluster.join("single")
    experiment = models[0].experiment
    tasks = [model.build_task(cluster.strategy) for model in models]
    _, fields = ensemble.build_views(models, tasks)
    _require_fields(tasks[0], data_by_model[0])
    pipeline = experiment.build_pipeline(data_by_model[0], tasks[0], fills_cache=False)
    has_more_classes = len(pipeline.schema.output_names) > len(tasks[0].schema.output_names)

    # Each further view reads the same batches of examples, but in its own frame.
    view_pipelines: dict[str, Pipeline] = {}
    for field, data in zip(fields, data_by_model, strict=True):
        if field != fields[0] and field not in view_pipelines:
            view_pipelines[field] = replace(pipeline, data=data, transforms={})

    with explain_device_errors(experiment), ExitStack() as stack:
        for open_pipeline in (pipeline, *view_pipelines.values()):
            stack.enter_context(closing(open_pipeline))
            stack.enter_context(open_pipeline.unwrap_errors())
        if not has_more_classes:  # The networks and the baselines have no place for those.
            tasks[0].adapt_to_data(pipeline)
        settings = replace(experiment.trainer, eager=eager or models[0].needs_eager)
        evaluator = Evaluator(tasks[0], pipeline, cluster, split, settings, view_pipelines)
        baselines = (
            evaluator.evaluate_baselines() if with_baselines and not has_more_classes else {}
        )

        task = ensemble.load_ensemble(models, tasks, fields, ensemble_weights)
        if has_more_classes:
            task = task.with_more_classes(pipeline.schema)
        # An evaluator holds its task's `predict`, which loading may have replaced.
        yield replace(evaluator, task=task), baselines


def _require_fields(task: Task, data: Data) -> None:
    """Raise UserError if the data lacks a field that the task is scored on."""
    missing_fields = [name for name in task.needs if name not in data.schema.fields]
    if missing_fields:
        raise UserError(
            f"The model is scored on the field(s) {', '.join(missing_fields)}, and {data.root} "
            f"gives only {', '.join(data.schema.fields)}. Choose a dataset= that has them."
        )


def evaluate(models: Sequence[TrainedModel], split: str, folder: Path | None) -> dict[str, float]:
    """Return the models' metrics on a split, with their intervals and the baselines.

    With a `folder`, also write the pictures, the task's tables and evaluation.json there.
    """
    with open_evaluator(models, split, with_baselines=True) as (evaluator, baselines):
        num_pictures = evaluator.settings.pictures if folder else 0
        evaluation = evaluator.run(num_pictures)
    uncertainty = measure_uncertainty(evaluation, evaluator.pipeline.data)
    bounds = uncertainty.compute_bounds(evaluator.split, evaluator.task.objective)
    metrics = evaluation.metrics | baselines | bounds
    if folder is None:
        return metrics

    for name, picture in evaluation.draw_pictures().items():
        if "masks" not in picture.info:  # Only W&B can show a picture that has mask layers.
            picture.save(folder / f"{name}.png")
    for name, rows in evaluator.task.build_tables(evaluation.scores).items():
        write_csv(folder / f"{name}.csv", rows)
    write_coco_results(folder, evaluator.pipeline.data, evaluator.split, evaluation.scores)

    record = build_output_metadata(models) | {
        "split": evaluator.split,
        "root": evaluator.pipeline.data.table.describe_roots(),
        "examples": len(evaluation.scores["index"]),
        "metrics": metrics,
        "no_interval": uncertainty.no_interval,
    }
    storage.write_json(folder / MARKER_FILE, record)
    return metrics


def write_mistakes(
    models: Sequence[TrainedModel], split: str, folder: Path, run_name: str
) -> dict[str, Any]:
    """Write mistakes.csv and mistakes.html for a split. Return the contents for mistakes.json."""
    with open_evaluator(models, split) as (evaluator, _):
        task = evaluator.task
        review = build_review(evaluator, evaluator.run().scores)
        if not review:
            raise UserError(
                f"task={type(task).__name__.lower()} has no ground truth to compare with, so it "
                "has no mistakes to list. `pipelines predict` shows what it makes."
            )
        write_mistakes_table(folder, review.rows)
        record = build_output_metadata(models) | {
            "split": split,
            "examples": len(review.rows),
            "meaning": review.meaning,
        }

        # If a picture has no panels, the task's title only explains captions that the page omits.
        has_panels = (
            task.is_dense
            or len(task.schema.image_names) > 1
            or bool(task.schema.get_field_names(Kind.POINTS, Kind.BOXES))
        )
        legend = task.picture_title if has_panels else ""
        heading = record | {"title": f"Mistakes of {run_name}", "legend": legend}
        pictures = review.draw_rows(review.select_rows_to_show(MAX_PICTURES))
        write_mistakes_page(
            folder, heading, review.wrong_rows, review.count_confused_pairs(), pictures
        )
    return record
