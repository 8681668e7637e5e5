from pathlib import Path
from typing import Literal

from pipelines.api import open_run
from pipelines.io.outputs import Overwrite


def mistakes(
    *,
    overrides: list[str],
    run: list[Path],
    checkpoint: Literal["best", "last"] | None = None,
    split: Literal["train", "val", "test"] = "val",
    output: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Usage: pipelines mistakes run=RUNS [OPTIONS] [OVERRIDES]

    Writes mistakes.csv, which lists every example, worst first, and mistakes.html, a page of
    their pictures. For a classifier, the labels that are likely to be wrong come first.
    RUNS is as for evaluate.

      checkpoint=best|last   default: best
      split=val|test|train   default: val
      output=FOLDER          default: under evaluations/ in the run folder
      overwrite=true         replace an earlier output
      dataset.root=FOLDER    other data, with the run's classes
    """
    opened = open_run(run, *overrides, checkpoint=checkpoint)
    place = output or Path(f"{opened.evaluation_folder(split)}-mistakes")
    replaces: Overwrite = overwrite or (not output and "unedited")
    page = opened.write_mistakes(place, split=split, overwrite=replaces)
    print(f"Written to {page} and {page.with_suffix('.csv')}")
