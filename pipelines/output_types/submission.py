"""A competition's submission.csv, with the same ids, order and columns as its sample submission."""

import csv
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Set
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pipelines.core import Batch, UserError, log
from pipelines.core.names import format_list
from pipelines.core.settings import PredictOptions
from pipelines.data.labels.cells import LABEL_COLUMN_NAME
from pipelines.data.layouts.other_tables import MAX_TABLE_LINE_LENGTH
from pipelines.io import storage
from pipelines.io.cells import Syntax
from pipelines.io.tables import read_delimited
from pipelines.output_types.base import NamedInputs, OutputType, Prediction, find_class_index

SUBMISSION_FILE = "submission.csv"
# The common names of a column that holds the prediction.
PREDICTION_COLUMN_NAME = re.compile(
    rf"{LABEL_COLUMN_NAME.pattern}|predict(ed|ions?)|expected|answer|value", re.I
)
# What may come before a class's name in the name of its column, as in `class_cat` or `c0`.
CLASS_COLUMN_PREFIX = re.compile(
    r"^((class|label|tag|target|p|prob|probability|pred)[ _-]|c(?=\d))", re.I
)


class SubmissionRequest(NamedTuple):
    """The sample submission to fill in, with the options and conventions that decide how."""

    sample: Path
    options: PredictOptions
    table_conventions: dict[str, Any]  # the training table's column names and tag separator
    is_rle_row_major: bool  # whether the training table's run lengths go along the rows


class ColumnFiller(NamedTuple):
    """The rule that fills one column of a submission."""

    description: str  # what the column gets, for the log
    compute_cell: Callable[[Batch], object]  # Takes one image's outputs.


class Submission:
    """The writer of submission.csv.

    This base class fills each column of the sample from the column of predictions.csv with the
    same name.
    """

    def __init__(self, request: SubmissionRequest, output_type: OutputType) -> None:
        """Read the sample and plan its columns. Raise UserError if they cannot be filled."""
        self.request = request
        self.output_type = output_type
        self.output_names = list(output_type.schema.output_names)
        self.sample = read_delimited(request.sample, Syntax(), MAX_TABLE_LINE_LENGTH)
        self.header = self.sample.header or [
            f"column_{position + 1}" for position in range(len(self.sample.columns))
        ]
        self.id_columns = self.plan_columns()

    def plan_columns(self) -> list[int]:
        """Choose and log what goes in each column, and return the positions of the id columns."""
        if len(self.sample.columns) < 2 or not len(self.sample.row_numbers):
            raise UserError(
                f"{self.sample.path} needs a column of ids, a column to fill, and some rows."
            )

        conventions = self.request.table_conventions
        id_names = {conventions.get(key, "").casefold() for key in ("id_column", "image_column")}
        named_columns = self.find_named_columns()
        id_columns = [
            position for position in named_columns if self.header[position].casefold() in id_names
        ]
        if not id_columns:
            id_columns = named_columns[:1]

        columns_to_fill = [position for position in named_columns if position not in id_columns]
        is_only_column = len(columns_to_fill) == 1
        self.fillers = {
            position: self.choose_filler(position, is_only_column) for position in columns_to_fill
        }
        descriptions = [
            f"{self.header[position]} gets {filler.description}"
            for position, filler in self.fillers.items()
        ]
        log.info("In the submission, %s.", format_list(descriptions, 3))
        return id_columns

    def find_named_columns(self) -> list[int]:
        """Return the positions of the columns that have a name, which leaves out a pandas index."""
        return [position for position, name in enumerate(self.header) if name]

    def iterate_sample_rows(self) -> Iterator[list[Any]]:
        """Return an iterator over the sample's rows, each as a new list of cells."""
        return map(list, zip(*self.sample.columns, strict=True))

    def choose_filler(self, position: int, is_only_column: bool) -> ColumnFiller:
        """Return a column's filler. `is_only_column` means that no other column is to be filled."""
        copy_cell = partial(self._copy_cell, self.header[position])
        return ColumnFiller("the same column of predictions.csv", copy_cell)

    def select_inputs(self, inputs: NamedInputs) -> NamedInputs:
        """Return the inputs that must be predicted, given the input of each row of the sample."""
        return inputs

    def write_and_yield(
        self, predictions: Iterator[Prediction], folder: Path
    ) -> Iterator[Prediction]:
        """Write submission.csv in the folder, while yielding each prediction to the caller.

        The file appears only after the last prediction. Cells that look like spreadsheet formulas
        are not escaped, because a program reads this file.
        """
        with storage.open_atomic_file(folder / SUBMISSION_FILE) as file:
            text_file = io.TextIOWrapper(file, encoding="utf-8", newline="")
            writer = csv.writer(text_file, delimiter=self.sample.delimiter, lineterminator="\n")
            if self.sample.header:
                writer.writerow(self.header)
            yield from self.write_rows(predictions, writer.writerow)
            text_file.detach()

    def write_rows(
        self, predictions: Iterator[Prediction], write_row: Callable[[list[Any]], object]
    ) -> Iterator[Prediction]:
        """Fill and write the sample's row for each prediction, and then yield that prediction."""
        for row, prediction in zip(self.iterate_sample_rows(), predictions, strict=True):
            if prediction.outputs:
                for position, filler in self.fillers.items():
                    row[position] = filler.compute_cell(prediction.outputs)
            else:
                self.warn_about_skipped_input(prediction)
            write_row(row)
            yield prediction

    def warn_about_skipped_input(self, prediction: Prediction) -> None:
        """Log a warning that an input has no prediction, so that its row stays as in the sample."""
        log.warning("%s was skipped, so its row keeps the sample's values.", prediction.name)

    def build_column_error(self, column: str, reason: str) -> UserError:
        """Return the error for a column of the sample that this run cannot fill."""
        return UserError(
            f"{self.sample.path} has a column {column}, which this run cannot fill. {reason}"
        )

    def _copy_cell(self, column: str, outputs: Batch) -> object:
        """Return an image's cell in one column of predictions.csv, or raise UserError."""
        row = self.output_type.build_row(Prediction("", outputs), self.request.options)
        if not np.isscalar(row.get(column)):
            scalar_columns = [name for name, cell in row.items() if np.isscalar(cell)]
            available = format_list(scalar_columns, 10) or "images"
            raise self.build_column_error(column, f"The run predicts {available}.")
        return row[column]


class NamedSubmission(Submission, ABC):
    """A submission for an output vector whose entries have names: classes, tags or values.

    A column holds either one entry, such as the probability of `cat`, or the prediction as a
    whole, such as the name of the best class.
    """

    @abstractmethod
    def build_entry_filler(self, index: int) -> ColumnFiller:
        """Return a filler that writes one entry of the output vector."""

    @abstractmethod
    def build_prediction_filler(self, column: str, sample_cells: Set[str]) -> ColumnFiller | None:
        """Return a filler that writes the whole prediction, or None if one cell cannot hold it.

        `sample_cells` has the distinct non-empty cells of that column in the sample.
        """

    def is_prediction_column(self, sample_cells: Set[str]) -> bool:
        """Return whether a column's cells in the sample show that it is for the prediction."""
        return False

    def choose_filler(self, position: int, is_only_column: bool) -> ColumnFiller:
        """Return a column's filler, from the option label=, the column's name or its cells.

        Raise UserError if none of those says what the column is for.
        """
        column = self.header[position]
        label = self.request.options.label
        if is_only_column and label:
            return self.build_entry_filler(find_class_index("label", label, self.output_names))

        entry_index = self._find_entry(column)
        if entry_index is not None:
            return self.build_entry_filler(entry_index)

        sample_cells = self._collect_sample_cells(position)
        if self._should_hold_prediction(column, sample_cells, is_only_column):
            filler = self.build_prediction_filler(column, sample_cells)
            if filler is not None:
                return filler

        reason = f"The run predicts {format_list(self.output_names, 10)}."
        if is_only_column:
            reason += " If the column is for one of those, say which with label=NAME."
        raise self.build_column_error(column, reason)

    def _collect_sample_cells(self, position: int) -> Set[str]:
        """Return a column's distinct non-empty cells, with no-break spaces as plain spaces."""
        cells = {cell.replace("\xa0", " ") for cell in self.sample.columns[position].tolist()}
        return cells - {""}

    def _should_hold_prediction(
        self, column: str, sample_cells: Set[str], is_only_column: bool
    ) -> bool:
        """Return whether a column that names no entry is meant for the prediction as a whole."""
        label_columns = self.request.table_conventions.get("labels", [])
        if [_normalize_name(name) for name in label_columns] == [_normalize_name(column)]:
            return True  # The training table's only label column had this name.
        if not is_only_column:
            return False
        if PREDICTION_COLUMN_NAME.fullmatch(column) or not self.sample.header:
            return True
        return self.is_prediction_column(sample_cells)

    def _find_entry(self, column: str) -> int | None:
        """Return the index of the one class, tag or value that a column is named after, or None.

        The exact name is tried first, then any case or spacing, then without a prefix like class_.
        """
        normalized_names = [_normalize_name(name) for name in self.output_names]
        attempts = (
            (column, self.output_names),
            (_normalize_name(column), normalized_names),
            (_normalize_name(CLASS_COLUMN_PREFIX.sub("", column)), normalized_names),
        )
        for name, entry_names in attempts:
            if entry_names.count(name) == 1:
                return entry_names.index(name)
        return None


def _normalize_name(name: str) -> str:
    """Return a name in lower case, with each run of spaces, hyphens or underscores as a space."""
    return re.sub(r"[ _-]+", " ", name.casefold())
