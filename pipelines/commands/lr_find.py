"""The `pipelines lr_find` command."""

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

    Suggests a learning rate. Trains briefly while the rate rises from 1e-6 to 10, and stops when
    the loss diverges. Then plots the loss against the rate, and prints a rate to try. No run
    folder is written.

      output=FILE           where to write the plot, as a PNG; default: outputs/lr_find.png
      steps=NUMBER          how many training steps the rise takes, at least 20; default: 100
      --config-dir FOLDER   a folder of your own config files; default: none
      OVERRIDES             the data, model and optimizer, as for `pipelines train`; for example,
                            dataset=image_folder optimizer=sgd
    """
    experiment = Experiment(compose(overrides, config_dir))
    experiment.check_root()
    runtime.start(experiment.choose_numerics(), experiment.trainer.cpu_devices)
    from pipelines.pictures import charts
    from pipelines.runs import rate_finder

    rates, losses = rate_finder.run_range_test(experiment, steps)
    smoothed_losses = rate_finder.smooth_losses(losses)
    suggested_rate = rate_finder.suggest_rate(rates, smoothed_losses)

    if not output.suffix:
        output = output / "lr_find.png"
    with storage.open_atomic_file(output) as file:
        chart = charts.plot_loss_by_learning_rate(rates, losses, smoothed_losses, suggested_rate)
        chart.save(file, "PNG")
    print(f"Written to {output}")
    if suggested_rate:
        print(f"Try optimizer.learning_rate={suggested_rate:g}")
    else:
        print(rate_finder.NO_SUGGESTION_MESSAGE)
