"""Evaluating a trained model again."""

from dataclasses import replace
from pathlib import Path

from pipelines.datasets.source import Source
from pipelines.datasets.splits import Data, open_data
from pipelines.formats.spreadsheet import write_csv
from pipelines.loading.fingerprint import fingerprint
from pipelines.runs.trained import TrainedModel
from pipelines.system import storage
from pipelines.training.cluster import Cluster
from pipelines.training.evaluation import Evaluator

MARKER = "evaluation.json"


def evaluator_for(trained: TrainedModel, split: str, eager: bool = False) -> Evaluator:
    """Its task has seen the data, and has yet to load the weights."""
    experiment = trained.experiment
    data = experiment.data(trained.schema)
    if fingerprint(data) != trained.run.record()["fingerprint"]:
        # Nothing was held out of other data, so a lone split is scored whole.
        whole = replace(
            data.dataset, val_fraction=0, limit=None, folds=None, fold=0, group_column=None
        )
        data = open_data(whole, data.root, trained.schema)
        if list(data.splits) == ["train"] and split != "train":
            data = replace(data, splits=data.splits | {split: _for_evaluation(data)})
    if split == "train":  # under another name it is one pass, with nothing random
        split = "training"
        data = replace(data, splits=data.splits | {split: _for_evaluation(data)})
    cluster = Cluster.join("single")
    task = experiment.task(trained.schema, cluster.strategy)
    pipeline = experiment.pipeline(data, task)
    with pipeline.plain_errors():
        evaluator = Evaluator(task, pipeline, cluster, split, eager)
        task.adapt_to_data(pipeline)
    return evaluator


def evaluate(trained: TrainedModel, split: str, folder: Path | None) -> dict[str, float]:
    evaluator = evaluator_for(trained, split)
    task = evaluator.task
    with evaluator.pipeline.plain_errors():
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


def _for_evaluation(data: Data) -> Source:
    return data.dataset.for_evaluation(replace(data.splits["train"]))
