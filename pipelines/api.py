"""The Python API, which the commands call too."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pipelines.config import repeating, saved
from pipelines.config.composing import compose, compose_run
from pipelines.config.grammar import key_of
from pipelines.core import UserError, logs, runtime
from pipelines.core.errors import os_errors_explained
from pipelines.data import bands
from pipelines.inference.ensemble import Runs
from pipelines.inference.run import Run
from pipelines.runs.experiment import Experiment
from pipelines.runs.job import run_job

if TYPE_CHECKING:
    import tensorflow as tf

    from pipelines.loading.pipeline import Pipeline


@logs.shown()
@os_errors_explained()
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
    from pipelines.loading.preprocessing import framed
    from pipelines.transforms.normalization import from_pixels

    dataset = bands.for_files(experiment.dataset(), [path := Path(path).expanduser()])
    loader = dataset.adapted.images
    image = loader.decoder.decode(path)
    pixels, _ = framed(image, loader, loader.geometry.choose_frame(lambda: image.shape[:2]))
    return from_pixels(pixels[None], loader.input_spec)[0]


@logs.for_a_user()
def train(
    *overrides: str, folder: str | Path | None = None, config_dir: str | Path | None = None
) -> Run:
    """Trains as the command would with these overrides, which may be resume= or repeat=FOLDER."""
    if saved.resumed_folder(overrides) is not None:
        place, config, origin = saved.resumed(overrides)
    else:
        expanded = repeating.expanded(overrides, Path(config_dir) if config_dir else None)
        place, config, origin = compose_run(*expanded)
        if origin.choices.get("sweep"):
            raise UserError("A sweep runs from the command line: pipelines train sweep=NAME.")
        is_named = bool(folder) or "hydra.run.dir" in map(key_of, overrides)
        place, repeats = Path(folder or place), repeating.repeated_folder(overrides)
        origin = replace(origin, names_folder=is_named, repeats=repeats)
    return Run(run_job(place.expanduser().absolute(), config, origin))


@logs.for_a_user()
def open_run(folder: Runs, *overrides: str, checkpoint: str | None = None) -> Run:
    """A run folder, with its `best` or `last` checkpoint. The default is the best there is.

    A sweep's folder, or a list of folders, gives their average.
    """
    run = Run(folder, overrides, checkpoint)
    for each in run.folders if checkpoint else ():
        each.chosen_checkpoint(checkpoint)
    return run
