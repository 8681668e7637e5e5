"""The `pipelines compare` command."""

from pathlib import Path
from typing import Literal

from pipelines.api import open_run
from pipelines.core import UserError
from pipelines.inference.export_model import RuntimeName, is_export
from pipelines.inference.scored_export import ScoredExport
from pipelines.inference.trained import ScorableModel
from pipelines.io import outputs, storage

MARKER_FILE = "compare.json"


def compare(
    *,
    overrides: list[str],
    run: list[Path],
    output: Path,
    split: Literal["val", "test"] = "val",
    metric: str | None = None,
    checkpoint: Literal["best", "last"] | None = None,
    runtime: RuntimeName | None = None,
    overwrite: bool = False,
    config_dir: Path | None = None,
) -> None:
    """Usage: pipelines compare run=[A,B] output=FOLDER [OPTIONS] [OVERRIDES]

    Scores two models on the same examples, which neither trained on. Says whether B is better than
    A, worse, or cannot be told apart, from a paired bootstrap. Writes compare.json, compare.csv,
    and compare.html, which shows the difference by class and the images on which they disagree.

      run=[A,B]              two folders; required. Each is a run, an export, or a sweep's folder,
                             whose runs are averaged.
      output=FOLDER          where to write; required
      split=val|test         which split to score; default: val, which is the validation examples
                             that the two share
      metric=NAME            the metric that decides, such as macro_f1; default: A's objective
      checkpoint=best|last   which of the runs' checkpoints; default: best, if they have one
      runtime=NAME           which of an export's formats: onnx, litert or savedmodel; default: the
                             first of those that it has
      overwrite=true         replace an earlier output in that folder; default: false

    OVERRIDES apply to both models. For example:

      dataset.root=FOLDER    score other data; default: A's data
      dataset=NAME           that data's layout, if it is not the models' own. Add --config-dir
                             FOLDER for a dataset of your own.
    """
    if len(run) != 2:
        raise UserError("Name two models, as run=[A,B].")
    if runtime and not any(map(is_export, run)):
        raise UserError("runtime= chooses among an export's formats, and run= names no export.")

    with outputs.open_output_folder(output, MARKER_FILE, overwrite) as folder:
        contenders: list[list[ScorableModel]] = []
        for path in run:
            if is_export(path):
                contenders.append([ScoredExport(path, overrides, runtime, config_dir)])
            else:
                runs = open_run(path, *overrides, checkpoint=checkpoint, config_dir=config_dir)
                contenders.append([*runs.open_models()])
        from pipelines.inference import comparison

        record = comparison.compare(contenders, list(map(str, run)), split, metric, folder)
        storage.write_json(folder / MARKER_FILE, record)

    print(f"A: {run[0]}\nB: {run[1]}\n{record['sentence']}")
    print(f"Written to {output / 'compare.html'} and {output / MARKER_FILE}")
