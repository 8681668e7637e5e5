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
    config_dir: Path | None = None,
) -> None:
    """Usage: pipelines evaluate run=FOLDER [OPTIONS] [OVERRIDES]

    Computes and prints a trained run's metrics on one split of the data, with 95% intervals. Writes
    them to a folder together with pictures and predictions.

      run=FOLDER             a run's folder; required. A sweep's folder, or [FOLDER1,FOLDER2],
                             averages several runs. Each val or test example is then scored only
                             by the runs that did not train on it.
      checkpoint=best|last   which of the run's checkpoints; default: best, if it has one
      split=val|test|train   which split to score; default: val
      output=FOLDER          where to write; default: a folder in the run's evaluations/
      overwrite=true         replace an earlier output; default: false, which replaces only the
                             default folder, and only if you have not edited its files

    OVERRIDES change the run's settings for this command. For example:

      dataset.root=FOLDER    score other data. Classes are matched by name, and one that the model
                             lacks counts as wrong; default: the run's data
      dataset=NAME           that data's layout, if it is not the run's. Add --config-dir FOLDER
                             for a dataset of your own.
    """
    trained_run = open_run(run, *overrides, checkpoint=checkpoint, config_dir=config_dir)
    folder = output or trained_run.get_evaluation_folder(split)
    overwrite_mode = choose_overwrite_mode(output, overwrite)
    trained_run.evaluate(split=split, output=folder, overwrite=overwrite_mode)

    record = json.loads((folder / "evaluation.json").read_bytes())
    if "runs" in record:
        source = f"The {trained_run.checkpoint} checkpoints of {len(record['runs'])} runs"
    else:
        source = f"The {trained_run.checkpoint} checkpoint (step {record['step']})"
    print(f"{source}, on {record['examples']:,} {split} examples of {record['root']}:")
    metrics = record["metrics"]
    for name, value in metrics.items():
        if f"{name}_low" in metrics:
            interval = f"95% interval {metrics[f'{name}_low']:.4g} to {metrics[f'{name}_high']:.4g}"
            print(f"  {name:<32} {value:<10.4g} {interval}")
        elif not (name.endswith(("_low", "_high")) and name.rpartition("_")[0] in metrics):
            print(f"  {name:<32} {value:.4g}")
    if record["no_interval"]:
        print(f"There is no interval, because {record['no_interval']}.")
    print(f"Written to {folder}")
