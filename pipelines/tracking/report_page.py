"""report.html: the ranking, training curves, and each run's pictures and worst mistakes."""

import csv
import itertools
import math
import statistics
from collections import defaultdict
from importlib import resources
from pathlib import Path
from typing import Any

from PIL import Image

from pipelines.core import log
from pipelines.core.names import to_printable
from pipelines.tracking.mistakes_page import MISTAKES_FILE
from pipelines.tracking.out_of_fold import build_pooled_table
from pipelines.tracking.pages import to_data_url, write_page
from pipelines.tracking.ranking import (
    SHOWN_COLUMNS,
    RankingEntry,
    build_ranking_rows,
    describe_ranking,
    rank_runs,
    select_cells,
)
from pipelines.tracking.summaries import Leaderboard, RunSummary

# The top entries' curves are shown at first, and each has a colour of its own.
CURVE_COLOURS = (
    *("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd"),
    *("#8c564b", "#e377c2", "#7f7f7f", "#bcbd22", "#17becf"),
)
MAX_PLOTTED_ENTRIES = len(CURVE_COLOURS)
MAX_CURVE_POINTS = 300
CHART_LIBRARY = "django/static/chartkick/Chart.bundle.js"  # Chart.js, in the package `chartkick`
PLOTTED_METRICS = (
    "val/loss",
    "train/loss",
    "train/learning_rate",
    "speed/images_per_second",
    "speed/input_wait",
)
MAX_LISTED_MISTAKES = 5


def write_report(
    folder: Path, title: str, runs: list[RunSummary], out_of_fold_file: str | None
) -> None:
    """Write report.html in the folder. The page mentions `out_of_fold_file` if one is named."""
    leaderboards = [
        {
            "title": str(leaderboard),
            "rows": select_cells(build_ranking_rows(entries), SHOWN_COLUMNS),
            "sentences": describe_ranking(entries),
            "pooled": build_pooled_table(entries),
            "curves": _collect_curves(leaderboard, entries),
            "names": [to_printable(entry.settings) for entry in entries],
            "runs": _describe_runs(entries),
        }
        for leaderboard, entries in rank_runs(runs).items()
    ]
    write_page(
        folder / "report.html",
        title=title,
        columns=SHOWN_COLUMNS,
        chart_library=(resources.files("chartkick") / CHART_LIBRARY).read_text(encoding="utf-8"),
        colours=CURVE_COLOURS,
        leaderboards=leaderboards,
        runs=runs,
        out_of_fold_file=out_of_fold_file,
    )


def _collect_curves(leaderboard: Leaderboard, entries: list[RankingEntry]) -> dict[str, object]:
    """Return a curve for each entry, of the objective and of each usual metric that was logged."""
    histories = [
        [line for run in entry.runs for line in run.folder.read_history()] for entry in entries
    ]
    logged_metrics = {metric for history in histories for line in history for metric in line}
    return {
        metric: [_compute_curve(metric, history) for history in histories]
        for metric in (leaderboard.objective, *PLOTTED_METRICS)
        if metric in logged_metrics
    }


def _compute_curve(metric: str, history: list[dict[str, Any]]) -> list[list[float]]:
    """Return a metric's step, mean, lowest and highest value, from the lines of several runs.

    A long history is thinned evenly, and keeps its last step.
    """
    values_by_step = defaultdict(list)
    for line in history:
        if line.get(metric) is not None:
            values_by_step[line["step"]].append(line[metric])

    stride = math.ceil(len(values_by_step) / MAX_CURVE_POINTS) or 1
    points = []
    for step in sorted(values_by_step, reverse=True)[::stride]:
        values = values_by_step[step]
        summary = statistics.fmean(values), min(values), max(values)
        points.append([step, *(float(f"{value:.5g}") for value in summary)])
    return points[::-1]


def _describe_runs(entries: list[RankingEntry]) -> list[dict[str, object]]:
    """Return the template's values for each run. One run of each top entry shows all pictures."""
    descriptions = []
    for rank, entry in enumerate(entries):
        scored_first = sorted(entry.runs, key=lambda run: run.best_value is None)
        for position, run in enumerate(scored_first):
            all_pictures = rank < MAX_PLOTTED_ENTRIES and position == 0
            descriptions.append(_describe_run(run, all_pictures))
    return descriptions


def _describe_run(run: RunSummary, all_pictures: bool) -> dict[str, object]:
    """Return a run's name, latest pictures and worst mistakes, for the template.

    Without `all_pictures`, only the picture of the mistakes is included.
    """
    paths = run.folder.find_latest_pictures()
    images = {}
    for name in sorted(paths, key=lambda name: name != "mistakes"):
        if all_pictures or name == "mistakes":
            try:
                with Image.open(paths[name]) as picture:
                    images[name] = to_data_url(picture)
            except OSError as error:
                log.warning("%s is damaged, and is left out (%s).", paths[name], error)

    worst_rows = []
    mistakes_path = run.folder.path / MISTAKES_FILE
    if mistakes_path.exists():
        with mistakes_path.open(encoding="utf-8", errors="replace", newline="") as file:
            worst_rows = list(itertools.islice(csv.reader(file), 1 + MAX_LISTED_MISTAKES))
    return {"name": run.name, "images": images, "worst": worst_rows}
