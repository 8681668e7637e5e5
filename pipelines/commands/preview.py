"""The `pipelines preview` command."""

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

    Draws training examples before and after augmentation, and prints each step of the input
    pipeline. Nothing is trained.

      output=FILE           where to write the picture, as a PNG; default: outputs/preview.png
      count=NUMBER          how many examples to draw; default: 16
      step=NUMBER           the training step whose batch to start from; default: 0
      --config-dir FOLDER   a folder of your own config files; default: none
      OVERRIDES             the data and augmentation, as for `pipelines train`; for example,
                            dataset=image_folder aug=strong
    """
    experiment = Experiment(compose([*overrides, "loader.cache=false"], config_dir))
    experiment.check_root()
    runtime.start()
    from pipelines.runs import previews

    pipeline = experiment.build_pipeline(experiment.load_data())
    picture = previews.draw_before_and_after(pipeline, step, count)
    path = output if output.suffix else output / "preview.png"
    with storage.open_atomic_file(path) as file:
        picture.save(file, "PNG")

    for line in previews.describe_steps(pipeline):
        print(line)
    print(f"Written to {path}")
