"""Rebuilding a trained model from its run folder alone, without its data."""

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
    """One checkpoint of a run, with the run's config and any overrides on top.

    Creating it starts TensorFlow with the run's numerics, so that results match bit for bit.
    """

    def __init__(self, run: RunFolder, checkpoint: str | None, overrides: Sequence[str]) -> None:
        """Open a run's schema, its checkpoint and its config with the overrides applied."""
        self.run = run
        self.schema = run.read_schema()
        self.overrides = list(overrides)
        checkpoint_path = run.find_checkpoint(checkpoint)
        record = run.read_record()
        origin = record["origin"]

        # The run may have moved together with its project, so the current folder is searched too.
        composing.extend_import_path([*origin["import_path"], str(Path.cwd())])
        self.experiment = Experiment(saved.read_config(run, overrides, origin["choices"]))
        runtime.start(runtime.Numerics(**record["numerics"]))
        from pipelines.training.checkpoints import Checkpoint

        self.checkpoint = Checkpoint(checkpoint_path)

    @property
    def dataset(self) -> Dataset:
        """The run's dataset, set to decode and resize images as it did in training."""
        return self.experiment.build_dataset().with_trained_bands(self.schema)

    def build_task(self, strategy: Any = None) -> "Task":
        """Return the run's task, with no trained weights loaded yet."""
        return self.experiment.build_task(
            self.schema, strategy, model_files=self.run.model_files_dir
        )

    def load_weights(self, task: "Task") -> None:
        """Load the checkpoint's weights into a task, with its tuned values such as thresholds."""
        from pipelines.training.learner import index_by_name

        main_network_name = next(iter(task.networks))
        weights = self.checkpoint.get_evaluation_weights(main_network_name)
        self.checkpoint.assign(index_by_name(task.network.weights), weights)
        task.tuned = self.checkpoint.state.tuned


def build_output_metadata(models: Sequence[TrainedModel]) -> dict[str, Any]:
    """Return what every output folder records about its source: runs, checkpoints and overrides."""
    runs = [
        {
            "run": str(model.run.path),
            "checkpoint": model.checkpoint.path.stem,
            "step": model.checkpoint.state.step,
        }
        for model in models
    ]
    source = {"runs": runs} if len(runs) > 1 else runs[0]
    return {"format": outputs.FORMAT, **source, "overrides": models[0].overrides}
