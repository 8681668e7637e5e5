import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipelines.config.composing import compose
from pipelines.core import UserError, runtime
from pipelines.core.terminal import print_table
from pipelines.data.check.audit import audit
from pipelines.data.check.boxes import SIZES
from pipelines.io import storage
from pipelines.runs.experiment import Experiment

SHOWN_OF_A_KIND = 5
MOST_CLASSES_SHOWN = 20
BESIDE = {
    "tags": {"without_tags": "(no tag)"},
    "boxes": {"crowds": "(crowd or difficult)", "without_boxes": "(images with none)"},
}


def check(
    *,
    overrides: list[str],
    output: Path = Path("outputs/check.json"),
    config_dir: Path | None = None,
) -> None:
    """Usage: pipelines check [output=FILE] [OVERRIDES]

    Reads every example as training would, and reports all problems at once, with counts, class
    balance, sizes and channel statistics. Exits with 1 if there are errors; warnings do not
    count. Takes the overrides of `pipelines train`.

      output=FILE   the same as JSON; default: outputs/check.json
    """
    experiment = Experiment(compose(overrides, config_dir))
    if (dataset := experiment.dataset()).compat:
        runtime.import_tensorflow()
    findings = audit(dataset, experiment.root(dataset), not experiment.loader.images_are_targets)
    _show(findings)
    output = output if output.suffix else output / "check.json"
    storage.write_json(output, findings)
    verdict = f"{findings['errors']} errors, {findings['warnings']} warnings. Written to {output}"
    if findings["errors"]:
        raise UserError(verdict)
    print(verdict)


def _show(findings: dict[str, Any]) -> None:
    splits = findings["splits"]
    if splits:
        header = ["split", "examples", "readable", "height", "width", "mean", "deviation"]
        print_table(findings["root"], header, [_split_row(*each) for each in splits.items()])
    for name, found in ((k, v) for k, v in splits.items() if "bands" in v):
        keys = ["bands", "min", "max", "mean", "deviation", "missing"]
        rows = [
            [*("" if v is None else f"{v:.6g}" for v in values), f"{missing:.1%}"]
            for *values, missing in zip(*map(found.get, keys), strict=True)
        ]
        print_table(f"The bands of {name}, in {found['dtype']}", ["band", *keys[1:]], rows)
    for key, column in (("classes", "class"), ("tags", "tag"), ("boxes", "class")):
        if counts := splits.get("train", {}).get(key):
            names, title = list(counts), key.capitalize()
            if len(names) > MOST_CLASSES_SHOWN:
                names.sort(key=counts.get)
                title = f"The rarest and the commonest of {len(names)} {key}"
                names = names[:5] + names[-5:]
            rows = [
                [name, *(found.get(key, {}).get(name, "") for found in splits.values())]
                for name in names
            ]
            for other, name in BESIDE.get(key, {}).items():
                rows.append([name, *(found.get(other, "") for found in splits.values())])
            print_table(title, [column, *splits], rows)
    if sizes := {k: v["box_sizes"] for k, v in splits.items() if "box_sizes" in v}:
        rows = [[name, *(each[name] for each in sizes.values())] for name in SIZES]
        print_table("Boxes by size", ["pixels in the frame", *sizes], rows)
    if shares := {k: v["pixel_shares"] for k, v in splits.items() if "pixel_shares" in v}:
        first = next(iter(shares.values()))
        rows = [[name, *(f"{each[name]:.1%}" for each in shares.values())] for name in first]
        print_table("Shares of the pixels", ["class", *shares], rows)
    if findings["problems"]:
        print_table("Problems", ["", "kind", "where", "cause"], list(_problem_rows(findings)))


def _split_row(name: str, found: dict[str, Any]) -> list[object]:
    sides = (found.get(side) for side in ("height", "width"))
    ranges = [f"{side['min']} to {side['max']}" if side else "" for side in sides]
    levels = [" ".join(f"{v:.1f}" for v in found.get(key, [])) for key in ("mean", "deviation")]
    levels = ["see below"] * 2 if "bands" in found else levels
    return [name, found["count"], found["readable"], *ranges, *levels]


def _problem_rows(findings: dict[str, Any]) -> Iterator[list[str]]:
    def short(text: str) -> str:
        return text.replace(findings["root"] + "/", "")

    by_kind = itertools.groupby(findings["problems"], lambda p: (p["severity"], p["kind"]))
    for (severity, kind), group in by_kind:
        problems = list(group)
        for problem in problems[:SHOWN_OF_A_KIND]:
            yield [severity, kind, short(problem["where"]), short(problem["cause"])]
        if len(problems) > SHOWN_OF_A_KIND:
            yield [severity, kind, f"and {len(problems) - SHOWN_OF_A_KIND:,} more", ""]
