"""A competition's submission.csv, in the form of its sample: the same ids, order and columns."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pipelines.core import Batch, UserError, log
from pipelines.core.names import some
from pipelines.core.settings import PredictOptions
from pipelines.datasets.annotations.classes import is_number
from pipelines.datasets.annotations.labels import LABEL_NAME, YES
from pipelines.io import storage
from pipelines.io.cells import NUMBER, Syntax
from pipelines.io.tables import read_delimited
from pipelines.io.text import MAX_LINE_LENGTH
from pipelines.runs.inputs import Named
from pipelines.runs.sample_images import images_for
from pipelines.runs.trained import TrainedModel
from pipelines.tasks import Task
from pipelines.tasks.predictions import Predictions, slot_of

FILE = "submission.csv"
ANSWER_NAME = re.compile(rf"{LABEL_NAME.pattern}|predict(ed|ions?)|expected|answer|value", re.I)
PREFIX = re.compile(r"^((class|label|tag|target|p|prob|probability|pred)[ _-]|c(?=\d))", re.I)
SEPARATORS = ("; ", ", ", "|", ";", ",", " ")


class Fill(NamedTuple):
    meaning: str
    cell: Callable[[Batch], object]


@dataclass
class Submission:
    path: Path
    task: Task
    model: TrainedModel
    options: PredictOptions

    def __post_init__(self) -> None:
        self.sample = sample = read_delimited(self.path, Syntax(), MAX_LINE_LENGTH)
        if len(sample.columns) < 2 or not len(sample.rows):
            raise UserError(f"{self.path} needs a column of ids, one to fill, and some rows.")
        self.header = sample.header or [f"column_{at + 1}" for at in range(len(sample.columns))]
        self.wording = self.model.run.record().get("wording", {})
        own = {self.wording.get(key, "").casefold() for key in ("id_column", "image_column")} - {""}
        named = [at for at, name in enumerate(self.header) if name.casefold() in own]
        self.kept = named or [next(at for at, name in enumerate(self.header) if name)]
        self.names = list(self.task.schema.output_names)
        # A column with no name is the index that pandas writes.
        asked = [at for at, name in enumerate(self.header) if name and at not in self.kept]
        self.fills = {at: self._fill(at, is_alone=len(asked) == 1) for at in asked}
        told = [f"{self.header[at]} gets {fill.meaning}" for at, fill in self.fills.items()]
        log.info("In the submission, %s.", some(told, 3))

    def images(self, given: Any) -> Named:
        return images_for(self.sample, self.kept, given, self.model)

    def writing(self, predictions: Predictions, folder: Path) -> Predictions:
        """Passes them on. Cells are not guarded against spreadsheets, as a program reads them."""
        with storage.atomic_file(folder / FILE) as file:
            text = io.TextIOWrapper(file, encoding="utf-8", newline="")
            writer = csv.writer(text, delimiter=self.sample.delimiter, lineterminator="\n")
            writer.writerows([self.header] * bool(self.sample.header))
            rows = zip(*self.sample.columns, strict=True)
            for row, (name, found) in zip(rows, predictions, strict=True):
                if not found:
                    log.warning("%s keeps the sample's answer.", name)
                cells = {at: fill.cell(found) for at, fill in self.fills.items() if found}
                writer.writerow(cells.get(at, cell) for at, cell in enumerate(row))
                yield name, found
            text.detach()

    def _fill(self, at: int, is_alone: bool) -> Fill:
        column, fields = self.header[at], self.task.schema.fields
        cells = {cell.replace("\xa0", " ") for cell in self.sample.columns[at].tolist()} - {""}
        is_own = [_plain(column)] == list(map(_plain, self.wording.get("labels", [])))
        is_usual = is_own or (
            is_alone and bool(ANSWER_NAME.fullmatch(column) or not self.sample.header)
        )
        if not {"label", "tags", "value"} & fields.keys() or self.task.is_dense:
            return Fill("that of predictions.csv", partial(self._from_row, column))
        if is_alone and self.options.label:
            return self._entry(slot_of("label", self.options.label, self.names))
        if (slot := self._slot_named(column)) is not None:
            return self._entry(slot)
        if "value" in fields:
            if is_usual and len(self.names) == 1:
                return self._entry(0)
        elif is_usual or (is_alone and cells and all(map(self._words_in, cells))):
            return (self._tags if "tags" in fields else self._classes)(column, cells)
        hint = " If it is one of those, say which with label=NAME." * is_alone
        raise self._refusal(column, f"It predicts {some(self.names, 10)}.{hint}")

    def _entry(self, slot: int) -> Fill:
        if "value" in self.task.schema.fields:
            return Fill(f"the value {self.names[slot]}", lambda found: found["value"][slot])
        meaning = f"the probability of {self.names[slot]}"
        return Fill(meaning, lambda found: found["probabilities"][slot])

    def _slot_named(self, column: str) -> int | None:
        """As it is spelled; or else in another case or spacing, or after a word such as class_."""
        bare = PREFIX.sub("", column)
        for spelling, name in ((str, column), (_plain, column), (_plain, bare)):
            slots = [at for at, each in enumerate(self.names) if spelling(each) == spelling(name)]
            if len(slots) == 1:
                return slots[0]
        return None

    def _words_in(self, cell: str) -> tuple[int, str] | None:
        """How many names a cell has, and their separator, if half or more are the run's."""
        for separator in ("", *SEPARATORS):
            words = cell.split(separator) if separator else [cell]
            if 2 * sum(map(self.names.__contains__, words)) >= len(words):
                return len(words), separator
        return None

    def _tags(self, column: str, cells: set[str]) -> Fill:
        odd = [cell for cell in cells if not self._words_in(cell)]
        for cell in (cell for cell in odd if NUMBER.fullmatch(cell) and not is_number(cell)):
            raise self._refusal(
                column, f"It holds {cell}. For a tag's probability, give label=NAME."
            )
        _, shown = max(filter(None, map(self._words_in, cells)), default=(1, ""))
        # A sample's tags may be made up, such as `tag1 tag2`, and still show their separator.
        marks = (s for s in SEPARATORS if s in "".join(odd) and s not in "".join(self.names))
        between = shown or next(marks, "") or self.wording.get("tag_separator", "none")
        if between == "none":
            between = ";" if " " in "".join(self.names) else " "
        meaning = f"the tags, joined by {between!r}"
        return Fill(meaning, lambda found: between.join(np.compress(found["tags"], self.names)))

    def _classes(self, column: str, cells: set[str]) -> Fill:
        names = self.names
        yes = [name for name in names if name.lower() in YES and len(names) == 2]
        numbers = [cell for cell in cells if NUMBER.fullmatch(cell) and cell not in names]
        are_whole = all(is_number(cell.removeprefix("-")) for cell in numbers)
        if numbers and not (are_whole and all(map(NUMBER.fullmatch, names))):
            if len(yes) == 1:
                return self._entry(names.index(yes[0]))
            mend = "For a class's probability, give label=NAME. For its name, empty that column."
            raise self._refusal(column, f"It holds {numbers[0]}, which is no class. {mend}")
        count, between = max(filter(None, map(self._words_in, cells)), default=(1, ""))

        def best(found: Batch) -> str:
            order = np.argsort(-found["probabilities"][: len(names)], kind="stable")
            return between.join(names[slot] for slot in order[:count])

        meaning = f"the {count} likeliest classes" if count > 1 else "the likeliest class"
        return Fill(
            meaning + "".join(f" (label={each} gives its probability)" for each in yes), best
        )

    def _from_row(self, column: str, found: Batch) -> object:
        """Of any other task: a column of predictions.csv."""
        row = self.task.prediction_cells(found, self.options)
        if not np.isscalar(row.get(column)):
            own = [name for name, cell in row.items() if np.isscalar(cell)]
            raise self._refusal(column, f"It predicts {some(own, 10) or 'images'}.")
        return row[column]

    def _refusal(self, column: str, reason: str) -> UserError:
        return UserError(f"{self.path} has a column {column}, which this run cannot fill. {reason}")


def _plain(name: str) -> str:
    return re.sub(r"[ _-]+", " ", name.casefold())
