"""Draw the README's chart from the CIFAR table in docs/results.md: python benchmarks/chart.py"""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
TABLE_START = "| `cifar` | standard |"
LOADER_COLUMN = 0
RATE_COLUMNS = {"standard": 1, "strong": 3}


def read_rates() -> dict[str, dict[str, int]]:
    """Return the CIFAR table's images per second, by augmentation preset and then by loader."""
    text_from_table = (DOCS / "results.md").read_text().partition(TABLE_START)[2]
    table = text_from_table.partition("\n\n")[0]

    rates: dict[str, dict[str, int]] = {preset: {} for preset in RATE_COLUMNS}
    for line in table.splitlines()[2:]:  # The first two lines are the header and its rule.
        cells = line.split("|")[1:]
        loader = cells[LOADER_COLUMN].strip()
        for preset, column in RATE_COLUMNS.items():
            median = re.search(r"[\d,]+", cells[column])
            if median:
                rates[preset][loader] = int(median[0].replace(",", ""))
    return rates


def main() -> None:
    """Write docs/images/loaders.png, with one bar chart for each augmentation preset."""
    figure = Figure(figsize=(8, 2.4), dpi=110, layout="constrained")
    for axes, (preset, rates) in zip(figure.subplots(1, 2), read_rates().items(), strict=True):
        loaders = sorted(rates, key=rates.get)
        colours = ["tab:blue" if loader == "ours" else "silver" for loader in loaders]
        bars = axes.barh(loaders, [rates[loader] for loader in loaders], color=colours)
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.set(title=f"CIFAR, {preset}: images a second", xticks=[])
        axes.margins(x=0.25)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(DOCS / "images/loaders.png")


if __name__ == "__main__":
    main()
