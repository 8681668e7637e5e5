"""Rebuilding a trained model from its run folder alone, without its data."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pipelines.config import Config, composing, saved
from pipelines.core import Schema, runtime
from pipelines.datasets import Dataset
from pipelines.inference.other_data import adapt_to_model, choose_other_dataset
from pipelines.io import outputs
from pipelines.runs.experiment import Experiment
from pipelines.tracking.run_folder import RunFolder

if TYPE_CHECKING:
    from pipelines.tasks import Task


class ScorableModel(ABC):
    """A trained model with its config and schema, and the data that it is to be scored on."""

    needs_eager: ClassVar[bool] = False  # Whether its `predict` cannot be traced.

    path: Path  # its folder
    run: RunFolder | None  # the run that knows what the model trained on, if there is one
    model_files: Path | None = None

    def __init__(
        self,
        config: Config,
        schema: Schema,
        origin: Mapping[str, Any],
        overrides: Sequence[str],
        config_dir: Path | None,
    ) -> None:
        """Apply overrides to a saved config. With dataset=NAME, those of `dataset` choose data."""
        self.schema = schema
        self.overrides = list(overrides)
        # The run may have moved together with its project, so the current folder is searched too.
        composing.extend_import_path([*origin["import_path"], str(Path.cwd())])

        config_dirs = [str(config_dir)] if config_dir else origin["import_path"]
        own_dataset = origin["choices"].get("dataset")
        other_dataset, own_overrides = choose_other_dataset(overrides, own_dataset, config_dirs)
        self.experiment = Experiment(
            saved.apply_overrides(config, own_overrides, origin["choices"])
        )
        self.data_experiment = self.experiment
        if other_dataset:
            self.use_dataset(other_dataset)

    @property
    def dataset(self) -> Dataset:
        """The model's own dataset, set to decode and resize images as it did in training."""
        return self.experiment.build_dataset().with_trained_bands(self.schema)

    @property
    def has_other_dataset(self) -> bool:
        """Whether the data to score on is not described by the model's own config."""
        return self.data_experiment is not self.experiment

    def use_dataset(self, dataset_config: Config) -> None:
        """From now on, score the model on the data that this config node describes."""
        config = self.experiment.config
        adapted = adapt_to_model(dataset_config, config, self.overrides)
        self.data_experiment = Experiment(config | {"dataset": adapted})

    def change_settings(self, group: str, values: Mapping[str, Any]) -> None:
        """Change some settings of the task, or of the data to score on."""
        had_other_dataset = self.has_other_dataset

        def change(experiment: Experiment) -> Experiment:
            """Return the experiment with those values in its config."""
            return Experiment(experiment.config | {group: {**experiment.config[group], **values}})

        self.data_experiment = change(self.data_experiment)
        if not had_other_dataset:
            self.experiment = self.data_experiment
        elif group != "dataset":
            self.experiment = change(self.experiment)

    def build_scored_dataset(self) -> Dataset:
        """Return the dataset to score on. It resizes images as the model's own does."""
        dataset = self.data_experiment.build_dataset()
        return replace(dataset, model_dataset=self.dataset) if self.has_other_dataset else dataset

    def build_task(self, strategy: Any = None) -> "Task":
        """Return the model's task, with no trained weights loaded yet."""
        return self.experiment.build_task(self.schema, strategy, model_files=self.model_files)

    @abstractmethod
    def load_weights(self, task: "Task") -> None:
        """Make a task predict as the trained model does, with its tuned thresholds."""


class TrainedModel(ScorableModel):
    """One checkpoint of a run, with the run's config and any overrides on top.

    Creating it starts TensorFlow with the run's numerics, so that results match bit for bit.
    """

    run: RunFolder

    def __init__(
        self,
        run: RunFolder,
        checkpoint: str | None,
        overrides: Sequence[str],
        config_dir: Path | None = None,
    ) -> None:
        """Open a run's schema, its checkpoint and its config with the overrides applied."""
        self.run = run
        self.path = run.path
        self.model_files = run.model_files_dir
        schema = run.read_schema()
        checkpoint_path = run.find_checkpoint(checkpoint)
        record = run.read_record()
        super().__init__(saved.read_config(run), schema, record["origin"], overrides, config_dir)

        runtime.start(runtime.Numerics(**record["numerics"]))
        from pipelines.training.checkpoints import Checkpoint

        self.checkpoint = Checkpoint(checkpoint_path)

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
