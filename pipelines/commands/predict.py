from pathlib import Path
from typing import Literal

from pipelines.api import open_run
from pipelines.commands.arguments import options_in
from pipelines.core import UserError
from pipelines.core.settings import PredictOptions


def predict(
    *,
    overrides: list[str],
    run: list[Path],
    output: Path,
    checkpoint: Literal["best", "last"] | None = None,
    overwrite: bool = False,
    input: Path | None = None,
    submission: Path | None = None,
    threshold: float | None = None,
    probabilities: bool | None = None,
) -> None:
    """Usage: pipelines predict run=RUNS output=FOLDER [OPTIONS] [OVERRIDES]

    Writes predictions.csv, and PNG or TIFF files where the predictions are images. Needs no labels.
    RUNS is a run's folder; or a sweep's, or [ONE,OTHER], whose answers are averaged.

      checkpoint=best|last      default: best
      overwrite=true            replace an earlier output
      input=FILE_FOLDER_OR_LIST the images; a list ends in .txt, .lst, .csv or .tsv
      submission=SAMPLE_CSV     also write submission.csv in that form, for its ids' images
      loader.on_bad_file=skip   go past images that do not load
      top_k=5                   classify: how many classes for each image
      heatmap=true              classes, tags, numbers: where each answer came from, in heatmaps/
      label=NAME                the class that a heatmap or a submission's probability is of
      overlay=true              masks, points, boxes: also draw them on the images, in overlays/
      probabilities=true        segment: also write each class's, as TIFFs in probabilities/
      threshold=0.3             masks, tags, boxes: the score from which one counts as found
      tile=640                  detect: go through larger images in overlapping tiles of this side
      task.tta=true             classes, tags, masks, boxes: average over several views
      text=TEXT style=NAME      glyph: what to set, and in which style
      font=FILE                 glyph: the source font, if the run has no copy of it
      count=16 seed=0           gan: how many samples, and which
      label=NAME, tags=[0,3]    gan: the condition
    """
    for key, given in (("input", input), ("submission", submission)):
        if given and not given.exists():
            raise UserError(f"{key}={given} does not exist.")
    options, overrides = options_in(PredictOptions, overrides)
    own = {"threshold": threshold, "probabilities": probabilities}
    options |= {key: value for key, value in own.items() if value is not None}
    opened = open_run(run, *overrides, checkpoint=checkpoint)
    count = opened.write_predictions(
        output, input, submission=submission, overwrite=overwrite, **options
    )
    table = output / ("submission.csv" if submission else "predictions.csv")
    print(f"{table} has {count:,} prediction(s), by {opened.checkpoint}.npz.")
