"""The `pipelines check` command, and the tables that it prints."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipelines.config.composing import compose
from pipelines.core import UserError, runtime
from pipelines.core.terminal import print_table
from pipelines.data.check.audit import audit_dataset
from pipelines.data.check.boxes import BOX_SIZE_BINS
from pipelines.io import storage
from pipelines.runs.experiment import Experiment

MAX_PROBLEMS_SHOWN_PER_KIND = 5
MAX_CLASSES_SHOWN = 20
# The rows to add under a table of counts: each one's key in a split's statistics, and its label.
EXTRA_COUNT_ROWS = {
    "tags": {"without_tags": "(no tag)"},
    "boxes": {"crowds": "(crowd or difficult)", "without_boxes": "(images with none)"},
}
StatsBySplit = dict[str, dict[str, Any]]


def check(
    *,
    overrides: list[str],
    output: Path = Path("outputs/check.json"),
    config_dir: Path | None = None,
) -> None:
    """Usage: pipelines check [OPTIONS] [OVERRIDES]

    Reads every example as training would, and reports all problems at once. Also prints each
    split's example count, class balance, image sizes and channel statistics. The exit status is 1
    if there are errors; warnings do not change it.

      output=FILE           where to write the same report as JSON; default: outputs/check.json
      --config-dir FOLDER   a folder of your own config files; default: none
      OVERRIDES             the data to check, as for `pipelines train`; for example,
                            dataset=image_folder dataset.root=FOLDER
    """
    experiment = Experiment(compose(overrides, config_dir))
    dataset = experiment.build_dataset()
    if dataset.compat:
        runtime.import_tensorflow()
    uses_labels = not experiment.loader.images_are_targets
    findings = audit_dataset(dataset, experiment.resolve_roots(dataset), uses_labels)
    _print_findings(findings)

    if not output.suffix:
        output = output / "check.json"
    storage.write_json(output, findings)
    summary = f"{findings['errors']} errors, {findings['warnings']} warnings. Written to {output}"
    if findings["errors"]:
        raise UserError(summary)
    print(summary)


def _print_findings(findings: dict[str, Any]) -> None:
    """Print each table that applies to the data, and then the problems."""
    splits = findings["splits"]
    if splits:
        header = ["split", "examples", "readable", "height", "width", "mean", "std"]
        rows = [_build_split_row(split, stats) for split, stats in splits.items()]
        print_table(findings["root"], header, rows)

    for split, stats in splits.items():
        if "bands" in stats:
            _print_bands(split, stats)
    _print_counts(splits, "classes", "class")
    _print_counts(splits, "tags", "tag")
    _print_counts(splits, "boxes", "class")
    _print_box_sizes(splits)
    _print_pixel_fractions(splits)

    if findings["problems"]:
        print_table("Problems", ["", "kind", "where", "cause"], list(_build_problem_rows(findings)))


def _build_split_row(split: str, stats: dict[str, Any]) -> list[object]:
    """Return a split's row of the overview: its counts, size ranges and channel statistics."""
    row = [split, stats["count"], stats["readable"]]
    for dimension in ("height", "width"):
        size_range = stats.get(dimension)
        row.append(f"{size_range['min']} to {size_range['max']}" if size_range else "")
    for key in ("mean", "deviation"):
        if "bands" in stats:
            row.append("see below")
        else:
            row.append(" ".join(f"{value:.1f}" for value in stats.get(key, [])))
    return row


def _print_bands(split: str, stats: dict[str, Any]) -> None:
    """Print a table of the statistics of each band in a split of rasters."""
    columns = [stats[key] for key in ("bands", "min", "max", "mean", "deviation", "missing")]
    rows = []
    for *values, missing_fraction in zip(*columns, strict=True):
        cells = ["" if value is None else f"{value:.6g}" for value in values]
        rows.append([*cells, f"{missing_fraction:.1%}"])
    header = ["band", "min", "max", "mean", "std", "missing"]
    print_table(f"The bands of {split}, in {stats['dtype']}", header, rows)


def _print_counts(splits: StatsBySplit, key: str, first_column: str) -> None:
    """Print how often each class or tag occurs in each split, if train has counts under `key`."""
    train_counts = splits.get("train", {}).get(key)
    if not train_counts:
        return

    names = list(train_counts)
    noun = "objects" if key == "boxes" else key
    title = noun.capitalize()
    if len(names) > MAX_CLASSES_SHOWN:
        names.sort(key=train_counts.get)
        title = f"The rarest and the most common of {len(names)} {noun}"
        names = names[:5] + names[-5:]

    rows = [
        [name, *(stats.get(key, {}).get(name, "") for stats in splits.values())] for name in names
    ]
    for extra_key, label in EXTRA_COUNT_ROWS.get(key, {}).items():
        rows.append([label, *(stats.get(extra_key, "") for stats in splits.values())])
    print_table(title, [first_column, *splits], rows)


def _print_box_sizes(splits: StatsBySplit) -> None:
    """Print how many boxes each split has in each size range, if the data has boxes."""
    counts_by_split = {
        split: stats["box_sizes"] for split, stats in splits.items() if "box_sizes" in stats
    }
    if counts_by_split:
        rows = [
            [size, *(counts[size] for counts in counts_by_split.values())] for size in BOX_SIZE_BINS
        ]
        print_table("Objects by size", ["pixels in the frame", *counts_by_split], rows)


def _print_pixel_fractions(splits: StatsBySplit) -> None:
    """Print the fraction of each split's pixels that each class covers, if the data has masks."""
    fractions_by_split = {
        split: stats["pixel_shares"] for split, stats in splits.items() if "pixel_shares" in stats
    }
    if fractions_by_split:
        class_names = next(iter(fractions_by_split.values()))
        rows = [
            [name, *(f"{fractions[name]:.1%}" for fractions in fractions_by_split.values())]
            for name in class_names
        ]
        print_table("Pixels by class", ["class", *fractions_by_split], rows)


def _build_problem_rows(findings: dict[str, Any]) -> Iterator[list[str]]:
    """Yield a row for the first few problems of each kind, and a row that counts the rest."""

    def remove_root(text: str) -> str:
        """Remove the dataset root's path from a message, to shorten it."""
        return text.replace(findings["root"] + "/", "")

    groups = itertools.groupby(
        findings["problems"], lambda problem: (problem["severity"], problem["kind"])
    )
    for (severity, kind), group in groups:
        problems = list(group)
        for problem in problems[:MAX_PROBLEMS_SHOWN_PER_KIND]:
            yield [severity, kind, remove_root(problem["where"]), remove_root(problem["cause"])]
        num_hidden = len(problems) - MAX_PROBLEMS_SHOWN_PER_KIND
        if num_hidden > 0:
            yield [severity, kind, f"and {num_hidden:,} more", ""]
