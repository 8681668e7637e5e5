"""The base class of output types, and the record of one input's prediction."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np

from pipelines.core import Batch, Schema, UserError, format_suggestion
from pipelines.core.arrays import Array, get_array_module
from pipelines.core.scenes import Pixels
from pipelines.core.settings import PredictOptions
from pipelines.io.georeference import Georeference
from pipelines.io.images import to_pillow
from pipelines.io.spreadsheet import write_csv
from pipelines.io.video import Moment
from pipelines.output_types.files import SAVEABLE_IMAGE, save_image
from pipelines.standalone.model import Model

if TYPE_CHECKING:
    from pipelines.output_types.submission import Submission, SubmissionRequest

ServeFn = Callable[..., Batch]  # Takes one example's inputs by keyword, and returns its outputs.
# Each image's name and source. A source is a path, an array, or a function that returns the image.
NamedInputs = list[tuple[str, Any]]
PreLabelKind = Literal["class", "tag", "box", "mask"]

MIN_MATCHING_FRACTION = 0.995  # of an image's pixels, when an export is compared with its run
MAX_LISTED_CLASSES = 50


class InputImage(NamedTuple):
    """The size, the georeference and the file of an image that was given to `predict`."""

    size: tuple[int, ...] = ()  # height and width, after the EXIF orientation is applied
    georeference: Georeference | None = None  # None unless the image is a TIFF
    file: Path | None = None


class Prediction(NamedTuple):
    """The model's outputs for one input, with that input's name."""

    name: str
    outputs: Batch  # empty for an input that was skipped
    image: InputImage = InputImage()
    moment: Moment | None = None  # for a frame of a video

    @property
    def origin(self) -> dict[str, Any]:
        """The columns that say which input this is: `path`, and a video's `frame` and `seconds`."""
        return {"path": self.name} | (self.moment._asdict() if self.moment else {})

    @property
    def file_name(self) -> str:
        """The name under which its images are saved. A video's frames get a folder."""
        if self.moment:
            return f"{PurePosixPath(self.name).stem}/{self.moment.frame:06d}.png"
        return self.name


class PreLabel(NamedTuple):
    """One predicted label for a person to correct: of the whole image, of a box or of a mask."""

    name: str  # its class
    score: float | None
    box: Sequence[float] | None = None  # x0 y0 x1 y1, in pixels
    mask: np.ndarray | None = None  # which pixels of the box are inside, as [height, width]


@dataclass(frozen=True)
class OutputType:
    """The operations on the arrays that a task's `serve` returns. A task names its output type:

        class Count(Task):
            output_type = ValuesOutput

    This base class writes numbers as columns of predictions.csv, and uint8 images as PNG files.
    A subclass overrides whatever it does differently:

    1. `build_cells` or `build_row` for its columns and files, or `write` if an image has several
       rows.
    2. `draw`, with `can_draw`, for overlay=true.
    3. `model_class`, for a threshold, tiles, or outputs that are mapped to the original image.
    4. `average`, for an ensemble of runs.
    5. `measure_difference`, which compares an export with its run.
    6. `list_prelabels` and `measure_uncertainty`, for labelling with the model's help.
    """

    model_class: ClassVar[type[Model]] = Model
    can_draw: ClassVar[bool] = False
    # Whether a runtime's rounding can reorder the output's rows. If so, even a SavedModel export
    # is compared with its run.
    has_ranked_rows: ClassVar[bool] = False
    # The threshold that keeps all that the network found, or None if the model's own does. Exports
    # are compared with their run at it, and uncertainty is measured at it.
    lowest_threshold: ClassVar[float | None] = None
    # What `list_prelabels` gives, or None if an annotation tool has no place for these outputs.
    prelabel_kind: ClassVar[PreLabelKind | None] = None

    schema: Schema

    def summarize(self, outputs: Batch) -> Batch:
        """Return the outputs to print when there is no output folder to write images in."""
        if any(len(value.shape) == 3 for value in outputs.values()):
            raise UserError("This model makes images, which cannot be printed. Give output=FOLDER.")
        return outputs

    def find_top_class(self, outputs: Batch) -> int:
        """Return the index of the class or the value that a heatmap explains by default."""
        return 0

    def build_row(self, prediction: Prediction, options: PredictOptions) -> Batch:
        """Return a prediction's row of predictions.csv, by column. A cell may hold an image."""
        row: Batch = {}
        for name, value in prediction.outputs.items():
            row |= self.build_cells(name, value, prediction.image, options)
        return row

    def build_cells(
        self, name: str, value: Array, image: InputImage, options: PredictOptions
    ) -> Batch:
        """Return the cells of predictions.csv for one named output, by column."""
        if value.dtype == np.uint8 and value.ndim == 3:
            return {name: to_pillow(value)}
        if value.ndim == 0:
            return {name: value[()]}
        return {f"{name}{index}": cell for index, cell in enumerate(value.ravel())}

    def write(
        self, predictions: Iterator[Prediction], folder: Path, options: PredictOptions
    ) -> int:
        """Write predictions.csv in the folder, and return the number of rows.

        An image in a cell is saved as a file, and the cell gets that file's relative path.
        """
        row_count = 0

        def generate_rows() -> Iterator[Sequence[object]]:
            """Yield the CSV header and a row for each prediction, and save its image files."""
            nonlocal row_count
            for prediction in predictions:
                row = self.build_row(prediction, options)
                if row_count == 0:
                    columns = list(row)
                    yield [*prediction.origin, *columns]

                for column, cell in row.items():
                    if isinstance(cell, SAVEABLE_IMAGE):
                        row[column] = save_image(folder, prediction.file_name, column, cell)
                yield [*prediction.origin.values(), *map(row.get, columns)]
                row_count += 1

        write_csv(folder / "predictions.csv", generate_rows())
        return row_count

    def build_submission(self, request: "SubmissionRequest") -> "Submission":
        """Return the object that fills in a competition's sample submission.

        By default, each column is copied from the column of predictions.csv with the same name.
        """
        from pipelines.output_types.submission import Submission

        return Submission(request, self)

    def draw(self, rgb_image: Pixels, outputs: Batch) -> Pixels:
        """Return the [height, width, 3] RGB image with the outputs drawn on it."""
        raise NotImplementedError

    def list_prelabel_classes(self) -> dict[int, str]:
        """Return the names of the classes that pre-labels can have, by their indices."""
        return dict(enumerate(self.schema.output_names))

    def list_prelabels(self, outputs: Batch) -> list[PreLabel]:
        """Return one image's outputs as labels of the type's `prelabel_kind`."""
        raise NotImplementedError

    def measure_uncertainty(self, outputs: Batch, thresholds: np.ndarray) -> float | None:
        """Return how unsure the model is of one image, on any scale, or None if that is unknown.

        `thresholds` are the task's own.
        """
        return None

    def average(self, estimates: Sequence[Batch], weights: Array | None) -> Batch:
        """Return the mean of several runs' estimates, or raise UserError if they are not floats.

        `weights` is [runs, examples], or None for equal weights.
        """
        means = {}
        for name, first in estimates[0].items():
            if "float" not in first.dtype.name:
                raise UserError(
                    f"This task's output `{name}` is not a float, so it cannot be averaged over "
                    "several runs. Name a single run."
                )
            values = [estimate[name] for estimate in estimates]
            if weights is None:
                means[name] = sum(values[1:], first) / len(values)
            else:
                means[name] = _compute_weighted_mean(values, weights)
        return means

    def measure_differences(self, exported: Batch, expected: Batch) -> dict[str, float]:
        """Return how far each of an export's outputs for one image is from its run's, 0 to 1."""
        differences = {}
        for name, value in expected.items():
            is_comparable = name in exported and np.shape(exported[name]) == value.shape
            differences[name] = 1.0
            if is_comparable:
                differences[name] = self.measure_difference(name, exported[name], value)
        return differences

    def measure_difference(self, name: str, exported: np.ndarray, expected: np.ndarray) -> float:
        """Return the largest difference in one output, relative to its range.

        The worst few of an image's pixels are left out, and so is a difference of 1 between
        integers, because a value may be just between two and round either way.
        """
        differences = np.abs(exported.astype(float) - expected)
        differences[np.isnan(exported) & np.isnan(expected)] = 0
        if expected.dtype.kind != "f":
            differences = (differences - 1).clip(0)
        quantile = MIN_MATCHING_FRACTION if expected.ndim == 3 else 1
        magnitude = np.nan_to_num(np.abs(expected.astype(float))).max(initial=1)
        return float(np.nan_to_num(np.quantile(differences, quantile) / magnitude, nan=1))


def _compute_weighted_mean(values: Sequence[Array], weights: Array) -> Array:
    """Return the mean of each run's [examples, ...] values, with [runs, examples] weights."""
    first = values[0]
    ops = get_array_module(first)
    broadcast_shape = [len(values), -1] + [1] * (len(first.shape) - 1)
    weights = ops.reshape(ops.asarray(weights, first.dtype.name), broadcast_shape)
    return ops.sum(weights * ops.stack(values), 0) / ops.sum(weights, 0)


def measure_closeness(scores: np.ndarray, thresholds: np.ndarray) -> float:
    """Return about how many scores are close to their thresholds. One that is on it counts 1."""
    thresholds = thresholds.clip(0.01, 0.99)
    return float(np.sum(np.minimum(scores / thresholds, (1 - scores) / (1 - thresholds)) ** 4))


def find_class_index(option: str, name: str | None, classes: Sequence[str]) -> int:
    """Return the index of the class that an option of `predict` names, or raise UserError."""
    if name not in classes:
        hint = format_suggestion(name or "", classes)
        choices = ", ".join(classes[:MAX_LISTED_CLASSES])
        raise UserError(f"Give {option}= one of: {choices}.{hint}")
    return classes.index(name)
