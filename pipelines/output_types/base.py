"""The base class of output types, and the record of one input's prediction."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from pipelines.core import Batch, Schema, UserError, format_suggestion
from pipelines.core.arrays import Array, get_array_module
from pipelines.core.geometry import Method
from pipelines.core.scenes import Pixels
from pipelines.core.settings import PredictOptions
from pipelines.io.georeference import Georeference
from pipelines.io.images import to_pillow
from pipelines.io.spreadsheet import write_csv
from pipelines.output_types.files import SAVEABLE_IMAGE, save_image

if TYPE_CHECKING:
    from pipelines.output_types.submission import Submission, SubmissionRequest

ServeFn = Callable[..., Batch]  # Takes one example's inputs by keyword, and returns its outputs.
ServeImageFn = Callable[[np.ndarray], Batch]  # Takes one image, and returns its outputs.

# How far an export's floats may be from its run's, relative to the largest value.
EXPORT_TOLERANCE = 1e-3
# The fraction of integers that must match. A few may be just between two, and round either way.
MIN_MATCHING_FRACTION = 0.995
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
    3. `merge_tiles`, for images that are too large for the network.
    4. `average`, for an ensemble of runs.
    5. `find_differing_output`, which compares an export with its run.
    """

    can_draw: ClassVar[bool] = False
    # Whether `predict` accepts the option tile=.
    takes_tile_size: ClassVar[bool] = False
    # The outputs that are resized back to the original image's size, with the method for each.
    resize_methods: ClassVar[Mapping[str, Method]] = {}
    # Whether a runtime's rounding can reorder the output's rows. If so, even a SavedModel export
    # is compared with its run.
    has_ranked_rows: ClassVar[bool] = False

    schema: Schema

    def remove_padding(self, outputs: Batch) -> Batch:
        """Return one image's outputs without the rows that pad them to a fixed shape."""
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
                    yield ["path", *columns]

                for column, cell in row.items():
                    if isinstance(cell, SAVEABLE_IMAGE):
                        row[column] = save_image(folder, prediction.name, column, cell)
                yield [prediction.name, *map(row.get, columns)]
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
        raise UserError("overlay=true draws masks, points and boxes, and this run predicts none.")

    def merge_tiles(self, serve: ServeImageFn, image: Pixels, tile_size: int, margin: int) -> Batch:
        """Predict a large image tile by tile, and return the outputs for the whole image.

        The model sees each tile with `margin` more pixels at every edge.
        """
        raise UserError("This run's predictions cannot be merged from tiles.")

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

    def find_differing_output(self, exported: Batch, expected: Batch) -> str | None:
        """Return the name of an output in which an export differs from its run, or None."""
        for name, value in expected.items():
            if not self.is_close(name, exported[name], value):
                return name
        return None

    def is_close(self, name: str, exported: np.ndarray, expected: np.ndarray) -> bool:
        """Return whether an export's values for one output equal the run's, up to rounding."""
        if exported.shape != expected.shape:
            return False

        differences = np.abs(exported.astype(float) - expected)
        if expected.dtype.kind == "f":
            return bool(differences.max() <= EXPORT_TOLERANCE * max(1, np.abs(expected).max()))
        # A pixel may differ by 1, because it may be rounded the other way.
        return bool(np.mean(differences <= 1) >= MIN_MATCHING_FRACTION)


def _compute_weighted_mean(values: Sequence[Array], weights: Array) -> Array:
    """Return the mean of each run's [examples, ...] values, with [runs, examples] weights."""
    first = values[0]
    ops = get_array_module(first)
    broadcast_shape = [len(values), -1] + [1] * (len(first.shape) - 1)
    weights = ops.reshape(ops.asarray(weights, first.dtype.name), broadcast_shape)
    return ops.sum(weights * ops.stack(values), 0) / ops.sum(weights, 0)


def find_class_index(option: str, name: str | None, classes: Sequence[str]) -> int:
    """Return the index of the class that an option of `predict` names, or raise UserError."""
    if name not in classes:
        hint = format_suggestion(name or "", classes)
        choices = ", ".join(classes[:MAX_LISTED_CLASSES])
        raise UserError(f"Give {option}= one of: {choices}.{hint}")
    return classes.index(name)
