"""A competition's submission.csv of masks, in run-length encoding (RLE)."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from pipelines.core import UserError, log
from pipelines.core.names import format_list
from pipelines.data.lookup import parse_class_from_id
from pipelines.io import run_lengths
from pipelines.output_types.base import NamedInputs, Prediction, find_class_index
from pipelines.output_types.submission import Submission


class MaskSubmission(Submission):
    """A submission of run-length encoded masks, with a row for each image, or image and class."""

    def plan_columns(self) -> list[int]:
        """Find the columns of ids, run lengths and classes, and return the id column's position.

        Raise UserError if the sample has no rows, or has other columns than those.
        """
        named_columns = self.find_named_columns()
        class_columns = [
            position
            for position in named_columns
            if run_lengths.CLASS_COLUMN_NAME.fullmatch(self.header[position])
        ]
        self.class_column = class_columns[0] if class_columns else None

        other_columns = [position for position in named_columns if position != self.class_column]
        if len(other_columns) != 2 or not len(self.sample.row_numbers):
            raise UserError(
                f"{self.sample.path} has the columns {format_list(self.sample.header, 10)}. "
                "For masks it needs some rows, a column of ids, a column of run lengths (RLE), "
                "and optionally a column of classes."
            )

        first, second = other_columns
        is_first_rle = run_lengths.RLE_COLUMN_NAME.search(self.header[first])
        is_second_rle = run_lengths.RLE_COLUMN_NAME.search(self.header[second])
        if is_first_rle and not is_second_rle:
            self.id_column, self.rle_column = second, first
        else:
            self.id_column, self.rle_column = first, second
        return [self.id_column]

    def select_inputs(self, inputs: NamedInputs) -> NamedInputs:
        """Plan the submission's rows, and return each image once, however many rows it has.

        Raise UserError if a row's class is unknown.
        """
        self._plan_rows(inputs)
        # An unknown class is rejected now, before any time is spent on predicting.
        for row in self.rows:
            self._find_row_class(row)

        self.log_run_order()
        return list(dict(inputs).items())

    def log_run_order(self) -> None:
        """Log how the submission's run lengths count the pixels."""
        order = "along the rows" if self.request.is_rle_row_major else "down the columns"
        log.info("In the submission, masks are run lengths (RLE) that count from 1, %s.", order)

    def write_rows(
        self, predictions: Iterator[Prediction], write_row: Callable[[list[Any]], object]
    ) -> Iterator[Prediction]:
        """Encode each prediction's mask and yield the prediction. Write all the rows at the end."""
        is_row_major = self.request.is_rle_row_major
        for prediction in predictions:
            if prediction.outputs:
                mask = prediction.outputs["mask"]
                for row in self.rows_by_image[prediction.name]:
                    label = self._find_row_class(row)
                    row[self.rle_column] = run_lengths.encode_mask(mask, label, is_row_major)
            else:
                self.warn_about_skipped_input(prediction)
            yield prediction

        for row in self.rows:
            write_row(row)

    def _plan_rows(self, inputs: NamedInputs) -> None:
        """Set `rows` and `rows_by_image` from the sample's rows and the input of each.

        If a sample has one row for each image, the class in that row is only a placeholder. With
        several foreground classes and no label= option, the row is then repeated for each class.
        """
        self.rows: list[list[str]] = []
        self.rows_by_image: dict[str, list[list[str]]] = defaultdict(list)
        has_one_row_per_image = max(Counter(name for name, _ in inputs).values()) == 1
        foreground_classes = self.output_names[1:]
        needs_row_per_class = (
            has_one_row_per_image and not self.request.options.label and len(foreground_classes) > 1
        )

        column = self.class_column
        for (name, _), row in zip(inputs, self.iterate_sample_rows(), strict=True):
            if column is not None and needs_row_per_class:
                rows = [[*row[:column], label, *row[column + 1 :]] for label in foreground_classes]
            else:
                rows = [row]
            self.rows += rows
            self.rows_by_image[name] += rows

    def _find_row_class(self, row: list[str]) -> int:
        """Return the index of the class whose mask goes in a row, or raise UserError."""
        if self.request.options.label:
            return find_class_index("label", self.request.options.label, self.output_names)

        if self.class_column is None:
            class_name = parse_class_from_id(row[self.id_column])
        else:
            class_name = row[self.class_column]
        foreground_classes = self.output_names[1:]
        if class_name in foreground_classes:
            return self.output_names.index(class_name)

        has_one_row_per_image = len(self.rows) == len(self.rows_by_image)
        if len(foreground_classes) == 1 and (not class_name or has_one_row_per_image):
            return 1

        if class_name:
            problem = f"asks for the class {class_name}"
        else:
            problem = "does not say which class each row is for"
        raise UserError(
            f"{self.sample.path} {problem}, and the run has {format_list(foreground_classes, 10)}. "
            "Give label=NAME."
        )
