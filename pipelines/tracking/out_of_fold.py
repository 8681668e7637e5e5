"""Joining the predictions of runs over folds, in which each example is validated once."""

import csv
import io
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pipelines import metrics
from pipelines.core import UserError
from pipelines.io import storage
from pipelines.io.spreadsheet import inert, write_csv
from pipelines.metrics.base import Scores
from pipelines.tracking.ranking import Entry, Summary

FILE = "out_of_fold.csv"


def write_out_of_fold(folder: Path, runs: list[Summary]) -> bool:
    """Returns whether any finished run was over a fold."""
    rows = []
    for run in filter(_is_a_fold, runs):
        if (table := _table_of(run)).exists():
            origin = {"settings": run.settings, "seed": run.varied.get("seed", "")}
            origin["fold"] = run.varied["dataset.fold"]
            if not (content := table.read_bytes()).endswith(b"\n"):
                raise storage.Damaged(table, "it is cut short, and `evaluate` writes another")
            scores = run.run.scores()
            ids = dict(zip(map(inert, scores.get("path", ())), scores.get("id", ()), strict=False))
            for row in csv.DictReader(io.StringIO(content.decode(errors="replace"), newline="")):
                rows.append(origin | row | ({"id": ids.get(row.get("path"), "")} if ids else {}))
    if header := list(dict.fromkeys(key for row in rows for key in row)):
        write_csv(folder / FILE, [header, *(list(map(row.get, header)) for row in rows)])
    return bool(rows)


def pooled_table(entries: list[Entry]) -> list[Sequence[object]]:
    """A header, and a row for each setting that has folds. Or nothing."""
    found = {entry.settings: scores for entry in entries if (scores := _pooled(entry))}
    names = list(dict.fromkeys(name for scores in found.values() for name in scores))
    rows = [[each, *(scores.get(name, "") for name in names)] for each, scores in found.items()]
    return [["settings", *names], *rows] if rows else []


def _pooled(entry: Entry) -> dict[str, float]:
    """The metrics of all its folds' examples together, as a mean over seeds."""
    by_seed = defaultdict(list)
    for run in filter(_is_a_fold, entry.runs):
        by_seed[run.varied.get("seed")].append(run.run.scores())
    if not by_seed or not all(part for parts in by_seed.values() for part in parts):
        return {}
    schema, found = next(filter(_is_a_fold, entry.runs)).run.schema(), []
    for scores in map(_concatenated, by_seed.values()):
        found.append({"examples": len(scores["index"])} | metrics.recognized(scores, schema))
    return {name: statistics.mean(each[name] for each in found) for name in found[0]}


def averaged(parts: Sequence[Scores]) -> Scores:
    """Each example once, with the mean of the runs that validated on it."""
    if not parts:
        return {}
    scores = _concatenated(parts)
    _, places, counts = np.unique(
        scores.get("path", scores["index"]), return_inverse=True, return_counts=True
    )
    found = {}
    for name in (name for name, values in scores.items() if values.dtype.kind == "f"):
        sums = np.zeros((len(counts), *scores[name].shape[1:]))
        np.add.at(sums, places, scores[name])
        found[name] = (sums.T / counts).T
    return found


def _is_a_fold(run: Summary) -> bool:
    return "dataset.fold" in run.varied and run.status == "finished"


def _concatenated(parts: Sequence[Scores]) -> Scores:
    shared = (name for name in parts[0] if all(name in part for part in parts))
    return {name: np.concatenate([part[name] for part in parts]) for name in shared}


def _table_of(run: Summary) -> Path:
    """A run of format 1 wrote that of its last weights, where the ranking goes by its best."""
    folder, best = run.run.path, run.results.get("best")
    if run.run.record()["format"] > 1 or not best or best["step"] == run.results["step"]:
        return folder / "predictions.csv"
    if not (table := folder / "evaluations/val-best/predictions.csv").exists():
        raise UserError(f"To join {run.name} to {FILE}, first run: pipelines evaluate run={folder}")
    return table
