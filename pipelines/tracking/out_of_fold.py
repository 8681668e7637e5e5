"""Joining the predictions of runs over folds, in which each example is validated once."""

import csv
import io
from pathlib import Path

from pipelines.io import storage
from pipelines.io.spreadsheet import inert
from pipelines.tracking.ranking import Summary

FILE = "out_of_fold.csv"


def write_out_of_fold(folder: Path, runs: list[Summary]) -> bool:
    """Returns whether any finished run was over a fold."""
    rows = []
    for run in runs:
        table = run.run.path / "predictions.csv"
        if "dataset.fold" in run.varied and run.status == "finished" and table.exists():
            origin = {"settings": inert(run.settings), "seed": run.varied.get("seed", "")}
            origin["fold"] = run.varied["dataset.fold"]
            if not (content := table.read_bytes()).endswith(b"\n"):
                raise storage.Damaged(table, "it is cut short, and `evaluate` writes another")
            # Its cells are inert already, and a second pass would mark negative numbers.
            file = io.StringIO(content.decode(errors="replace"), newline="")
            rows += [origin | row for row in csv.DictReader(file)]
    if rows:
        text = io.StringIO()
        writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)
        storage.write_text(folder / FILE, text.getvalue())
    return bool(rows)
