"""Scoring a trained model again: its metrics, or its mistakes."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipelines.core import UserError
from pipelines.io import storage
from pipelines.io.spreadsheet import write_csv
from pipelines.runs.setup import plain_device_errors
from pipelines.runs.trained import TrainedModel
from pipelines.runs.unseen import data_to_score
from pipelines.tracking.mistakes_page import MOST_PICTURES, write_mistakes_page, write_table
from pipelines.training.cluster import Cluster
from pipelines.training.evaluation import Evaluator
from pipelines.training.review import review_of

MARKER = "evaluation.json"


def evaluator_for(trained: TrainedModel, split: str, eager: bool = False) -> Evaluator:
    """Its task has seen the data, and has yet to load the weights."""
    experiment = trained.experiment
    data = data_to_score(trained, split)
    if split == "train":  # under another name it is one pass, with nothing random
        split = "training"
        data = replace(data, splits=data.splits | {split: data.splits["train"].copy()})
    cluster = Cluster.join("single")
    task = experiment.task(trained.schema, cluster.strategy)
    pipeline = experiment.pipeline(data, task, fills=False)
    settings = replace(experiment.trainer, eager=eager)
    with pipeline.plain_errors():
        evaluator = Evaluator(task, pipeline, cluster, split, settings)
        task.adapt_to_data(pipeline)
    return evaluator


@contextmanager
def _running(evaluator: Evaluator, trained: TrainedModel) -> Iterator[None]:
    pipeline = evaluator.pipeline
    with plain_device_errors(trained.experiment), closing(pipeline), pipeline.plain_errors():
        yield


def evaluate(trained: TrainedModel, split: str, folder: Path | None) -> dict[str, float]:
    evaluator = evaluator_for(trained, split)
    task = evaluator.task
    with _running(evaluator, trained):
        baselines = evaluator.baselines()
        trained.load_into(task)
        evaluation = evaluator.run(trained.experiment.trainer.pictures if folder else 0)
    metrics = evaluation.metrics | baselines
    if folder is None:
        return metrics
    for name, picture in evaluation.pictures().items():
        if "masks" not in picture.info:
            picture.save(folder / f"{name}.png")
    for name, rows in task.tables(evaluation.scores).items():
        write_csv(folder / f"{name}.csv", rows)
    record = trained.metadata() | {
        "split": evaluator.split,
        "root": str(evaluator.pipeline.data.root),
        "examples": len(evaluation.scores["index"]),
        "metrics": metrics,
    }
    storage.write_json(folder / MARKER, record)
    return metrics


def write_mistakes(trained: TrainedModel, split: str, folder: Path) -> dict[str, Any]:
    """Returns their description."""
    evaluator = evaluator_for(trained, split)
    task = evaluator.task
    trained.load_into(task)
    with _running(evaluator, trained):
        if not (review := review_of(evaluator, evaluator.run().scores)):
            raise UserError(
                f"task={type(task).__name__.lower()} scores no example against a truth, so it has "
                "no mistakes to list. `pipelines predict` shows what it makes."
            )
        write_table(folder, review.rows)
        about = {"split": split, "examples": len(review.rows), "meaning": review.meaning}
        about = trained.metadata() | about
        # Where a picture has no panels, the task's title only explains its own captions.
        has_panels = task.is_dense or task.schema.images[1:] or "points" in task.schema.fields
        legend = task.picture_title if has_panels else ""
        heading = about | {"title": f"Mistakes of {trained.run.path.name}", "legend": legend}
        drawn = review.drawn(review.worth_a_look(MOST_PICTURES))
        write_mistakes_page(folder, heading, review.wrong, review.commonest_pairs(), drawn)
    return about
