from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt

from pipelines.config.composing import compose
from pipelines.core import runtime
from pipelines.io import storage
from pipelines.runs.experiment import Experiment


def preview(
    *,
    overrides: list[str],
    output: Path = Path("outputs/preview.png"),
    count: PositiveInt = 16,
    step: NonNegativeInt = 0,
    config_dir: Path | None = None,
) -> None:
    """Usage: pipelines preview [OPTIONS] [OVERRIDES]

    Draws training examples before and after augmentation, and prints the pipeline's steps.
    Takes the overrides of `pipelines train`.

      output=FILE   default: outputs/preview.png
      count=16      how many examples
      step=0        from which training step on
    """
    experiment = Experiment(compose([*overrides, "loader.cache=false"], config_dir))
    experiment.check_root()
    runtime.start()
    from pipelines.runs import previews

    pipeline = experiment.pipeline(experiment.data())
    picture = previews.before_and_after(pipeline, step, count)
    with storage.atomic_file(output if output.suffix else output / "preview.png") as file:
        picture.save(file, "PNG")
    print(*previews.steps(pipeline), f"Written to {output}", sep="\n")
