"""A trained model, from its run folder alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines import runtime
from pipelines.config import composing, saved
from pipelines.config.experiment import Experiment
from pipelines.tracking.run_folder import RunFolder

if TYPE_CHECKING:
    from pipelines.tasks import Task

FORMAT = 1  # of the JSON files that evaluate, predict and export write


class Trained:
    """Opening it starts TensorFlow: for single images, or as the run had it, to get its bits."""

    def __init__(
        self,
        folder: Path,
        checkpoint: str | None,
        overrides: Sequence[str],
        single_images: bool = False,
    ) -> None:
        self.run = RunFolder.existing(folder)
        self.schema = self.run.schema()
        path = self.run.chosen_checkpoint(checkpoint)
        record = self.run.record()
        # The folder may have moved with its project, so the current one counts too.
        composing.extend_import_path([*record["origin"]["import_path"], str(Path.cwd())])
        self.overrides = list(overrides)
        self.experiment = Experiment(
            saved.read_config(self.run, overrides, record["origin"]["choices"])
        )
        own = runtime.Numerics(**record["numerics"])
        runtime.start(runtime.Numerics.choose(single_images=True) if single_images else own)
        from pipelines.training.checkpoints import Checkpoint

        self.checkpoint = Checkpoint(path)

    def load_into(self, task: "Task") -> "Task":
        weights = self.checkpoint.evaluated_weights(next(iter(task.networks)))
        self.checkpoint.assign(task.network.weights, weights)
        return task

    def for_serving(self) -> "Task":
        return self.load_into(self.experiment.task(self.schema, precision="float32"))

    def account(self) -> dict[str, Any]:
        """What every output records of where it came from."""
        return {
            "format": FORMAT,
            "run": str(self.run.path),
            "checkpoint": self.checkpoint.path.stem,
            "step": self.checkpoint.standing.step,
            "overrides": self.overrides,
        }
