"""`Run`: a trained run, or an ensemble of runs, as the Python API returns it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pipelines.config import saved
from pipelines.core import UserError, logs
from pipelines.inference.ensemble import Runs, find_members
from pipelines.inference.exports.folder import ExportFormat, check_export_options, export
from pipelines.inference.predicting import Predicting
from pipelines.inference.trained import TrainedModel
from pipelines.io import storage
from pipelines.io.outputs import Overwrite, open_output_folder
from pipelines.tracking.run_folder import RunFolder

if TYPE_CHECKING:
    import keras

    from pipelines.inference.run_model import RunModel


class Run(Predicting):
    """A trained run, or several runs whose predictions are averaged (an ensemble).

    `train` and `open_run` return one. `results`, `history`, `config` and `model` belong to a single
    run, so for an ensemble, read them from one of its `runs`.
    """

    def __init__(
        self,
        folder: Runs,
        overrides: Sequence[str] = (),
        checkpoint: str | None = None,
        config_dir: str | Path | None = None,
    ) -> None:
        """Find the runs in one or several folders, and store the overrides and the checkpoint."""
        paths = [folder] if isinstance(folder, str | Path) else folder
        self._paths = [Path(path).expanduser().absolute() for path in paths]
        self.folders = find_members(self._paths)
        self._overrides = list(overrides)
        self._checkpoint = checkpoint
        self._config_dir = Path(config_dir).expanduser() if config_dir else None
        self._loaded: RunModel | None = None
        self._loaded_stamps: object = None

    def __repr__(self) -> str:
        """Show the run's folder, status and step, or the number of runs in an ensemble."""
        if len(self.folders) > 1:
            return f"<Run of {len(self.folders)}: {self.folders[0].path}, ...>"
        return f"<Run {self.path}: {self.results.get('status')}, step {self.results.get('step')}>"

    @property
    def path(self) -> Path:
        """The run's folder, or the sweep's folder for an ensemble. A list of runs has no path."""
        if len(self.folders) == 1:
            return self.folders[0].path
        if len(self._paths) > 1:
            raise UserError("A list of runs has no folder of its own. Give output=FOLDER.")
        return self._paths[0]

    @property
    def runs(self) -> list["Run"]:
        """Each member of the ensemble as a Run of its own."""
        return [
            Run(folder.path, self._overrides, self._checkpoint, self._config_dir)
            for folder in self.folders
        ]

    @property
    def folder(self) -> RunFolder:
        """The files of a single run. For an ensemble, this raises UserError."""
        if len(self.folders) > 1:
            raise UserError(
                f"This is an ensemble of {len(self.folders)} runs, and that property belongs to a "
                "single run. Read it from one of `runs`."
            )
        return self.folders[0]

    @property
    def results(self) -> dict[str, Any]:
        """The contents of results.json: the status, the step, and the last and best metrics."""
        return self.folder.read_results()

    @property
    def history(self) -> list[dict[str, Any]]:
        """The lines of metrics.jsonl: a dict of metrics for each logged step."""
        return self.folder.read_history()

    @property
    def config(self) -> dict[str, Any]:
        """The resolved config that the run trained with."""
        return saved.read_config(self.folder)

    @property
    def checkpoint(self) -> str:
        """The name of the checkpoint in use: "best" or "last"."""
        # "best" sorts first, so an ensemble reports it if any member uses it.
        return min(folder.find_checkpoint(self._checkpoint).stem for folder in self.folders)

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of a prediction's probabilities or values, in their order."""
        return self.folders[0].read_schema().output_names

    @property
    def model(self) -> "keras.Model":
        """The Keras network alone, which takes batches that are already resized and normalized."""
        return self.load().graph.tasks[self.folders.index(self.folder)].network

    @logs.report_to_user()
    def evaluate(
        self,
        *overrides: str,
        split: str = "val",
        output: str | Path | None = None,
        overwrite: Overwrite = False,
    ) -> dict[str, float]:
        """Return the metrics on a split: "train", "val" or "test".

        Overrides change the run's settings for this call, as in "dataset.root=FOLDER", and
        "dataset=NAME" reads another layout. NAME_low and NAME_high are a metric's 95% interval.
        With an `output` folder, the metrics, pictures and predictions are also written there.
        """
        models = self.open_models(*overrides)
        from pipelines.inference.evaluation import MARKER_FILE, evaluate

        if output is None:
            return evaluate(models, split, None)
        with open_output_folder(Path(output), MARKER_FILE, overwrite) as folder:
            return evaluate(models, split, folder)

    @logs.report_to_user()
    def write_mistakes(
        self, output: str | Path, *, split: str = "val", overwrite: Overwrite = False
    ) -> Path:
        """Write a split's examples, worst first, to mistakes.csv and mistakes.html in `output`.

        Return the path of mistakes.html.
        """
        models = self.open_models()
        run_name = "several runs" if len(self._paths) > 1 else self.path.name
        from pipelines.inference.evaluation import write_mistakes

        with open_output_folder(Path(output), "mistakes.json", overwrite) as folder:
            record = write_mistakes(models, split, folder, run_name)
            storage.write_json(folder / "mistakes.json", record)
        return Path(output) / "mistakes.html"

    def get_evaluation_folder(self, split: str) -> Path:
        """Return the default output folder for a split, given the checkpoint and overrides."""
        suffix = f"-{storage.compute_digest(self._overrides)[:6]}" if self._overrides else ""
        return self.path / "evaluations" / f"{split}-{self.checkpoint}{suffix}"

    @logs.report_to_user()
    def export(
        self,
        output: str | Path | None = None,
        *,
        format: ExportFormat = "savedmodel",
        quantize: Literal["int8"] | None = None,
        overwrite: bool = False,
    ) -> Path:
        """Export the model as "savedmodel", "onnx" or "litert", and return the export's folder.

        The default folder is export/ in the run folder. Only "litert" can be quantized.
        """
        check_export_options(format, quantize)
        folder = Path(output or self.path / "export").expanduser()
        export(self.load().graph, folder, format, quantize, overwrite)
        return folder

    def open_models(self, *overrides: str) -> list[TrainedModel]:
        """Open each member's checkpoint and config, with these overrides added to the Run's own."""
        all_overrides = [*self._overrides, *overrides]
        return [
            TrainedModel(folder, self._checkpoint, all_overrides, self._config_dir)
            for folder in self.folders
        ]

    @logs.report_to_user()
    def load(self) -> "RunModel":
        """Return the loaded model, which is kept until one of its checkpoints changes."""
        stamps = [
            storage.get_file_stamp(folder.find_checkpoint(self._checkpoint))
            for folder in self.folders
        ]
        if self._loaded is None or self._loaded_stamps != stamps:
            models = self.open_models()
            from pipelines.inference.graph import TaskGraph
            from pipelines.inference.run_model import RunModel

            self._loaded = RunModel(TaskGraph(models))
            self._loaded_stamps = stamps
        return self._loaded
