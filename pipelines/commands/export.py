from pathlib import Path
from typing import Literal

from pipelines.api import open_run
from pipelines.inference.exports.folder import Format


def export(
    *,
    overrides: list[str],
    run: list[Path],
    checkpoint: Literal["best", "last"] | None = None,
    format: Format = "savedmodel",
    quantize: Literal["int8"] | None = None,
    output: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Usage: pipelines export run=RUNS [OPTIONS]

    Writes a model that takes decoded images, with the normalization inside. Beside it are
    model.keras, classes.txt and export.json. One folder can hold several formats.
    RUNS is as for predict. Several become one model, with no model.keras.

      format=savedmodel      the default: for TensorFlow, and takes images of any size
      format=onnx|litert     model.onnx or model.tflite, with the extra of that name;
                             export.json states the steps that bring an image to its size
      quantize=int8          litert: calibrate on train, and print the change in the metric
      checkpoint=best|last   default: best
      output=FOLDER          default: export/ in the run folder
      overwrite=true         replace an earlier export
    """
    opened = open_run(run, *overrides, checkpoint=checkpoint)
    place = opened.export(output, format=format, quantize=quantize, overwrite=overwrite)
    print(f"The {opened.checkpoint} checkpoint is exported to {place}")
