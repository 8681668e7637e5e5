"""A competition's submission.csv, in the form of its sample: the same ids, order and columns."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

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
Fill = Callable[[Batch], object]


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
                cells = {at: fill(found) for at, fill in self.fills.items() if found}
                writer.writerow(cells.get(at, cell) for at, cell in enumerate(row))
                yield name, found
            text.detach()

    def _fill(self, at: int, is_alone: bool) -> Fill:
        column, fields = self.header[at], self.task.schema.fields
        cells = {cell.replace("\xa0", " ") for cell in self.sample.columns[at].tolist()} - {""}
        is_usual = is_alone and (
            bool(ANSWER_NAME.fullmatch(column))
            or not self.sample.header
            or [_plain(column)] == list(map(_plain, self.wording.get("labels", [])))
        )
        key = "value" if "value" in fields else "probabilities"
        if not {"label", "tags", "value"} & fields.keys() or self.task.is_dense:
            return partial(self._from_row, column)
        if is_alone and self.options.label:
            return _entry(key, slot_of("label", self.options.label, self.names))
        if (slot := self._slot_named(column)) is not None:
            return _entry(key, slot)
        if key == "value":
            if is_usual and len(self.names) == 1:
                return _entry(key, 0)
        elif is_alone and (fill := self._names(column, cells, is_usual)):
            return fill
        hint = " If it is one of those, say which with label=NAME." * is_alone
        raise self._refusal(column, f"It predicts {some(self.names, 10)}.{hint}")

    def _slot_named(self, column: str) -> int | None:
        """As it is spelled; or else in another case or spacing, or after a word such as class_."""
        bare = PREFIX.sub("", column)
        for spelling, name in ((str, column), (_plain, column), (_plain, bare)):
            slots = [at for at, each in enumerate(self.names) if spelling(each) == spelling(name)]
            if len(slots) == 1:
                return slots[0]
        return None

    def _names(self, column: str, cells: set[str], is_usual: bool) -> Fill | None:
        """For one column of classes or tags. The sample's own cells show their form."""
        names, known = self.names, set(self.names)
        lists = [cell for cell in cells if cell not in known]
        shown = (s for s in SEPARATORS if lists and all({*c.split(s)} <= known for c in lists))
        separator = next(shown, None)
        if not (is_usual or (cells and (separator or not lists))):
            return None
        if "tags" in self.task.schema.fields:
            # A sample's tags may be made up, such as `tag1 tag2`, and still show their separator.
            marks = (s for s in SEPARATORS if s in "".join(lists) and s not in "".join(names))
            between = separator or next(marks, "") or self.wording.get("tag_separator", "none")
            between = (";" if " " in "".join(names) else " ") if between == "none" else between
            return lambda found: between.join(np.compress(found["tags"], names))
        numbers = [cell for cell in lists if NUMBER.fullmatch(cell)]
        are_whole = all(is_number(cell.removeprefix("-")) for cell in numbers)
        if numbers and not (are_whole and all(map(NUMBER.fullmatch, names))):
            yes = [at for at, name in enumerate(names) if name.lower() in YES]
            if len(names) == 2 and len(yes) == 1:
                return _entry("probabilities", yes[0])
            mend = "For a class's probability, give label=NAME. For its name, empty that column."
            raise self._refusal(column, f"It holds {numbers[0]}, which is no class. {mend}")
        count = max(len(cell.split(separator)) for cell in lists) if separator else 1

        def best(found: Batch) -> str:
            order = np.argsort(-found["probabilities"][: len(names)], kind="stable")
            return (separator or "").join(names[slot] for slot in order[:count])

        return best

    def _from_row(self, column: str, found: Batch) -> object:
        """Of any other task: a column of predictions.csv."""
        row = self.task.prediction_cells(found, self.options)
        if not np.isscalar(row.get(column)):
            own = [name for name, cell in row.items() if np.isscalar(cell)]
            raise self._refusal(column, f"It predicts {some(own, 10) or 'images'}.")
        return row[column]

    def _refusal(self, column: str, reason: str) -> UserError:
        return UserError(f"{self.path} has a column {column}, which this run cannot fill. {reason}")


def _entry(key: str, slot: int) -> Fill:
    return lambda found: found[key][slot]


def _plain(name: str) -> str:
    return re.sub(r"[ _-]+", " ", name.casefold())
