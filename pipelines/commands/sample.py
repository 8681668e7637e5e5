"""The `pipelines sample` command."""

import shutil
from pathlib import Path

from pipelines.config.composing import compose
from pipelines.core import UserError
from pipelines.runs.experiment import Experiment

MAX_LISTED_NAMES = 8


def sample(*, overrides: list[str], output: Path) -> None:
    """Usage: pipelines sample dataset=NAME output=FOLDER [OVERRIDES]

    Copies a dataset's small built-in sample to a new folder, to show how to lay out your own data.

      dataset=NAME    the dataset, as for `pipelines train`; default: cifar
      output=FOLDER   the folder to create, which must not exist yet; required
      OVERRIDES       any other settings of `pipelines train`
    """
    if output.exists():
        raise UserError(f"{output} exists. Name a new folder.")
    experiment = Experiment(compose(overrides))
    from pipelines.preparing.samples import get_sample_root

    sample_folder = get_sample_root(experiment.build_dataset())
    shutil.copytree(sample_folder, output, ignore=shutil.ignore_patterns(".*"))
    names = sorted(entry.name for entry in output.iterdir())
    print(f"{output} has {', '.join(names[:MAX_LISTED_NAMES])}")
