"""Charts of a validation's results."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from PIL import Image

from pipelines.pictures.fonts import with_font

MOST_CLASSES = 30
MOST_COLUMNS = 4
MOST_CURVES = 10


def confusion_matrix(true: np.ndarray, predicted: np.ndarray, names: Sequence[str]) -> Image.Image:
    """Of many classes, those in the most mistakes."""
    wrong = true != predicted
    mistakes = np.bincount(np.concatenate([true[wrong], predicted[wrong]]), minlength=len(names))
    kept = np.sort(np.argsort(-mistakes, kind="stable")[:MOST_CLASSES])
    counts = np.array([np.bincount(predicted[true == k], minlength=len(names))[kept] for k in kept])
    side = 2.5 + 0.3 * len(kept)
    figure = Figure(figsize=(side, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(counts, cmap="Blues", vmin=0)
    labels = [names[slot][:24] for slot in kept]
    _name_ticks(axes.xaxis, labels, rotation=45, ha="right")
    _name_ticks(axes.yaxis, labels)
    title = "" if len(kept) == len(names) else f"The {len(kept)} classes in the most mistakes"
    axes.set(xlabel="predicted", ylabel="true", title=title)
    for row, column in np.argwhere(counts):
        ink = "white" if counts[row, column] > counts.max() / 2 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", size=8, color=ink)
    return drawn(figure)


def bars(scores: dict[str, float], metric: str) -> Image.Image:
    """A score from 0 to 1 for each class or tag."""
    worst = sorted(scores, key=scores.__getitem__)[:MOST_CLASSES]
    figure = Figure(figsize=(5.5, 1.2 + 0.25 * len(worst)), layout="constrained")
    axes = figure.subplots()
    drawn_bars = axes.barh(range(len(worst)), [scores[name] for name in worst])
    axes.bar_label(drawn_bars, fmt="%.2f", padding=3, size=8)
    _name_ticks(axes.yaxis, [name[:24] for name in worst])
    title = "" if len(worst) == len(scores) else f"The {len(worst)} worst"
    axes.set(xlim=(0, 1.1), xlabel=metric, title=title)
    return drawn(figure)


def scatter(true: np.ndarray, predicted: np.ndarray, names: Sequence[str]) -> Image.Image:
    count = min(len(names), MOST_COLUMNS)
    figure = Figure(figsize=(3.5 * count, 3.5), layout="constrained")
    for at, axes in enumerate(figure.subplots(1, count, squeeze=False)[0]):
        ends = [true[:, at].min(), true[:, at].max()]
        axes.plot(ends, ends, color="grey", linewidth=1)
        axes.plot(true[:, at], predicted[:, at], ".", alpha=0.5)
        set_title(axes, names[at][:40])
        axes.set(xlabel="true", ylabel="predicted")
    return drawn(figure)


def precision_by_recall(recalls: np.ndarray, curves: dict[str, np.ndarray]) -> Image.Image:
    """The mean of all classes, and the worst of them."""
    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.subplots()
    worst = sorted(curves, key=lambda name: curves[name].mean())[:MOST_CURVES]
    lines = [axes.plot(recalls, curves[name], linewidth=1)[0] for name in worst]
    lines += axes.plot(recalls, np.mean(list(curves.values()), axis=0), "k", linewidth=2.5)
    texts, fonts = zip(*(with_font(name[:24]) for name in [*worst, "all classes"]), strict=True)
    legend = figure.legend(lines, ["."] * len(lines), loc="outside right upper", frameon=False)
    for label, text, font in zip(legend.get_texts(), texts, fonts, strict=True):
        label.set(text=text, parse_math=False, fontproperties=Path(font))
    axes.set(
        xlim=(0, 1), ylim=(0, 1.02), xlabel="recall", ylabel="precision", title="At an IoU of 0.5"
    )
    axes.grid(alpha=0.3)
    return drawn(figure)


def loss_by_rate(
    rates: np.ndarray, losses: np.ndarray, smooth: np.ndarray, chosen: float | None
) -> Image.Image:
    figure = Figure(figsize=(6, 4), dpi=120, layout="constrained")
    axes = figure.subplots()
    axes.plot(rates, losses, ".", alpha=0.4, label="each batch")
    axes.plot(rates, smooth, color="C0", label="smoothed")
    if chosen:
        axes.axvline(chosen, color="C3", linestyle="--", label=f"try {chosen:g}")
    room = np.ptp(smooth) / 4 + 1e-6
    axes.set(xscale="log", xlabel="learning rate", ylabel="training loss")
    axes.set_ylim(min(losses.min(), smooth.min()) - room / 4, smooth.max() + room)
    axes.grid(alpha=0.3)
    axes.legend()
    return drawn(figure)


def set_title(axes: Axes, name: str) -> None:
    text, font = with_font(name)
    axes.set_title(text, parse_math=False, font=Path(font), size=12)


def _name_ticks(axis: Axis, names: Sequence[str], **style: Any) -> None:
    texts, fonts = zip(*map(with_font, names), strict=True)
    axis.set_ticks(range(len(names)), texts, parse_math=False, **style)
    for label, font in zip(axis.get_ticklabels(), fonts, strict=True):
        label.set_fontproperties(Path(font))


def drawn(figure: Figure) -> Image.Image:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi="figure")
    return Image.open(buffer).convert("RGB")
