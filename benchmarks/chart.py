"""Draw the README's chart from the CIFAR table in docs/results.md: python benchmarks/chart.py"""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"


def rates() -> dict[str, dict[str, int]]:
    table = (DOCS / "results.md").read_text().partition("| `cifar` | standard |")[2]
    rows = [line.split("|")[1:] for line in table.partition("\n\n")[0].splitlines()[2:]]
    return {
        preset: {
            row[0].strip(): int(found[0].replace(",", ""))
            for row in rows
            if (found := re.search(r"[\d,]+", row[column]))
        }
        for preset, column in (("standard", 1), ("strong", 3))
    }


if __name__ == "__main__":
    figure = Figure(figsize=(8, 2.4), dpi=110, layout="constrained")
    for axes, (preset, found) in zip(figure.subplots(1, 2), rates().items(), strict=True):
        names = sorted(found, key=found.__getitem__)
        colours = ["tab:blue" if name == "ours" else "silver" for name in names]
        bars = axes.barh(names, [found[name] for name in names], color=colours)
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.set(title=f"CIFAR, {preset}: images a second", xticks=[])
        axes.margins(x=0.25)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(DOCS / "images/loaders.png")
