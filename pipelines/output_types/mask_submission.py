"""A competition's submission.csv of masks, as run lengths: a row for each image, or each class."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from pipelines.core import UserError, log
from pipelines.core.names import some
from pipelines.data.lookup import class_in_id
from pipelines.io import run_lengths
from pipelines.output_types.base import Prediction, class_index
from pipelines.output_types.submission import NamedInputs, Submission


class MaskSubmission(Submission):
    def plan_columns(self) -> list[int]:
        named = [position for position, name in enumerate(self.header) if name]
        of_classes = (at for at in named if run_lengths.CLASS_COLUMN.fullmatch(self.header[at]))
        self.class_column = next(of_classes, None)
        rest = [position for position in named if position != self.class_column]
        if len(rest) != 2 or not len(self.sample.rows):
            raise UserError(
                f"{self.sample.path} has the columns {some(self.sample.header, 10)}. For masks it "
                "needs rows with an id, run lengths, and at most a class."
            )
        first_has_runs, second_has_runs = (
            run_lengths.COLUMN.search(self.header[at]) for at in rest
        )
        if first_has_runs and not second_has_runs:
            rest.reverse()
        self.id_column, self.runs_column = rest
        return [self.id_column]

    def inputs_to_predict(self, inputs: NamedInputs) -> NamedInputs:
        """Return each image once, however many rows it has."""
        self.rows: list[list[str]] = []
        self.rows_of: dict[str, list[list[str]]] = defaultdict(list)
        # A sample with one row an image has only a stand-in for its class.
        has_one_row_each = max(Counter(name for name, _ in inputs).values()) == 1
        needs_more_rows = (
            has_one_row_each and not self.request.options.label and len(self.names) > 2
        )
        sample_rows = map(list, zip(*self.sample.columns, strict=True))
        for (name, _), row in zip(inputs, sample_rows, strict=True):
            rows = [row]
            if (column := self.class_column) is not None and needs_more_rows:
                rows = [[*row[:column], label, *row[column + 1 :]] for label in self.names[1:]]
            self.rows += rows
            self.rows_of[name] += rows
        for row in self.rows:  # An unknown class is refused before any work.
            self._class_of(row)
        order = "along the rows" if self.request.runs_go_by_rows else "down the columns"
        log.info("In the submission, masks are run lengths: from 1, and %s.", order)
        return list(dict(inputs).items())

    def write_rows(
        self, predictions: Iterator[Prediction], write: Callable[[list[Any]], object]
    ) -> Iterator[Prediction]:
        by_rows = self.request.runs_go_by_rows
        for prediction in predictions:
            if prediction.outputs:
                mask = prediction.outputs["mask"]
                for row in self.rows_of[prediction.name]:
                    row[self.runs_column] = run_lengths.encoded(mask, self._class_of(row), by_rows)
            else:
                log.warning("%s keeps the sample's answer.", prediction.name)
            yield prediction
        for row in self.rows:
            write(row)

    def _class_of(self, row: list[str]) -> int:
        if label := self.request.options.label:
            return class_index("label", label, self.names)
        column = self.class_column
        name = class_in_id(row[self.id_column]) if column is None else row[column]
        if name in self.names[1:]:
            return self.names.index(name)
        if len(self.names) == 2 and (not name or len(self.rows) == len(self.rows_of)):
            return 1
        asked = f"asks for the class {name}" if name else "does not say which class a row is of"
        known = some(self.names[1:], 10)
        raise UserError(f"{self.sample.path} {asked}, and the run has {known}. Give label=NAME.")
