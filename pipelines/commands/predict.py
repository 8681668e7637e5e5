"""The `pipelines predict` command."""

import json
from pathlib import Path
from typing import Literal

from pipelines.commands.arguments import parse_options
from pipelines.commands.opening import open_model
from pipelines.core import UserError
from pipelines.core.settings import PredictOptions
from pipelines.inference.export_model import RuntimeName


def predict(
    *,
    overrides: list[str],
    run: list[Path],
    output: Path | None = None,
    checkpoint: Literal["best", "last"] | None = None,
    runtime: RuntimeName | None = None,
    overwrite: bool = False,
    input: Path | None = None,
    submission: Path | None = None,
) -> None:
    """Usage: pipelines predict run=FOLDER input=PATH [output=FOLDER] [OPTIONS] [OVERRIDES]

    Runs a trained model on new images or on a video. They need no labels. Prints a line of JSON for
    each image. With output=, writes predictions.csv instead, and PNG or TIFF files if the
    predictions are masks or images.

      run=FOLDER             a run's folder or an export's; required. A sweep's folder, or
                             [FOLDER1,FOLDER2], averages the predictions of several runs.
      input=PATH             an image, a folder of images, a list of them (.txt, .lst, .csv or
                             .tsv), a video or an animated image; required, except with
                             submission=, with text= or for a GAN
      output=FOLDER          where to write; default: none, which prints the predictions
      checkpoint=best|last   which of a run's checkpoints; default: best, if it has one
      runtime=NAME           which of an export's formats: onnx, litert or savedmodel; default: the
                             first of those that it has
      overwrite=true         replace an earlier output in that folder; default: false
      overlay=true           also draw the predictions on the images or the video, in overlays/;
                             default: false
      every=NUMBER           for a video: take every Nth frame, from the first; default: 1
      format=NAME            label_studio or cvat: also write the classes, tags, boxes or masks as
                             pre-labels for that tool, with its config; default: none
      url_prefix=TEXT        what that tool has before each image's path under input=; default for
                             label_studio: its address for local files, and for cvat: nothing
      submission=FILE        a competition's sample submission. Predicts on the images that its ids
                             name, and also writes submission.csv in its form; default: none

    Options that only some tasks take:

      top_k=NUMBER           classify: how many classes to list for each image; default: 5
      heatmap=true           classify, multilabel, regress: also draw which parts of each image led
                             to the prediction, in heatmaps/; default: false
      label=NAME             the class that a heatmap explains; default: the likeliest one. Also the
                             class whose probability or mask goes into a submission.
      probabilities=true     segment: also write each class's probabilities, as TIFF files in
                             probabilities/; default: the run's task.probabilities, usually false
      threshold=NUMBER       segment, multilabel, detect, instances: the lowest score at which a
                             pixel, tag or object is predicted; default: the run's task.threshold.
                             If that is unset, tags and objects use thresholds tuned on validation,
                             and each pixel gets its likeliest class.
      'threshold={NAME:0.2}' multilabel, detect, instances: the thresholds of some classes. The
                             others keep their own.
      tile=PIXELS            detect, instances: split larger images into overlapping square tiles of
                             this size, at least 32; default: no tiles, except for instances in a
                             very large image
      text=TEXT              glyph: the text to draw, instead of input=; default: none
      style=NAME             glyph: the style to draw in; required
      font=FILE              glyph: the source font; default: the run's copy of it, if it has one
      count=NUMBER           gan: how many images to generate; default: 16
      seed=NUMBER            gan: the seed of the noise; default: 0
      label=NAME             gan with classes: the class to generate; default: each class in turn
      tags=[0,3]             gan with tags: the indices of the tags to turn on; default: none

    heatmap=, submission=, text= and a GAN need the run, and not its export.

    OVERRIDES change the run's settings for this command. For example:

      loader.on_bad_file=skip   skip images that cannot be read, instead of stopping with an error
      task.tta=true             classify, multilabel, segment, detect: test-time augmentation, which
                                averages the predictions for several views of each image
    """
    for key, path in (("input", input), ("submission", submission)):
        if path and not path.exists():
            raise UserError(f"{key}={path} does not exist.")

    if submission and not output:
        raise UserError("submission= writes files. Give output=FOLDER.")

    options, config_overrides = parse_options(PredictOptions, overrides)
    model, description = open_model(run, config_overrides, checkpoint, runtime)
    if not output:
        for record in model.build_predictor(options).predict_json(input):
            print(json.dumps(record), flush=True)
        return

    count = model.write_predictions(
        output, input, submission=submission, overwrite=overwrite, **options
    )
    table = output / ("submission.csv" if submission else "predictions.csv")
    print(f"{table} has {count:,} prediction(s), by {description}.")
