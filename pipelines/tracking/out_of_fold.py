"""Joining the predictions of runs over folds, in which each example is validated once."""

import csv
import io
from pathlib import Path

from pipelines.core import UserError
from pipelines.io import storage
from pipelines.io.spreadsheet import write_csv
from pipelines.tracking.ranking import Summary

FILE = "out_of_fold.csv"


def write_out_of_fold(folder: Path, runs: list[Summary]) -> bool:
    """Returns whether any finished run was over a fold."""
    rows = []
    for run in runs:
        if (
            "dataset.fold" in run.varied
            and run.status == "finished"
            and (table := _table_of(run)).exists()
        ):
            origin = {"settings": run.settings, "seed": run.varied.get("seed", "")}
            if not (content := table.read_bytes()).endswith(b"\n"):
                raise storage.Damaged(table, "it is cut short, and `evaluate` writes another")
            found = csv.DictReader(io.StringIO(content.decode(errors="replace"), newline=""))
            rows += [origin | {"fold": run.varied["dataset.fold"]} | row for row in found]
    if header := list(dict.fromkeys(key for row in rows for key in row)):
        write_csv(folder / FILE, [header, *(list(map(row.get, header)) for row in rows)])
    return bool(rows)


def _table_of(run: Summary) -> Path:
    """A run of format 1 wrote that of its last weights, where the ranking goes by its best."""
    folder, best = run.run.path, run.results.get("best")
    if run.run.record()["format"] > 1 or not best or best["step"] == run.results["step"]:
        return folder / "predictions.csv"
    if not (table := folder / "evaluations/val-best/predictions.csv").exists():
        raise UserError(f"To join {run.name} to {FILE}, first run: pipelines evaluate run={folder}")
    return table
