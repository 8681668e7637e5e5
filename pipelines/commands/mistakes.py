"""The `pipelines mistakes` command."""

from pathlib import Path
from typing import Literal

from pipelines.api import open_run
from pipelines.io.outputs import choose_overwrite_mode


def mistakes(
    *,
    overrides: list[str],
    run: list[Path],
    checkpoint: Literal["best", "last"] | None = None,
    split: Literal["train", "val", "test"] = "val",
    output: Path | None = None,
    overwrite: bool = False,
    config_dir: Path | None = None,
) -> None:
    """Usage: pipelines mistakes run=FOLDER [OPTIONS] [OVERRIDES]

    Finds the examples that a trained run gets most wrong. Writes mistakes.csv, which lists every
    example of one split, worst first, and mistakes.html, a page with their pictures. For a
    classifier, the examples whose labels are likely to be wrong come first.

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
    folder = output or Path(f"{trained_run.get_evaluation_folder(split)}-mistakes")
    overwrite_mode = choose_overwrite_mode(output, overwrite)
    page = trained_run.write_mistakes(folder, split=split, overwrite=overwrite_mode)
    print(f"Written to {page} and {page.with_suffix('.csv')}")
