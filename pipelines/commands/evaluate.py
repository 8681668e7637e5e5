import json
from pathlib import Path
from typing import Literal

from pipelines.api import open_run


def evaluate(
    *,
    overrides: list[str],
    run: list[Path],
    checkpoint: Literal["best", "last"] | None = None,
    split: Literal["train", "val", "test"] = "val",
    output: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Usage: pipelines evaluate run=RUNS [OPTIONS] [OVERRIDES]

    Measures a trained run, and writes its metrics, pictures and predictions. RUNS is as for
    predict. Of several, only those that did not learn from an example have a say on it.

      checkpoint=best|last   default: best
      split=val|test|train   default: val
      output=FOLDER          default: under evaluations/ in the run folder
      overwrite=true         replace an earlier output
      dataset.root=FOLDER    other data, with the run's classes
    """
    opened = open_run(run, *overrides, checkpoint=checkpoint)
    place = output or opened.evaluation_folder(split)
    opened.evaluate(split=split, output=place, overwrite=overwrite or (not output and "unedited"))
    found = json.loads((place / "evaluation.json").read_bytes())
    which = f"The {opened.checkpoint} checkpoint"
    which += f"s of {len(found['runs'])} runs" if "runs" in found else f" (step {found['step']})"
    print(f"{which}, on {found['examples']:,} {split} examples of {found['root']}:")
    for metric, value in found["metrics"].items():
        print(f"  {metric:<32} {value:.4g}")
    print(f"Written to {place}")
