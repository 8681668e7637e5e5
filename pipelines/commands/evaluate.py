"""The `pipelines evaluate` command."""

import json
from pathlib import Path
from typing import Literal

from pipelines.api import open_run
from pipelines.io.outputs import choose_overwrite_mode


def evaluate(
    *,
    overrides: list[str],
    run: list[Path],
    checkpoint: Literal["best", "last"] | None = None,
    split: Literal["train", "val", "test"] = "val",
    output: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Usage: pipelines evaluate run=FOLDER [OPTIONS] [OVERRIDES]

    Computes and prints a trained run's metrics on one split of the data, and writes them to a
    folder together with pictures and predictions.

      run=FOLDER             a run's folder; required. A sweep's folder, or [FOLDER1,FOLDER2],
                             averages several runs. Each val or test example is then scored only
                             by the runs that did not train on it.
      checkpoint=best|last   which of the run's checkpoints; default: best, if it has one
      split=val|test|train   which split to score; default: val
      output=FOLDER          where to write; default: a folder in the run's evaluations/
      overwrite=true         replace an earlier output; default: false, which replaces only the
                             default folder, and only if you have not edited its files

    OVERRIDES change the run's settings for this command. For example:

      dataset.root=FOLDER    score other data that has the run's classes; default: the run's data
    """
    trained_run = open_run(run, *overrides, checkpoint=checkpoint)
    folder = output or trained_run.get_evaluation_folder(split)
    overwrite_mode = choose_overwrite_mode(output, overwrite)
    trained_run.evaluate(split=split, output=folder, overwrite=overwrite_mode)

    record = json.loads((folder / "evaluation.json").read_bytes())
    if "runs" in record:
        source = f"The {trained_run.checkpoint} checkpoints of {len(record['runs'])} runs"
    else:
        source = f"The {trained_run.checkpoint} checkpoint (step {record['step']})"
    print(f"{source}, on {record['examples']:,} {split} examples of {record['root']}:")
    for metric, value in record["metrics"].items():
        print(f"  {metric:<32} {value:.4g}")
    print(f"Written to {folder}")
