"""report.html: one file, with its pictures inside it."""

import base64
import io
from collections import defaultdict
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from pipelines.system import storage
from pipelines.tracking.ranking import COLUMNS, Entry, Leaderboard, Summary, ranked, rows

MOST_ENTRIES_DRAWN = 10


def write_page(path: Path, title: str, runs: list[Summary], joined: str | None) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipelines.tracking", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["cell"] = lambda value: (
        f"{value:.4g}" if isinstance(value, float) else value
    )
    leaderboards = [
        {
            "title": str(leaderboard),
            "rows": rows(entries),
            "curves": _curves(leaderboard, entries[:MOST_ENTRIES_DRAWN]),
            "pictures": [_pictures(entry) for entry in entries[:MOST_ENTRIES_DRAWN]],
        }
        for leaderboard, entries in ranked(runs).items()
    ]
    template = environment.get_template("report.html")
    storage.write_text(
        path,
        template.render(
            title=title, columns=COLUMNS, leaderboards=leaderboards, runs=runs, joined=joined
        ),
    )


def _curves(leaderboard: Leaderboard, entries: list[Entry]) -> str:
    """Each line is the mean over seeds, in a band from the lowest to the highest."""
    metrics = (leaderboard.objective, "train/loss", "speed/input_wait")
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    histories = [[line for run in entry.runs for line in run.run.history()] for entry in entries]
    for axes, metric in zip(figure.subplots(1, len(metrics)), metrics, strict=True):
        for rank, history in enumerate(histories):
            at = defaultdict(list)
            for line in history:
                if line.get(metric) is not None:
                    at[line["step"]].append(line[metric])
            steps = sorted(at)
            low, mean, high = ([f(at[step]) for step in steps] for f in (min, np.mean, max))
            axes.plot(steps, mean, marker=".", markersize=4, color=f"C{rank}")
            axes.fill_between(steps, low, high, alpha=0.2, color=f"C{rank}", linewidth=0)
        axes.set_title(metric, parse_math=False)
        axes.set_xlabel("step")
        axes.grid(alpha=0.3)
    labels = [entry.settings[:80] for entry in entries]
    legend = figure.legend(figure.axes[0].lines, labels, loc="outside lower center", ncols=3)
    for text in legend.get_texts():
        text.set_parse_math(False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return _data_url(buffer, "png")


def _pictures(entry: Entry) -> dict[str, object]:
    """The latest of one run with these settings."""
    run = next((run for run in entry.runs if run.value is not None), entry.runs[0])
    images = {}
    for name, path in run.run.latest_pictures().items():
        buffer = io.BytesIO()
        with Image.open(path) as picture:
            picture.save(buffer, "WEBP", quality=85)
        images[name] = _data_url(buffer, "webp")
    return {"name": run.name, "images": images}


def _data_url(buffer: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
