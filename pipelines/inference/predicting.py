"""The methods for prediction that a run and an export share in the Python API."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines.core import Batch, UserError, logs
from pipelines.io import storage
from pipelines.io.outputs import open_output_folder

if TYPE_CHECKING:
    from pipelines.inference.loaded import LoadedModel
    from pipelines.inference.predictor import Predictor

MARKER_FILE = "prediction.json"


class Predicting(ABC):
    """A trained model on disk, which is loaded when it first predicts."""

    @abstractmethod
    def load(self) -> "LoadedModel":
        """Return the loaded model."""

    @logs.report_to_user()
    def predict(self, inputs: Any = None, **options: Any) -> list[Batch]:
        """Return a dict of predicted arrays for each input image.

        `inputs` is a path, an array or a Pillow image, or a list of those. A path may also be a
        folder, a list file, or a video, whose dicts have `frame` and `seconds` too. The options
        are those of `pipelines predict`. An image that loader.on_bad_file=skip passes over gets an
        empty dict.
        """
        return list(self.build_predictor(options).predict_arrays(inputs))

    @logs.report_to_user()
    def write_predictions(
        self,
        output: str | Path,
        inputs: Any = None,
        *,
        submission: str | Path | None = None,
        overwrite: bool = False,
        **options: Any,
    ) -> int:
        """Write predictions.csv and any predicted images to `output`. Return how many there are.

        `inputs` and the options are those of `predict`. If `submission` is the path of a sample
        submission, the inputs are the images that its ids name, and submission.csv is written too.
        A video that is cut short raises UserError after its frames' predictions are written.
        """
        sample_submission = Path(submission).expanduser().absolute() if submission else None
        input_paths = [
            Path(path) for path in (inputs, sample_submission) if isinstance(path, str | Path)
        ]
        with open_output_folder(Path(output), MARKER_FILE, overwrite, input_paths) as folder:
            predictor = self.build_predictor(options)
            count = predictor.write(folder, inputs, sample_submission)
            storage.write_json(folder / MARKER_FILE, predictor.describe() | {"count": count})
        if predictor.cut_short:
            raise UserError(f"{predictor.cut_short} {output} has the predictions up to there.")
        return count

    def build_predictor(self, options: dict[str, Any]) -> "Predictor":
        """Load the model, and return a predictor with the options of `pipelines predict`."""
        loaded = self.load()
        from pipelines.inference.predictor import Predictor

        return Predictor(loaded, options)
