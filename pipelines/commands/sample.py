import shutil
from pathlib import Path

from pipelines.config.composing import compose
from pipelines.core import UserError
from pipelines.runs.experiment import Experiment


def sample(*, overrides: list[str], output: Path) -> None:
    """Usage: pipelines sample dataset=NAME output=FOLDER [OVERRIDES]

    Copies a dataset's built-in sample to a new folder, to show how your own data should lie.
    """
    if output.exists():
        raise UserError(f"{output} exists. Name a new folder.")
    experiment = Experiment(compose(overrides))
    from pipelines.preparing.samples import sample_for

    shutil.copytree(sample_for(experiment.dataset()), output, ignore=shutil.ignore_patterns(".*"))
    print(f"{output} has {', '.join(sorted(entry.name for entry in output.iterdir())[:8])}")
