"""A competition's submission.csv, in the form of its sample: the same ids, order and columns."""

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
from pipelines.core.names import some
from pipelines.core.settings import PredictOptions
from pipelines.data.labels.cells import LABEL_NAME
from pipelines.data.layouts.other_tables import LONGEST_LINE
from pipelines.io import storage
from pipelines.io.cells import Syntax
from pipelines.io.tables import read_delimited
from pipelines.output_types.base import OutputType, Prediction, class_index

FILE = "submission.csv"
ANSWER_NAME = re.compile(rf"{LABEL_NAME.pattern}|predict(ed|ions?)|expected|answer|value", re.I)
PREFIX = re.compile(r"^((class|label|tag|target|p|prob|probability|pred)[ _-]|c(?=\d))", re.I)

NamedInputs = list[tuple[str, Any]]


class SubmissionRequest(NamedTuple):
    sample: Path
    options: PredictOptions
    wording: dict[str, Any]  # how the training table was written, as `Examples.wording` has it
    runs_go_by_rows: bool  # whether its run lengths counted along the rows


class Fill(NamedTuple):
    meaning: str  # for the log
    cell: Callable[[Batch], object]  # from one image's outputs


class Submission:
    """Fills each column of the sample from the column of predictions.csv with the same name."""

    def __init__(self, request: SubmissionRequest, output_type: OutputType) -> None:
        self.request, self.output_type = request, output_type
        self.names = list(output_type.schema.output_names)
        self.sample = sample = read_delimited(request.sample, Syntax(), LONGEST_LINE)
        self.header = sample.header or [f"column_{at + 1}" for at in range(len(sample.columns))]
        self.id_columns = self.plan_columns()

    def plan_columns(self) -> list[int]:
        """Settle what goes into each column, and return the positions of those that hold ids."""
        if len(self.sample.columns) < 2 or not len(self.sample.rows):
            raise UserError(
                f"{self.sample.path} needs a column of ids, one to fill, and some rows."
            )
        wording = self.request.wording
        id_names = {wording.get(key, "").casefold() for key in ("id_column", "image_column")}
        # A column with no name is the index that pandas writes.
        named = [position for position, name in enumerate(self.header) if name]
        ids = [at for at in named if self.header[at].casefold() in id_names] or named[:1]
        to_fill = [position for position in named if position not in ids]
        self.fills = {position: self.fill(position, len(to_fill) == 1) for position in to_fill}
        meanings = [f"{self.header[at]} gets {fill.meaning}" for at, fill in self.fills.items()]
        log.info("In the submission, %s.", some(meanings, 3))
        return ids

    def fill(self, position: int, is_only: bool) -> Fill:
        """Return what goes into one column. `is_only` says that no other is to be filled."""
        return Fill("that of predictions.csv", partial(self._copy_cell, self.header[position]))

    def inputs_to_predict(self, inputs: NamedInputs) -> NamedInputs:
        """Take the input of each of the sample's rows, and return those to predict."""
        return inputs

    def writing(self, predictions: Iterator[Prediction], folder: Path) -> Iterator[Prediction]:
        """Write the file while passing the predictions on.

        Cells are not guarded against spreadsheets' formulas, as a program reads them.
        """
        with storage.atomic_file(folder / FILE) as file:
            text = io.TextIOWrapper(file, encoding="utf-8", newline="")
            writer = csv.writer(text, delimiter=self.sample.delimiter, lineterminator="\n")
            if self.sample.header:
                writer.writerow(self.header)
            yield from self.write_rows(predictions, writer.writerow)
            text.detach()

    def write_rows(
        self, predictions: Iterator[Prediction], write: Callable[[list[Any]], object]
    ) -> Iterator[Prediction]:
        rows = map(list, zip(*self.sample.columns, strict=True))
        for row, prediction in zip(rows, predictions, strict=True):
            if prediction.outputs:
                for position, fill in self.fills.items():
                    row[position] = fill.cell(prediction.outputs)
            else:
                log.warning("%s keeps the sample's answer.", prediction.name)
            write(row)
            yield prediction

    def refusal(self, column: str, reason: str) -> UserError:
        cause = f"{self.sample.path} has a column {column}, which this run cannot fill."
        return UserError(f"{cause} {reason}")

    def _copy_cell(self, column: str, outputs: Batch) -> object:
        row = self.output_type.cells(Prediction("", outputs), self.request.options)
        if not np.isscalar(row.get(column)):
            columns = [name for name, cell in row.items() if np.isscalar(cell)]
            raise self.refusal(column, f"It predicts {some(columns, 10) or 'images'}.")
        return row[column]


class NamedSubmission(Submission, ABC):
    """For outputs whose entries have names. A column asks for one entry, or for the answer."""

    @abstractmethod
    def fill_with_entry(self, index: int) -> Fill: ...

    @abstractmethod
    def fill_with_answer(self, column: str, cells: Set[str]) -> Fill | None: ...

    def holds_answers(self, cells: Set[str]) -> bool:
        """Return whether the sample's own cells show that their column is for the answer."""
        return False

    def fill(self, position: int, is_only: bool) -> Fill:
        column, label = self.header[position], self.request.options.label
        if is_only and label:
            return self.fill_with_entry(class_index("label", label, self.names))
        if (index := self._entry_named(column)) is not None:
            return self.fill_with_entry(index)
        cells = {cell.replace("\xa0", " ") for cell in self.sample.columns[position].tolist()} - {
            ""
        }
        is_trained_column = [_plain(column)] == [
            *map(_plain, self.request.wording.get("labels", []))
        ]
        is_usual = ANSWER_NAME.fullmatch(column) or not self.sample.header
        is_answer = is_trained_column or (is_only and (is_usual or self.holds_answers(cells)))
        if is_answer and (fill := self.fill_with_answer(column, cells)):
            return fill
        hint = " If it is one of those, say which with label=NAME." if is_only else ""
        raise self.refusal(column, f"It predicts {some(self.names, 10)}.{hint}")

    def _entry_named(self, column: str) -> int | None:
        """Match as it is spelled, or in another case or spacing, or after a word like class_."""
        for spelling, name in ((str, column), (_plain, column), (_plain, PREFIX.sub("", column))):
            matches = [
                at for at, entry in enumerate(self.names) if spelling(entry) == spelling(name)
            ]
            if len(matches) == 1:
                return matches[0]
        return None


def _plain(name: str) -> str:
    return re.sub(r"[ _-]+", " ", name.casefold())
