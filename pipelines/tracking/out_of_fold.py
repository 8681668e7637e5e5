"""Out-of-fold predictions and scores of cross-validation runs, which validate each example once."""

import csv
import io
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipelines import metrics
from pipelines.core import UserError
from pipelines.io import storage
from pipelines.io.spreadsheet import escape_cell, write_csv
from pipelines.metrics.base import Scores
from pipelines.tracking.ranking import RankingEntry
from pipelines.tracking.summaries import RunSummary

OUT_OF_FOLD_FILE = "out_of_fold.csv"


def write_out_of_fold(folder: Path, runs: list[RunSummary]) -> bool:
    """Join the finished folds' predictions in out_of_fold.csv. Return whether there were any."""
    rows = [row for run in runs if _is_finished_fold(run) for row in _read_predictions(run)]
    if not rows:
        return False

    header = list(dict.fromkeys(column for row in rows for column in row))
    cells = [[row.get(column) for column in header] for row in rows]
    write_csv(folder / OUT_OF_FOLD_FILE, [header, *cells])
    return True


def build_pooled_table(entries: list[RankingEntry]) -> list[Sequence[object]]:
    """Return a header and a row of out-of-fold metrics for each entry that has folds.

    The list is empty if no entry has folds.
    """
    metrics_by_settings = {}
    for entry in entries:
        if pooled_metrics := _compute_pooled_metrics(entry):
            metrics_by_settings[entry.settings] = pooled_metrics
    if not metrics_by_settings:
        return []

    names = list(dict.fromkeys(name for values in metrics_by_settings.values() for name in values))
    rows = [
        [settings, *(values.get(name, "") for name in names)]
        for settings, values in metrics_by_settings.items()
    ]
    return [["settings", *names], *rows]


def average_scores(scores_by_run: Sequence[Scores]) -> Scores:
    """Return each example's float scores, averaged over the runs that validated on it."""
    scores = concatenate_scores(scores_by_run)
    example_keys = scores.get("path", scores["index"])
    _, example_indices, counts = np.unique(example_keys, return_inverse=True, return_counts=True)

    means = {}
    for name, values in scores.items():
        if values.dtype.kind == "f":
            sums = np.zeros((len(counts), *values.shape[1:]))
            np.add.at(sums, example_indices, values)
            means[name] = (sums.T / counts).T
    return means


def _compute_pooled_metrics(entry: RankingEntry) -> dict[str, float]:
    """Return the metrics of all the folds' examples together, averaged over seeds.

    The result is empty if the entry has no finished fold, or if a fold saved no scores.
    """
    folds = [run for run in entry.runs if _is_finished_fold(run)]
    scores_by_seed = defaultdict(list)
    for run in folds:
        scores_by_seed[run.varied.get("seed")].append(run.folder.read_scores())
    if not folds or not all(all(fold_scores) for fold_scores in scores_by_seed.values()):
        return {}

    schema = folds[0].folder.read_schema()
    metrics_by_seed = []
    for fold_scores in scores_by_seed.values():
        scores = concatenate_scores(fold_scores)
        count = {"examples": len(scores["index"])}
        metrics_by_seed.append(count | metrics.compute_built_in_metrics(scores, schema))
    return {
        name: statistics.mean(values[name] for values in metrics_by_seed)
        for name in metrics_by_seed[0]
    }


def _is_finished_fold(run: RunSummary) -> bool:
    """Return whether the run has finished, and is one of several folds."""
    return "dataset.fold" in run.varied and run.status == "finished"


def concatenate_scores(parts: Sequence[Scores]) -> Scores:
    """Concatenate several runs' per-example scores, keeping only the names that all have."""
    common_names = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: np.concatenate([part[name] for part in parts]) for name in common_names}


def _read_predictions(run: RunSummary) -> Iterator[dict[str, Any]]:
    """Yield the rows of a fold's predictions.csv, adding its settings, seed, fold and ids."""
    path = _find_predictions_file(run)
    if not path.exists():
        return
    content = path.read_bytes()
    if not content.endswith(b"\n"):
        raise storage.DamagedFileError(
            path, "it is truncated; replace it with the one that `pipelines evaluate` writes"
        )

    run_columns = {
        "settings": run.settings,
        "seed": run.varied.get("seed", ""),
        "fold": run.varied["dataset.fold"],
    }
    scores = run.folder.read_scores()
    escaped_paths = map(escape_cell, scores.get("path", ()))
    id_by_path = dict(zip(escaped_paths, scores.get("id", ()), strict=False))
    for row in csv.DictReader(io.StringIO(content.decode(errors="replace"), newline="")):
        if id_by_path:
            row["id"] = id_by_path.get(row.get("path"), "")
        yield run_columns | row


def _find_predictions_file(run: RunSummary) -> Path:
    """Return the path of the validation predictions that the run's best checkpoint made.

    A run of format 1 wrote those of its last checkpoint, but the ranking uses its best. Such a run
    must have been evaluated again, or UserError is raised.
    """
    folder = run.folder.path
    best = run.results.get("best")
    if run.folder.read_record()["format"] > 1 or not best or best["step"] == run.results["step"]:
        return folder / "predictions.csv"

    path = folder / "evaluations/val-best/predictions.csv"
    if not path.exists():
        raise UserError(
            f"{OUT_OF_FOLD_FILE} needs the predictions of the best checkpoint of {run.name}. "
            f"First run: pipelines evaluate run={folder}"
        )
    return path
