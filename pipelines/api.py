"""The Python API: `load`, `read_image`, `train`, `open_run` and `open_export`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pipelines.config import repeating, saved
from pipelines.config.composing import compose, compose_run
from pipelines.config.grammar import get_override_key
from pipelines.core import UserError, logs, runtime
from pipelines.core.errors import explain_os_errors
from pipelines.data import bands
from pipelines.inference.ensemble import Runs
from pipelines.inference.export_model import Export, RuntimeName
from pipelines.inference.run import Run
from pipelines.runs.experiment import Experiment
from pipelines.runs.job import run_job

if TYPE_CHECKING:
    import tensorflow as tf

    from pipelines.loading.pipeline import Pipeline


@logs.show_logs()
@explain_os_errors()
def load(*overrides: str, config_dir: str | Path | None = None) -> "Pipeline":
    """Return the input pipeline that training with these overrides would use.

    An override is a string such as "dataset=cifar". `config_dir` is a folder of your own configs.
    """
    experiment = Experiment(compose(overrides, Path(config_dir) if config_dir else None))
    experiment.check_root()
    runtime.import_tensorflow()
    return experiment.build_pipeline(experiment.load_data())


def read_image(path: str | Path, *overrides: str) -> "tf.Tensor":
    """Return one image file as a float32 tensor of [height, width, channels].

    It is resized, cropped and normalized as dataset=image_folder would do for validation.
    Overrides such as "dataset.size=128" change how.
    """
    experiment = Experiment(compose(["dataset=image_folder", *overrides]))
    runtime.import_tensorflow()
    from pipelines.loading.preprocessing import preprocess_image
    from pipelines.transforms.normalization import from_pixels

    image_path = Path(path).expanduser()
    dataset = bands.configure_for_files(experiment.build_dataset(), [image_path])
    image_loader = dataset.loading_parts.images
    image = image_loader.decoder.decode(image_path)
    frame = image_loader.geometry.choose_frame(lambda: image.shape[:2])
    pixels, _ = preprocess_image(image, image_loader, frame)
    return from_pixels(pixels[None], image_loader.input_spec)[0]


@logs.report_to_user()
def train(
    *overrides: str, folder: str | Path | None = None, config_dir: str | Path | None = None
) -> Run:
    """Train a model as `pipelines train` would with these overrides, and return its run.

    The overrides may include "resume=FOLDER" or "repeat=FOLDER". A new run is written to `folder`,
    by default a new one in outputs/. `config_dir` is a folder of your own configs.
    """
    if saved.get_resume_folder(overrides) is not None:
        run_path, config, origin = saved.read_run_to_resume(overrides)
    else:
        compose_arguments = repeating.expand_overrides(
            overrides, Path(config_dir) if config_dir else None
        )
        configured_path, config, origin = compose_run(*compose_arguments)
        if origin.choices.get("sweep"):
            raise UserError("A sweep runs only from the command line: pipelines train sweep=NAME.")

        run_path = Path(folder or configured_path)
        names_folder = bool(folder) or "hydra.run.dir" in map(get_override_key, overrides)
        repeated_folder = repeating.find_run_to_repeat(overrides)
        origin = replace(origin, names_folder=names_folder, repeats=repeated_folder)
    return Run(run_job(run_path.expanduser().absolute(), config, origin))


@logs.report_to_user()
def open_run(
    folder: Runs,
    *overrides: str,
    checkpoint: str | None = None,
    config_dir: str | Path | None = None,
) -> Run:
    """Return the trained run in a folder, to evaluate, predict with or export.

    A sweep's folder, or a list of folders, gives an ensemble that averages the runs' predictions.
    `checkpoint` is "best" or "last"; the default is "best" if the run has one. Overrides such as
    "task.tta=true" change the run's settings while it is open, and not its files. `config_dir`
    has your own dataset configs, for scoring the run with "dataset=NAME".
    """
    run = Run(folder, overrides, checkpoint, config_dir)
    if checkpoint:
        for run_folder in run.folders:
            run_folder.find_checkpoint(checkpoint)  # This raises an error if it is missing.
    return run


@logs.report_to_user()
def open_export(folder: str | Path, *overrides: str, runtime: RuntimeName | None = None) -> Export:
    """Return the export in a folder, to predict with. ONNX and LiteRT need no TensorFlow.

    `runtime` is "onnx", "litert" or "savedmodel". The default is the first of those that the folder
    has. Overrides such as "loader.on_bad_file=skip" change how files are read.
    """
    return Export(folder, overrides, runtime)
