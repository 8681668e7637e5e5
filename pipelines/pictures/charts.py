"""Charts of validation results and of the learning rate finder, drawn with Matplotlib."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from PIL import Image

from pipelines.pictures.fonts import choose_font

MAX_CLASSES = 30
MAX_SCATTER_PLOTS = 4
MAX_CURVES = 10
MAX_NAME_LENGTH = 24


def plot_confusion_matrix(
    targets: np.ndarray, predictions: np.ndarray, class_names: Sequence[str]
) -> Image.Image:
    """Plot the confusion matrix of two arrays of class indices.

    If there are many classes, only those involved in the most mistakes are shown.
    """
    class_count = len(class_names)
    is_wrong = targets != predictions
    confused_labels = np.concatenate([targets[is_wrong], predictions[is_wrong]])
    mistake_counts = np.bincount(confused_labels, minlength=class_count)
    shown_labels = np.sort(np.argsort(-mistake_counts, kind="stable")[:MAX_CLASSES])
    counts = np.array(
        [
            np.bincount(predictions[targets == label], minlength=class_count)[shown_labels]
            for label in shown_labels
        ]
    )

    inches = 2.5 + 0.3 * len(shown_labels)
    figure = Figure(figsize=(inches, inches), layout="constrained")
    axes = figure.subplots()
    axes.imshow(counts, cmap="Blues", vmin=0)

    tick_names = [class_names[label][:MAX_NAME_LENGTH] for label in shown_labels]
    _set_tick_names(axes.xaxis, tick_names, rotation=45, ha="right")
    _set_tick_names(axes.yaxis, tick_names)
    title = ""
    if len(shown_labels) != class_count:
        title = f"The {len(shown_labels)} classes in the most mistakes"
    axes.set(xlabel="predicted", ylabel="true", title=title)

    for row, column in np.argwhere(counts):
        count = counts[row, column]
        text_colour = "white" if count > counts.max() / 2 else "black"
        axes.text(column, row, count, ha="center", va="center", size=8, color=text_colour)
    return render_figure(figure)


def plot_bars(scores: dict[str, float], metric: str) -> Image.Image:
    """Plot a bar for the score, from 0 to 1, of each class or tag. Of many, plot only the worst."""
    worst_names = sorted(scores, key=lambda name: scores[name])[:MAX_CLASSES]
    figure = Figure(figsize=(5.5, 1.2 + 0.25 * len(worst_names)), layout="constrained")
    axes = figure.subplots()
    bar_container = axes.barh(range(len(worst_names)), [scores[name] for name in worst_names])
    axes.bar_label(bar_container, fmt="%.2f", padding=3, size=8)

    _set_tick_names(axes.yaxis, [name[:MAX_NAME_LENGTH] for name in worst_names])
    title = "" if len(worst_names) == len(scores) else f"The {len(worst_names)} worst"
    axes.set(xlim=(0, 1.1), xlabel=metric, title=title)
    return render_figure(figure)


def plot_scatter(
    targets: np.ndarray, predictions: np.ndarray, column_names: Sequence[str]
) -> Image.Image:
    """Plot predictions against targets, both [examples, columns], for the first few columns."""
    plot_count = min(len(column_names), MAX_SCATTER_PLOTS)
    figure = Figure(figsize=(3.5 * plot_count, 3.5), layout="constrained")
    for column, axes in enumerate(figure.subplots(1, plot_count, squeeze=False)[0]):
        diagonal = [targets[:, column].min(), targets[:, column].max()]
        axes.plot(diagonal, diagonal, color="grey", linewidth=1)
        axes.plot(targets[:, column], predictions[:, column], ".", alpha=0.5)
        set_title(axes, column_names[column][:40])
        axes.set(xlabel="true", ylabel="predicted")
    return render_figure(figure)


def plot_precision_recall(recalls: np.ndarray, precisions: dict[str, np.ndarray]) -> Image.Image:
    """Plot the precision-recall curves of the worst classes, and the mean curve of all classes.

    `precisions` has each class's precision at each of the `recalls`, at an IoU of 0.5.
    """
    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.subplots()
    worst_names = sorted(precisions, key=lambda name: precisions[name].mean())[:MAX_CURVES]
    lines = [axes.plot(recalls, precisions[name], linewidth=1)[0] for name in worst_names]
    mean_precision = np.mean(list(precisions.values()), axis=0)
    lines += axes.plot(recalls, mean_precision, "k", linewidth=2.5)

    # The names replace these placeholders one by one, as each may need a different font.
    legend = figure.legend(lines, ["."] * len(lines), loc="outside right upper", frameon=False)
    for legend_text, name in zip(legend.get_texts(), [*worst_names, "all classes"], strict=True):
        text, font_file = choose_font(name[:MAX_NAME_LENGTH])
        legend_text.set(text=text, parse_math=False, fontproperties=Path(font_file))

    axes.set(
        xlim=(0, 1), ylim=(0, 1.02), xlabel="recall", ylabel="precision", title="At an IoU of 0.5"
    )
    axes.grid(alpha=0.3)
    return render_figure(figure)


def plot_loss_by_learning_rate(
    learning_rates: np.ndarray,
    losses: np.ndarray,
    smoothed_losses: np.ndarray,
    suggested_rate: float | None,
) -> Image.Image:
    """Plot the training loss against the learning rate, and mark the suggested rate, if any."""
    figure = Figure(figsize=(6, 4), dpi=120, layout="constrained")
    axes = figure.subplots()
    axes.plot(learning_rates, losses, ".", alpha=0.4, label="each batch")
    axes.plot(learning_rates, smoothed_losses, color="C0", label="smoothed")
    if suggested_rate:
        axes.axvline(suggested_rate, color="C3", linestyle="--", label=f"try {suggested_rate:g}")

    margin = np.ptp(smoothed_losses) / 4 + 1e-6
    lowest_loss = min(losses.min(), smoothed_losses.min())
    axes.set(xscale="log", xlabel="learning rate", ylabel="training loss")
    axes.set_ylim(lowest_loss - margin / 4, smoothed_losses.max() + margin)
    axes.grid(alpha=0.3)
    axes.legend()
    return render_figure(figure)


def set_title(axes: Axes, title: str) -> None:
    """Set a plot's title as plain text, in a font that has its characters."""
    text, font_file = choose_font(title)
    axes.set_title(text, parse_math=False, font=Path(font_file), size=12)


def _set_tick_names(axis: Axis, names: Sequence[str], **style: Any) -> None:
    """Label the ticks 0, 1, 2 and so on with the names, each in a font that has its characters."""
    texts, font_files = zip(*map(choose_font, names), strict=True)
    axis.set_ticks(range(len(names)), texts, parse_math=False, **style)
    for tick_label, font_file in zip(axis.get_ticklabels(), font_files, strict=True):
        tick_label.set_fontproperties(Path(font_file))


def render_figure(figure: Figure) -> Image.Image:
    """Render a Matplotlib figure as an RGB Pillow image."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi="figure")
    return Image.open(buffer).convert("RGB")
