"""Pipelines for your own code."""

from pathlib import Path
from typing import TYPE_CHECKING

from pipelines import runtime
from pipelines.config.composing import compose
from pipelines.config.experiment import Experiment

if TYPE_CHECKING:
    import tensorflow as tf

    from pipelines.loading import Pipeline


def load(*overrides: str, config_dir: str | Path | None = None) -> "Pipeline":
    """The pipeline that training with these overrides would use."""
    experiment = Experiment(compose(overrides, Path(config_dir) if config_dir else None))
    experiment.check_root()
    runtime.import_tensorflow()
    return experiment.pipeline(experiment.data())


def read_image(path: str | Path, *overrides: str) -> "tf.Tensor":
    """One file as dataset=image_folder would validate on it: float32 [height, width, channels]."""
    experiment = Experiment(compose(["dataset=image_folder", *overrides]))
    runtime.import_tensorflow()
    from pipelines.loading.preprocessing import preprocess_file

    path = Path(path).expanduser()
    return preprocess_file(path, experiment.dataset(), experiment.loader.normalization)
