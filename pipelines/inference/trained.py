"""Trained models, from their run folders alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines.config import composing, saved
from pipelines.core import runtime
from pipelines.datasets import Dataset
from pipelines.io import outputs
from pipelines.runs.experiment import Experiment
from pipelines.tracking.run_folder import RunFolder

if TYPE_CHECKING:
    from pipelines.tasks import Task


class TrainedModel:
    """Opening it starts TensorFlow as the run had it, to get its bits."""

    def __init__(self, run: RunFolder, checkpoint: str | None, overrides: Sequence[str]) -> None:
        self.run, self.schema, self.overrides = run, run.schema(), list(overrides)
        path, record = run.chosen_checkpoint(checkpoint), run.record()
        # The folder may have moved with its project, so the current one counts too.
        composing.extend_import_path([*record["origin"]["import_path"], str(Path.cwd())])
        self.experiment = Experiment(saved.read_config(run, overrides, record["origin"]["choices"]))
        runtime.start(runtime.Numerics(**record["numerics"]))
        from pipelines.training.checkpoints import Checkpoint

        self.checkpoint = Checkpoint(path)

    @property
    def dataset(self) -> Dataset:
        return self.experiment.dataset().as_trained(self.schema)

    def build_task(self, strategy: Any = None) -> "Task":
        """Return its task, with no weights loaded yet."""
        return self.experiment.task(self.schema, strategy, model_files=self.run.model_files)

    def load_into(self, task: "Task") -> None:
        from pipelines.training.learner import by_name

        weights = self.checkpoint.evaluated_weights(next(iter(task.networks)))
        self.checkpoint.assign(by_name(task.network.weights), weights)
        task.tuned = self.checkpoint.state.tuned


def metadata(models: Sequence[TrainedModel]) -> dict[str, Any]:
    """What every output records of where it came from."""
    first, *others = runs = [
        {
            "run": str(each.run.path),
            "checkpoint": each.checkpoint.path.stem,
            "step": each.checkpoint.state.step,
        }
        for each in models
    ]
    origin = {"runs": runs} if others else first
    return {"format": outputs.FORMAT, **origin, "overrides": models[0].overrides}
