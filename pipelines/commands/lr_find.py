from pathlib import Path
from typing import Annotated

from pydantic import Field

from pipelines.config.composing import compose
from pipelines.core import runtime
from pipelines.io import storage
from pipelines.runs.experiment import Experiment


def lr_find(
    *,
    overrides: list[str],
    output: Path = Path("outputs/lr_find.png"),
    steps: Annotated[int, Field(ge=20)] = 100,
    config_dir: Path | None = None,
) -> None:
    """Usage: pipelines lr_find [OPTIONS] [OVERRIDES]

    Trains while the learning rate rises from 1e-6 to 10, until the loss takes off. Plots the loss
    against the rate, and prints a rate to use. Takes the overrides of `pipelines train`, and
    leaves no run.

      output=FILE   default: outputs/lr_find.png
      steps=100     over which the rate rises
    """
    experiment = Experiment(compose(overrides, config_dir))
    experiment.check_root()
    runtime.start(experiment.numerics(), experiment.trainer.cpu_devices)
    from pipelines.pictures import charts
    from pipelines.runs import rate_finder

    rates, losses = rate_finder.losses_by_rate(experiment, steps)
    smooth = rate_finder.smoothed(losses)
    output = output if output.suffix else output / "lr_find.png"
    rate = rate_finder.suggested(rates, smooth)
    with storage.atomic_file(output) as file:
        charts.loss_by_rate(rates, losses, smooth, rate).save(file, "PNG")
    print(f"Written to {output}")
    print(f"Try optimizer.learning_rate={rate:g}" if rate else rate_finder.NO_FALL)
