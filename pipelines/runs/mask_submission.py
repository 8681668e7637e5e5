"""A competition's submission.csv of masks, as run lengths: a row for each image, or each class."""

import csv
import io
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipelines.core import Schema, UserError, log
from pipelines.core.names import some
from pipelines.core.settings import PredictOptions
from pipelines.datasets.layouts.mask_table import LONGEST_LINE
from pipelines.datasets.layouts.table_images import class_in
from pipelines.io import run_lengths, storage
from pipelines.io.cells import Syntax
from pipelines.io.tables import read_delimited
from pipelines.runs.inputs import Named
from pipelines.runs.sample_images import images_for
from pipelines.runs.submission import FILE
from pipelines.runs.trained import TrainedModel
from pipelines.tasks.predictions import Predictions, slot_of


@dataclass
class MaskSubmission:
    path: Path
    schema: Schema
    model: TrainedModel
    options: PredictOptions

    def __post_init__(self) -> None:
        self.sample = sample = read_delimited(self.path, Syntax(), LONGEST_LINE)
        self.names, header = list(self.schema.output_names), sample.header
        places = [at for at in range(len(sample.columns)) if not header or header[at]]
        by_class = (
            at for at in places if header and run_lengths.CLASS_COLUMN.fullmatch(header[at])
        )
        self.by_class = next(by_class, None)
        if len(rest := [at for at in places if at != self.by_class]) != 2 or not len(sample.rows):
            raise UserError(
                f"{self.path} has the columns {some(header, 10)}. For masks it needs rows with an "
                "id, run lengths, and at most a class."
            )
        is_turned = header and [bool(run_lengths.COLUMN.search(header[at])) for at in rest] == [
            1,
            0,
        ]
        self.id_column, self.column = rest[::-1] if is_turned else rest
        self.rows = [list(row) for row in zip(*sample.columns, strict=True)]
        self.by_rows = getattr(self.model.dataset, "run_order", None) == "rows"
        self.rows_of: dict[str, list[list[str]]] = defaultdict(list)

    def images(self, given: Any) -> Named:
        """Each once, however many rows it has."""
        named = images_for(self.sample, [self.id_column], given, self.model)
        # A sample with one row an image has only a stand-in for its class.
        is_lone = max(Counter(name for name, _ in named).values()) == 1 and not self.options.label
        rows, self.rows = self.rows, []
        for (name, _), row in zip(named, rows, strict=True):
            own = [row]
            if (at := self.by_class) is not None and is_lone and self.names[2:]:
                own = [[*row[:at], each, *row[at + 1 :]] for each in self.names[1:]]
            self.rows += own
            self.rows_of[name] += own
        for row in self.rows:  # so that a class is refused before any work
            self._slot(row)
        order = "along the rows" if self.by_rows else "down the columns"
        log.info("In the submission, masks are run lengths: from 1, and %s.", order)
        return list(dict(named).items())

    def writing(self, predictions: Predictions, folder: Path) -> Predictions:
        for name, found in predictions:
            if not found:
                log.warning("%s keeps the sample's answer.", name)
            for row in self.rows_of[name] if found else ():
                row[self.column] = run_lengths.encoded(found["mask"], self._slot(row), self.by_rows)
            yield name, found
        writer = csv.writer(
            text := io.StringIO(), delimiter=self.sample.delimiter, lineterminator="\n"
        )
        writer.writerows([self.sample.header] * bool(self.sample.header) + self.rows)
        storage.write_text(folder / FILE, text.getvalue())

    def _slot(self, row: list[str]) -> int:
        if self.options.label:
            return slot_of("label", self.options.label, self.names)
        name = class_in(row[self.id_column]) if self.by_class is None else row[self.by_class]
        if name in self.names[1:]:
            return self.names.index(name)
        if len(self.names) == 2 and (not name or len(self.rows) == len(self.rows_of)):
            return 1
        asked = f"asks for the class {name}" if name else "does not say which class a row is of"
        raise UserError(
            f"{self.path} {asked}, and the run has {some(self.names[1:], 10)}. Give label=NAME."
        )
