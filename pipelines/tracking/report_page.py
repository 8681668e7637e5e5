"""report.html: the ranking, curves, and each run's pictures and worst mistakes."""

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
from pipelines.pictures.charts import drawn, set_title
from pipelines.tracking.mistakes_page import TABLE
from pipelines.tracking.out_of_fold import pooled_table
from pipelines.tracking.pages import data_url, write_page
from pipelines.tracking.ranking import COLUMNS, Entry, Leaderboard, Summary, ranked, rows

COLOURS = list(TABLEAU_COLORS.values())
CURVES = (
    *("val/loss", "train/loss", "train/learning_rate"),
    *("speed/images_per_second", "speed/input_wait"),
)
WORST_LISTED = 5


def write_report(folder: Path, title: str, runs: list[Summary], joined: str | None) -> None:
    leaderboards = [
        {
            "title": str(leaderboard),
            "rows": rows(entries),
            "pooled": pooled_table(entries),
            "curves": _curves(leaderboard, entries[: len(COLOURS)]),
            "runs": [
                _details(run, every_picture=rank < len(COLOURS) and not place)
                for rank, entry in enumerate(entries)
                for place, run in enumerate(sorted(entry.runs, key=lambda run: run.value is None))
            ],
        }
        for leaderboard, entries in ranked(runs).items()
    ]
    parts = {"leaderboards": leaderboards, "runs": runs, "joined": joined}
    write_page(folder / "report.html", title=title, columns=COLUMNS, colours=COLOURS, **parts)


def _curves(leaderboard: Leaderboard, entries: list[Entry]) -> dict[str, str]:
    histories = [[line for run in entry.runs for line in run.run.history()] for entry in entries]
    logged = {metric for history in histories for line in history for metric in line}
    metrics = [each for each in (leaderboard.objective, *CURVES) if each in logged]
    return {metric: data_url(_chart(metric, histories), lossless=True) for metric in metrics}


def _chart(metric: str, histories: list[list[dict[str, Any]]]) -> Image.Image:
    """Each line is the mean over seeds, in a band from the lowest to the highest."""
    figure = Figure(figsize=(4, 2.8), dpi=160, layout="constrained")
    axes = figure.subplots()
    for history, colour in zip(histories, COLOURS, strict=False):
        at = defaultdict(list)
        for line in history:
            if line.get(metric) is not None:
                at[line["step"]].append(line[metric])
        steps = sorted(at)
        low, mean, high = ([f(at[step]) for step in steps] for f in (min, np.mean, max))
        axes.plot(steps, mean, marker=".", markersize=4, color=colour)
        axes.fill_between(steps, low, high, alpha=0.2, color=colour, linewidth=0)
    set_title(axes, metric)
    axes.set_xlabel("step")
    axes.grid(alpha=0.3)
    return drawn(figure)


def _details(run: Summary, every_picture: bool) -> dict[str, object]:
    paths, images, worst = run.run.latest_pictures(), {}, []
    for name in sorted(paths, key=lambda name: name != "mistakes"):
        try:
            if every_picture or name == "mistakes":
                with Image.open(paths[name]) as picture:
                    images[name] = data_url(picture)
        except OSError as error:
            log.warning("%s is damaged, and is left out (%s).", paths[name], error)
    if (table := run.run.path / TABLE).exists():
        with table.open(encoding="utf-8", errors="replace", newline="") as file:
            worst = list(itertools.islice(csv.reader(file), 1 + WORST_LISTED))
    return {"name": run.name, "images": images, "worst": worst}
