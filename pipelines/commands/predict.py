from pathlib import Path
from typing import Literal

from pipelines.api import open_run
from pipelines.commands.arguments import options_in
from pipelines.core import UserError
from pipelines.core.settings import PredictOptions


def predict(
    *,
    overrides: list[str],
    run: Path,
    output: Path,
    checkpoint: Literal["best", "last"] | None = None,
    overwrite: bool = False,
    input: Path | None = None,
) -> None:
    """Usage: pipelines predict run=RUN_FOLDER output=FOLDER [OPTIONS] [OVERRIDES]

    Writes predictions.csv, and PNG files where the predictions are images. Needs no labels.

      checkpoint=best|last      default: best
      overwrite=true            replace an earlier output
      input=FILE_FOLDER_OR_LIST the images; a list ends in .txt, .lst, .csv or .tsv
      loader.on_bad_file=skip   go past images that do not load
      top_k=5                   classify: how many classes for each image
      overlay=true              segment, landmarks: also draw them on the images, in overlays/
      text=TEXT style=NAME      glyph: what to set, and in which style
      font=FILE                 glyph: the source font, if the run has no copy of it
      count=16 seed=0           gan: how many samples, and which
      label=NAME, tags=[0,3]    gan: the condition
    """
    if input and not input.exists():
        raise UserError(f"input={input} does not exist.")
    options, overrides = options_in(PredictOptions, overrides)
    opened = open_run(run, *overrides, checkpoint=checkpoint)
    count = opened.write_predictions(output, input, overwrite=overwrite, **options)
    print(f"{output / 'predictions.csv'} has {count:,} prediction(s), by {opened.checkpoint}.npz.")
