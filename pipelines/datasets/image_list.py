"""The image_list dataset: list files in which each line has an image's path and its class."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from pipelines.core import Frame, Size, report
from pipelines.core.fields import Kind, NormalizationName
from pipelines.data.examples import Examples
from pipelines.data.families import Photographs
from pipelines.data.geometry import compute_load_size
from pipelines.data.index import FileIndex
from pipelines.data.labels.cells import LABEL_COLUMN_NAME, NON_LABEL_COLUMN_NAME, has_label
from pipelines.data.labels.columns import LabelSettings, add_labels
from pipelines.data.layouts.lists import ListSettings, find_lists, read_lists
from pipelines.data.layouts.rows import Rows
from pipelines.data.load_steps import LoadStep, Resize
from pipelines.data.reader import Reader
from pipelines.data.settings import Side, to_size
from pipelines.data.splits.predefined import Splitter
from pipelines.io.cells import make_bad_line_error

LABEL_COLUMNS = ["column_2"]  # A list's columns are named by their position, counted from 1.
# The values that a one-hot or multi-hot column can hold.
INDICATOR_VALUES = {"0", "1", "-1", "0.0", "1.0", "-1.0"}


@dataclass(frozen=True, kw_only=True)
class ImageList(Photographs, ListSettings, LabelSettings):
    """Images with classes from list files, resized to `load_size` and cropped to `crop_size`."""

    fields: ClassVar = {"image": Kind.INPUT, "label": Kind.LABEL, "path": Kind.TEXT}

    normalization: NormalizationName = "standardize"
    image_root: Path | None = None
    load_size: Side = 256
    crop_size: Side = 224
    tag_separator: Literal["none"] | None = None

    def build_reader(self) -> Reader:
        """Return the reader of the lists of images and classes."""
        return ListReader(self)

    def preprocessing(self) -> list[LoadStep]:
        """Return a resize to `load_size`, which changes in proportion if dataset.size is set."""
        crop_size = to_size(self.crop_size)
        size = compute_load_size(
            self.requested_size or crop_size, to_size(self.load_size), crop_size
        )
        return [Resize(size, self.resize_method)]

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        """Return the model's input size: dataset.size, or else `crop_size`."""
        return Frame(size=self.requested_size or to_size(self.crop_size), method=self.resize_method)


@dataclass(frozen=True)
class ListReader(Reader):
    """Reads each list as a table with the image's path in column 1 and its label in column 2."""

    dataset: ImageList

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        """Return one example for each line of the lists, with its class and split."""
        listing, rows = read_lists(
            index,
            find_lists(index, self.dataset),
            self.dataset,
            _check_label_is_second,
            ends_with_a_name=True,
            is_lenient=splitter.is_lenient,
        )
        _check_not_one_hot(rows)

        is_labelled = has_label(rows, LABEL_COLUMNS)
        if len(rows) and not is_labelled.any():
            cause = "it has no label after its path, and neither does any other line."
            raise rows.make_error(
                0, f"{cause} For columns in another order, use dataset=image_table."
            )

        listing = replace(listing, is_labelled=is_labelled)
        return add_labels(splitter.split(listing), rows, LABEL_COLUMNS, "label", self.dataset)


def _check_label_is_second(header: list[str]) -> None:
    """Raise DataError if a list's header suggests that its label is not in the second column."""
    if len(header) <= 2 or LABEL_COLUMN_NAME.fullmatch(header[1]):
        return

    has_later_label = any(LABEL_COLUMN_NAME.fullmatch(name) for name in header[2:])
    if has_later_label or NON_LABEL_COLUMN_NAME.fullmatch(header[1]):
        raise make_bad_line_error(
            f"column 2 is {header[1]}, but a list must have its label there. "
            "Use dataset=image_table, which chooses columns by their names."
        )


def _check_not_one_hot(rows: Rows) -> None:
    """Report an error if the first list seems to have a column of 0 and 1 for each class.

    A list's columns after the second are ignored, so such labels would silently be misread.
    """
    table = rows.tables[0]
    value_columns = table.columns[1:]
    if len(value_columns) < 2:
        return

    # If the header names only the second column as a label, the later columns are something else.
    label_positions = [
        position
        for position, name in enumerate(table.header[1:])
        if LABEL_COLUMN_NAME.fullmatch(name)
    ]
    if label_positions == [0]:
        return
    if not all(set(column) <= INDICATOR_VALUES for column in value_columns):
        return

    # Two such columns may also be a binary label and some flag, unless each row has exactly one 1.
    ones_per_row = sum(np.strings.startswith(column, "1") for column in value_columns)
    if len(value_columns) > 2 or np.all(ones_per_row == 1):
        error = make_bad_line_error(
            "it has a column of 0 and 1 for each class. "
            "Use dataset=image_table, which reads such columns if they have a header."
        )
        report(error.with_location(table.path))
