from pathlib import Path
from typing import Literal

from pipelines import storage
from pipelines.outputs import output_folder
from pipelines.runs.trained import Trained


def evaluate(
    *,
    overrides: list[str],
    run: Path,
    checkpoint: Literal["best", "last"] | None = None,
    split: Literal["train", "val", "test"] = "val",
    output: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Usage: pipelines evaluate run=RUN_FOLDER [OPTIONS] [OVERRIDES]

    Measures a trained run, and writes its metrics, pictures and predictions.

      checkpoint=best|last   default: best
      split=val|test|train   default: val
      output=FOLDER          default: under evaluations/ in the run folder
      overwrite=true         replace an earlier output
      dataset.root=FOLDER    other data, with the run's classes
    """
    trained = Trained(run, checkpoint, overrides)
    from pipelines.runs import evaluating

    name = f"{split}-{trained.checkpoint.path.stem}"
    name += f"-{storage.digest(overrides)[:6]}" if overrides else ""
    place = output or trained.run.path / "evaluations" / name
    with output_folder(place, evaluating.MARKER, overwrite or not output) as folder:
        account = evaluating.evaluate(trained, split, folder)
    print(
        f"The {account['checkpoint']} checkpoint (step {account['step']}), "
        f"on {account['examples']:,} {split} examples of {account['root']}:"
    )
    for metric, value in account["metrics"].items():
        print(f"  {metric:<32} {value:.4g}")
    print(f"Written to {place}")
