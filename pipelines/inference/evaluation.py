"""Scoring a trained model again: its metrics, or its mistakes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.core import Kind, UserError
from pipelines.inference import ensemble
from pipelines.inference.scored_data import data_for_all
from pipelines.inference.trained import TrainedModel, metadata
from pipelines.io import storage
from pipelines.io.spreadsheet import write_csv
from pipelines.loading.pipeline import Pipeline
from pipelines.runs.setup import plain_device_errors
from pipelines.tracking.mistakes_page import MOST_PICTURES, write_mistakes_page, write_table
from pipelines.training.cluster import Cluster
from pipelines.training.evaluation import Evaluator
from pipelines.training.review import review_of

MARKER = "evaluation.json"
Models = Sequence[TrainedModel]


@contextmanager
def evaluating(
    models: Models, split: str, eager: bool = False, baselines: bool = False
) -> Iterator[tuple[Evaluator, dict[str, float]]]:
    """Of several runs, each has a say only on the examples that it may be scored on alone.

    The baselines come too, if asked for, since a GAN's needs the weights that it began with.
    """
    each_data, own_rows = data_for_all(models, split)
    counts_for = np.array([np.isin(each_data[0].splits[split], own) for own in own_rows])
    if split == "train":  # under another name it is one pass, with nothing random
        split = "training"
        splits = each_data[0].splits | {split: each_data[0].splits["train"].copy()}
        each_data = [replace(data, splits=splits) for data in each_data]
    cluster, first = Cluster.join("single"), models[0].experiment
    tasks = [model.build_task(cluster.strategy) for model in models]
    _, fields = ensemble.views_of(models, tasks)
    pipeline = first.pipeline(each_data[0], tasks[0], fills=False)
    # With the first's batches, but their own frames.
    views: dict[str, Pipeline] = {}
    for name, data in zip(fields, each_data, strict=True):
        if name not in (fields[0], *views):
            views[name] = replace(pipeline, data=data, transforms={})
    with plain_device_errors(first), ExitStack() as stack:
        for each in (pipeline, *views.values()):
            stack.enter_context(closing(each))
            stack.enter_context(each.plain_errors())
        tasks[0].adapt_to_data(pipeline)
        settings = replace(first.trainer, eager=eager)
        alone = Evaluator(tasks[0], pipeline, cluster, split, settings, views)
        trivial = alone.baselines() if baselines else {}
        task = ensemble.together(models, tasks, fields, counts_for)
        yield alone if task is alone.task else replace(alone, task=task), trivial


def evaluate(models: Models, split: str, folder: Path | None) -> dict[str, float]:
    with evaluating(models, split, baselines=True) as (evaluator, baselines):
        evaluation = evaluator.run(evaluator.settings.pictures if folder else 0)
    metrics = evaluation.metrics | baselines
    if folder is None:
        return metrics
    for name, picture in evaluation.pictures().items():
        if "masks" not in picture.info:
            picture.save(folder / f"{name}.png")
    for name, rows in evaluator.task.tables(evaluation.scores).items():
        write_csv(folder / f"{name}.csv", rows)
    record = metadata(models) | {
        "split": evaluator.split,
        "root": str(evaluator.pipeline.data.root),
        "examples": len(evaluation.scores["index"]),
        "metrics": metrics,
    }
    storage.write_json(folder / MARKER, record)
    return metrics


def write_mistakes(models: Models, split: str, folder: Path, name: str) -> dict[str, Any]:
    """Returns their description."""
    with evaluating(models, split) as (evaluator, _):
        task = evaluator.task
        if not (review := review_of(evaluator, evaluator.run().scores)):
            raise UserError(
                f"task={type(task).__name__.lower()} scores no example against a truth, so it has "
                "no mistakes to list. `pipelines predict` shows what it makes."
            )
        write_table(folder, review.rows)
        about = {"split": split, "examples": len(review.rows), "meaning": review.meaning}
        about = metadata(models) | about
        # Where a picture has no panels, the task's title only explains its own captions.
        has_panels = (
            task.is_dense or task.schema.images[1:] or task.schema.named(Kind.POINTS, Kind.BOXES)
        )
        legend = task.picture_title if has_panels else ""
        heading = about | {"title": f"Mistakes of {name}", "legend": legend}
        drawn = review.drawn(review.worth_a_look(MOST_PICTURES))
        write_mistakes_page(folder, heading, review.wrong, review.commonest_pairs(), drawn)
    return about
