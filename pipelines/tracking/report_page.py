"""report.html: the ranking, training curves, and each run's pictures and worst mistakes."""

import csv
import itertools
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure
from PIL import Image

from pipelines.core import log
from pipelines.pictures.charts import render_figure, set_title
from pipelines.tracking.mistakes_page import MISTAKES_FILE
from pipelines.tracking.out_of_fold import build_pooled_table
from pipelines.tracking.pages import to_data_url, write_page
from pipelines.tracking.ranking import (
    RANKING_COLUMNS,
    Leaderboard,
    RankingEntry,
    RunSummary,
    build_ranking_rows,
    rank_runs,
)

CURVE_COLOURS = list(TABLEAU_COLORS.values())
MAX_PLOTTED_ENTRIES = len(CURVE_COLOURS)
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
            "rows": build_ranking_rows(entries),
            "pooled": build_pooled_table(entries),
            "curves": _plot_curves(leaderboard, entries[:MAX_PLOTTED_ENTRIES]),
            "runs": _describe_runs(entries),
        }
        for leaderboard, entries in rank_runs(runs).items()
    ]
    write_page(
        folder / "report.html",
        title=title,
        columns=RANKING_COLUMNS,
        colours=CURVE_COLOURS,
        leaderboards=leaderboards,
        runs=runs,
        out_of_fold_file=out_of_fold_file,
    )


def _plot_curves(leaderboard: Leaderboard, entries: list[RankingEntry]) -> dict[str, str]:
    """Return a chart, as a data URL, of the objective and of each usual metric that was logged."""
    histories = [
        [line for run in entry.runs for line in run.folder.read_history()] for entry in entries
    ]
    logged_metrics = {metric for history in histories for line in history for metric in line}
    return {
        metric: to_data_url(_plot_metric(metric, histories), lossless=True)
        for metric in (leaderboard.objective, *PLOTTED_METRICS)
        if metric in logged_metrics
    }


def _plot_metric(metric: str, histories: list[list[dict[str, Any]]]) -> Image.Image:
    """Return a chart of one metric against the step, with a curve for each history.

    A history has the lines of several runs. Its curve is their mean, inside a band from the lowest
    value to the highest.
    """
    figure = Figure(figsize=(4, 2.8), dpi=160, layout="constrained")
    axes = figure.subplots()
    for history, colour in zip(histories, CURVE_COLOURS, strict=False):
        values_by_step = defaultdict(list)
        for line in history:
            if line.get(metric) is not None:
                values_by_step[line["step"]].append(line[metric])

        steps = sorted(values_by_step)
        means = [np.mean(values_by_step[step]) for step in steps]
        lows = [min(values_by_step[step]) for step in steps]
        highs = [max(values_by_step[step]) for step in steps]
        axes.plot(steps, means, marker=".", markersize=4, color=colour)
        axes.fill_between(steps, lows, highs, alpha=0.2, color=colour, linewidth=0)

    set_title(axes, metric)
    axes.set_xlabel("step")
    axes.grid(alpha=0.3)
    return render_figure(figure)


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
