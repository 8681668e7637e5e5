"""The `pipelines export` command."""

from pathlib import Path
from typing import Literal

from pipelines.api import open_run
from pipelines.config.grammar import format_value
from pipelines.core.settings import ThresholdOption
from pipelines.inference.exports.folder import ExportFormat


def export(
    *,
    overrides: list[str],
    run: list[Path],
    checkpoint: Literal["best", "last"] | None = None,
    format: ExportFormat = "savedmodel",
    quantize: Literal["int8"] | None = None,
    threshold: ThresholdOption | None = None,
    output: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Usage: pipelines export run=FOLDER [OPTIONS] [OVERRIDES]

    Writes a trained run as a model to deploy. It takes decoded images, and normalizes them itself.
    The folder also gets README.md (a model card), model.keras (the network alone), classes.txt and
    export.json, which describes the inputs and outputs. One folder can hold several formats of the
    same checkpoint.

      run=FOLDER             a run's folder; required. A sweep's folder, or [FOLDER1,FOLDER2],
                             gives one model that averages several runs, and no model.keras.
      format=savedmodel      a TensorFlow SavedModel, which takes images of any size; the default
      format=onnx|litert     model.onnx or model.tflite; needs the extra of that name. Also
                             predict.py, which runs it with only NumPy, Pillow and that runtime.
      quantize=int8          with format=litert: quantize to 8 bits, calibrating on training images,
                             and print how the validation metric changes; default: no quantization
      threshold=NUMBER       the export's default threshold; short for task.threshold. A detector
                             also takes 'threshold={NAME:0.2}'; default: the run's
      checkpoint=best|last   which of the run's checkpoints; default: best, if it has one
      output=FOLDER          where to write; default: export/ in the run folder
      overwrite=true         replace an earlier export; default: false

    OVERRIDES change the run's settings in the export. For example:

      task.tta=true          include test-time augmentation; default: the run's own setting
    """
    if threshold is not None:
        overrides = [*overrides, f"task.threshold={format_value(threshold)}"]
    trained_run = open_run(run, *overrides, checkpoint=checkpoint)
    folder = trained_run.export(output, format=format, quantize=quantize, overwrite=overwrite)
    print(f"The {trained_run.checkpoint} checkpoint is exported to {folder}")
