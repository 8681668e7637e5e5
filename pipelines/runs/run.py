"""A run folder, as the Python API hands it out."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pipelines.config import saved
from pipelines.core import Batch, logs
from pipelines.io import storage
from pipelines.io.outputs import Overwrite, output_folder
from pipelines.runs.exports.folder import Format, export, require_possible
from pipelines.runs.trained import TrainedModel
from pipelines.tracking.run_folder import RunFolder

if TYPE_CHECKING:
    import keras

    from pipelines.runs.predictor import Predictor


class Run:
    def __init__(
        self, folder: str | Path, overrides: Sequence[str] = (), checkpoint: str | None = None
    ) -> None:
        self.folder = RunFolder.existing(folder)
        self.path = self.folder.path
        self._overrides = list(overrides)
        self._checkpoint = checkpoint
        self._loaded: tuple[object, Predictor] | None = None

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self.results.get('status')}, step {self.results.get('step')}>"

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
        return self.folder.chosen_checkpoint(self._checkpoint).stem

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of a prediction's probabilities or values, in their order."""
        return self.folder.schema().output_names

    @property
    def model(self) -> "keras.Model":
        """The bare network, which takes finished batches."""
        return self._predictor().task.network

    @logs.for_a_user()
    def evaluate(
        self,
        *overrides: str,
        split: str = "val",
        output: str | Path | None = None,
        overwrite: Overwrite = False,
    ) -> dict[str, float]:
        """The metrics on a split. With `output`, they are written there with the pictures."""
        trained = TrainedModel(self.folder, self._checkpoint, [*self._overrides, *overrides])
        from pipelines.runs.evaluation import MARKER, evaluate

        if output is None:
            return evaluate(trained, split, None)
        with output_folder(Path(output), MARKER, overwrite) as folder:
            return evaluate(trained, split, folder)

    @logs.for_a_user()
    def write_mistakes(
        self, output: str | Path, *, split: str = "val", overwrite: Overwrite = False
    ) -> Path:
        """Writes mistakes.csv, worst first, and mistakes.html. Returns the page's path."""
        trained = TrainedModel(self.folder, self._checkpoint, self._overrides)
        from pipelines.runs.evaluation import write_mistakes

        with output_folder(Path(output), "mistakes.json", overwrite) as folder:
            storage.write_json(folder / "mistakes.json", write_mistakes(trained, split, folder))
        return Path(output) / "mistakes.html"

    def evaluation_folder(self, split: str) -> Path:
        ending = f"-{storage.digest(self._overrides)[:6]}" if self._overrides else ""
        return self.path / "evaluations" / f"{split}-{self.checkpoint}{ending}"

    @logs.for_a_user()
    def predict(self, inputs: Any = None, **options: Any) -> list[Batch]:
        """A dict of arrays for each input: a path or a uint8 array, or a list of those.

        A path may be a folder or a list file. The options are those of `pipelines predict`.
        An input that loader.on_bad_file=skip passes over gets an empty dict.
        """
        predictor = self._predictor()
        return [found for _, found in predictor.predictions(inputs, predictor.options(options))]

    @logs.for_a_user()
    def write_predictions(
        self, output: str | Path, inputs: Any = None, *, overwrite: bool = False, **options: Any
    ) -> int:
        """As `predict`, but into predictions.csv and PNG files. Returns how many there are."""
        given = [Path(inputs)] if isinstance(inputs, str | Path) else []
        with output_folder(Path(output), "prediction.json", overwrite, given) as folder:
            predictor = self._predictor()
            count = predictor.write(folder, inputs, predictor.options(options))
            record = predictor.trained.metadata() | {"count": count}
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
        export(self._predictor(), place, format, quantize, overwrite)
        return place

    @logs.for_a_user()
    def _predictor(self) -> "Predictor":
        """Loaded once, and again if the run has trained on."""
        stamp = storage.stamp(self.folder.chosen_checkpoint(self._checkpoint))
        if self._loaded is None or self._loaded[0] != stamp:
            trained = TrainedModel(self.folder, self._checkpoint, self._overrides)
            from pipelines.runs.predictor import Predictor

            self._loaded = stamp, Predictor(trained)
        return self._loaded[1]
