"""What an output type is."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from pipelines.core import Batch, Schema, UserError, suggestion
from pipelines.core.arrays import Array, numpy_for
from pipelines.core.geometry import Method
from pipelines.core.scenes import Pixels
from pipelines.core.settings import PredictOptions
from pipelines.io.images import to_pillow
from pipelines.io.place import Place
from pipelines.io.spreadsheet import write_csv
from pipelines.output_types.files import IMAGE_FILE, save_image

if TYPE_CHECKING:
    from pipelines.output_types.submission import Submission, SubmissionRequest

Serve = Callable[..., Batch]  # from one example's inputs to its outputs
ServeImage = Callable[[np.ndarray], Batch]

TOLERANCE = 1e-3  # between an export and its run, relative to the largest value
AGREEING = 0.995  # of whole numbers, since a few may lie just between two


class InputImage(NamedTuple):
    size: tuple[int, ...] = ()  # the upright height and width
    place: Place | None = None  # on the map; None unless it is a TIFF
    file: Path | None = None


class Prediction(NamedTuple):
    name: str
    outputs: Batch  # empty for an input that was skipped
    image: InputImage = InputImage()


@dataclass(frozen=True)
class OutputType:
    """What is done with the arrays that a task's `serve` gives. A task names its type:

        class Count(Task):
            output_type = Values

    This base class writes numbers as columns of predictions.csv, and uint8 images as PNG files.
    A subclass overrides what it does otherwise:

    1. `cells` for its columns and files, or `write` if an image has several rows.
    2. `draw`, with `can_draw`, for overlay=true.
    3. `merge_tiles`, for images that are too large for the network.
    4. `average`, for several runs that answer as one.
    5. `differing_output`, which compares an export with its run.
    """

    can_draw: ClassVar[bool] = False
    takes_tile_size: ClassVar[bool] = False  # the option tile=
    # The outputs that go back to the original's size, with the method for each.
    resize_methods: ClassVar[Mapping[str, Method]] = {}
    # Whether a runtime's rounding can reorder its rows, so that even a SavedModel is compared.
    has_ranked_rows: ClassVar[bool] = False

    schema: Schema

    def without_padding(self, outputs: Batch) -> Batch:
        """Return one image's outputs as `predict` gives them, from the fixed shapes of a batch."""
        return outputs

    def likeliest_class(self, outputs: Batch) -> int:
        """Return the index of the class or the value that a heatmap explains by default."""
        return 0

    def cells(self, prediction: Prediction, options: PredictOptions) -> Batch:
        """Return a row of predictions.csv. An image among the cells becomes a file."""
        row: Batch = {}
        for name, value in prediction.outputs.items():
            row |= self.cells_of(name, value, prediction.image, options)
        return row

    def cells_of(
        self, name: str, value: Array, image: InputImage, options: PredictOptions
    ) -> Batch:
        """Return the cells for one output."""
        if value.dtype == np.uint8 and value.ndim == 3:
            return {name: to_pillow(value)}
        if value.ndim == 0:
            return {name: value[()]}
        return {f"{name}{number}": cell for number, cell in enumerate(value.ravel())}

    def write(
        self, predictions: Iterator[Prediction], folder: Path, options: PredictOptions
    ) -> int:
        """Write predictions.csv and its images, and return the count of rows."""
        count = 0

        def rows() -> Iterator[Sequence[object]]:
            nonlocal count
            for prediction in predictions:
                row = self.cells(prediction, options)
                if count == 0:
                    yield ["path", *(columns := list(row))]
                for column, cell in row.items():
                    if isinstance(cell, IMAGE_FILE):
                        row[column] = save_image(folder, prediction.name, column, cell)
                yield [prediction.name, *map(row.get, columns)]
                count += 1

        write_csv(folder / "predictions.csv", rows())
        return count

    def submission(self, request: "SubmissionRequest") -> "Submission":
        """Return what fills a competition's sample. By default it copies its own cells."""
        from pipelines.output_types.submission import Submission

        return Submission(request, self)

    def draw(self, colour: Pixels, outputs: Batch) -> Pixels:
        """Return the RGB image with the outputs drawn on it."""
        raise UserError("overlay=true draws masks, points and boxes, and this run predicts none.")

    def merge_tiles(self, serve: ServeImage, image: Pixels, side: int, margin: int) -> Batch:
        """Return the image's outputs, from tiles of this side that are seen with a margin."""
        raise UserError("This run's answers cannot be put together from tiles.")

    def average(self, estimates: Sequence[Batch], weights: Array | None) -> Batch:
        """Return the mean of several runs' estimates. `weights` is [runs, examples], or None."""
        means = {}
        for name, first in estimates[0].items():
            if "float" not in first.dtype.name:
                cause = f"This task's `{name}` is no float, so runs cannot average it."
                raise UserError(f"{cause} Name one.")
            values = [estimate[name] for estimate in estimates]
            if weights is None:
                means[name] = sum(values[1:], first) / len(values)
                continue
            ops, axes = numpy_for(first), [1] * (len(first.shape) - 1)
            shares = ops.reshape(ops.asarray(weights, first.dtype.name), [len(values), -1, *axes])
            means[name] = ops.sum(shares * ops.stack(values), 0) / ops.sum(shares, 0)
        return means

    def differing_output(self, exported: Batch, expected: Batch) -> str | None:
        """Return the name of an output in which an export differs from its run, if there is one."""
        for name, value in expected.items():
            if not self.agree(name, exported[name], value):
                return name
        return None

    def agree(self, name: str, exported: np.ndarray, expected: np.ndarray) -> bool:
        if exported.shape != expected.shape:
            return False
        gaps = np.abs(exported.astype(float) - expected)
        if expected.dtype.kind == "f":
            return bool(gaps.max() <= TOLERANCE * max(1, np.abs(expected).max()))
        return bool(np.mean(gaps <= 1) >= AGREEING)  # Pixels may be rounded the other way.


def class_index(option: str, name: str | None, classes: Sequence[str]) -> int:
    """Return the index of the class that an option of `predict` names."""
    if name not in classes:
        hint = suggestion(name or "", classes)
        raise UserError(f"Give {option}= one of: {', '.join(classes[:50])}.{hint}")
    return classes.index(name)
