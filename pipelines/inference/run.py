"""A run folder, or several that answer as one, as the Python API hands them out."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pipelines.config import saved
from pipelines.core import Batch, UserError, logs
from pipelines.inference.ensemble import Runs, members_of
from pipelines.inference.exports.folder import Format, export, require_possible
from pipelines.inference.trained import TrainedModel, metadata
from pipelines.io import storage
from pipelines.io.outputs import Overwrite, output_folder
from pipelines.tracking.run_folder import RunFolder

if TYPE_CHECKING:
    import keras

    from pipelines.inference.predictor import Predictor
    from pipelines.inference.serving import Server

TASK_OPTIONS = ("threshold", "probabilities")  # of `predict`, which are short for task.NAME


class Run:
    def __init__(
        self, folder: Runs, overrides: Sequence[str] = (), checkpoint: str | None = None
    ) -> None:
        given = [folder] if isinstance(folder, str | Path) else folder
        self._places = [Path(each).expanduser().absolute() for each in given]
        self.folders = members_of(self._places)
        self._overrides = list(overrides)
        self._checkpoint = checkpoint
        self._loaded: tuple[object, Server] | None = None

    def __repr__(self) -> str:
        if self.folders[1:]:
            return f"<Run of {len(self.folders)}: {self.folders[0].path}, ...>"
        return f"<Run {self.path}: {self.results.get('status')}, step {self.results.get('step')}>"

    @property
    def path(self) -> Path:
        """The run's folder, or the sweep's."""
        if not self.folders[1:]:
            return self.folders[0].path
        if self._places[1:]:
            raise UserError("A list of runs has no folder of its own. Give output=FOLDER.")
        return self._places[0]

    @property
    def runs(self) -> list["Run"]:
        """Each of those that are averaged, alone."""
        return [Run(each.path, self._overrides, self._checkpoint) for each in self.folders]

    @property
    def folder(self) -> RunFolder:
        if self.folders[1:]:
            raise UserError(f"These are {len(self.folders)} runs. Take that from one of `runs`.")
        return self.folders[0]

    @property
    def results(self) -> dict[str, Any]:
        """results.json"""
        return self.folder.results()

    @property
    def history(self) -> list[dict[str, Any]]:
        """The lines of metrics.jsonl."""
        return self.folder.history()

    @property
    def config(self) -> dict[str, Any]:
        return saved.read_config(self.folder)

    @property
    def checkpoint(self) -> str:
        """The one in use: best or last."""
        return min(each.chosen_checkpoint(self._checkpoint).stem for each in self.folders)

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of a prediction's probabilities or values, in their order."""
        return self.folders[0].schema().output_names

    @property
    def model(self) -> "keras.Model":
        """The bare network, which takes finished batches."""
        return self._server().tasks[self.folders.index(self.folder)].network

    @logs.for_a_user()
    def evaluate(
        self,
        *overrides: str,
        split: str = "val",
        output: str | Path | None = None,
        overwrite: Overwrite = False,
    ) -> dict[str, float]:
        """The metrics on a split. With `output`, they are written there with the pictures."""
        models = self._models(*overrides)
        from pipelines.inference.evaluation import MARKER, evaluate

        if output is None:
            return evaluate(models, split, None)
        with output_folder(Path(output), MARKER, overwrite) as folder:
            return evaluate(models, split, folder)

    @logs.for_a_user()
    def write_mistakes(
        self, output: str | Path, *, split: str = "val", overwrite: Overwrite = False
    ) -> Path:
        """Writes mistakes.csv, worst first, and mistakes.html. Returns the page's path."""
        models, name = self._models(), "several runs" if self._places[1:] else self.path.name
        from pipelines.inference.evaluation import write_mistakes

        with output_folder(Path(output), "mistakes.json", overwrite) as folder:
            storage.write_json(
                folder / "mistakes.json", write_mistakes(models, split, folder, name)
            )
        return Path(output) / "mistakes.html"

    def evaluation_folder(self, split: str) -> Path:
        ending = f"-{storage.digest(self._overrides)[:6]}" if self._overrides else ""
        return self.path / "evaluations" / f"{split}-{self.checkpoint}{ending}"

    @logs.for_a_user()
    def predict(self, inputs: Any = None, **options: Any) -> list[Batch]:
        """A dict of arrays for each input: a path or an array, or a list of those.

        A path may be a folder or a list file. The options are those of `pipelines predict`.
        An input that loader.on_bad_file=skip passes over gets an empty dict.
        """
        return list(self._predictor(options).arrays(inputs))

    @logs.for_a_user()
    def write_predictions(
        self,
        output: str | Path,
        inputs: Any = None,
        *,
        submission: str | Path | None = None,
        overwrite: bool = False,
        **options: Any,
    ) -> int:
        """As `predict`, but into predictions.csv and PNG files. Returns how many there are.

        With a sample `submission`, the inputs are its ids, and submission.csv is written too.
        """
        sample = Path(submission).expanduser().absolute() if submission else None
        given = [Path(each) for each in (inputs, sample) if isinstance(each, str | Path)]
        with output_folder(Path(output), "prediction.json", overwrite, given) as folder:
            predictor = self._predictor(options)
            count = predictor.write(folder, inputs, sample)
            record = metadata(predictor.server.models) | predictor.task.tuned | {"count": count}
            storage.write_json(folder / "prediction.json", record)
        return count

    @logs.for_a_user()
    def export(
        self,
        output: str | Path | None = None,
        *,
        format: Format = "savedmodel",
        quantize: Literal["int8"] | None = None,
        overwrite: bool = False,
    ) -> Path:
        """Writes the model, by default to export/ in the run folder, and returns that folder."""
        require_possible(format, quantize)
        place = Path(output or self.path / "export").expanduser()
        export(self._server(), place, format, quantize, overwrite)
        return place

    def _models(self, *overrides: str) -> list[TrainedModel]:
        settings = [*self._overrides, *overrides]
        return [TrainedModel(each, self._checkpoint, settings) for each in self.folders]

    def _predictor(self, options: dict[str, Any]) -> "Predictor":
        own = {key: value for key, value in options.items() if key in TASK_OPTIONS}
        server = self._server(*(f"task.{key}={value}" for key, value in own.items()))
        from pipelines.inference.predictor import Predictor

        return Predictor(server, {key: options[key] for key in options.keys() - own})

    @logs.for_a_user()
    def _server(self, *overrides: str) -> "Server":
        """Loaded once, and again if a run has trained on."""
        stamps = [storage.stamp(each.chosen_checkpoint(self._checkpoint)) for each in self.folders]
        if self._loaded is None or self._loaded[0] != (stamps, overrides):
            models = self._models(*overrides)
            from pipelines.inference.serving import Server

            self._loaded = (stamps, overrides), Server(models)
        return self._loaded[1]
