"""Lists of a path and a class."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from pipelines.core import Frame, Size, report
from pipelines.core.fields import Kind, NormalizationName
from pipelines.data.examples import Examples
from pipelines.data.families import Photographs
from pipelines.data.geometry import load_size_for
from pipelines.data.index import FileIndex
from pipelines.data.labels.cells import LABEL_NAME, NO_LABEL_NAME, has_label
from pipelines.data.labels.columns import LabelSettings, with_labels
from pipelines.data.layouts.lists import ListSettings, find_lists, read_lists
from pipelines.data.layouts.rows import Rows
from pipelines.data.load_steps import LoadStep, Resize
from pipelines.data.reader import Reader
from pipelines.data.settings import Side, as_size
from pipelines.data.splits.stated import Splitter
from pipelines.io.cells import bad_line

LABEL_COLUMNS = ["column_2"]
FLAGS = {"0", "1", "-1", "0.0", "1.0", "-1.0"}


@dataclass(frozen=True, kw_only=True)
class ImageList(Photographs, ListSettings, LabelSettings):
    fields: ClassVar = {"image": Kind.INPUT, "label": Kind.LABEL, "path": Kind.TEXT}

    normalization: NormalizationName = "standardize"
    image_root: Path | None = None
    load_size: Side = 256
    crop_size: Side = 224
    tag_separator: Literal["none"] | None = None

    def build_reader(self) -> Reader:
        return ListReader(self)

    def preprocessing(self) -> list[LoadStep]:
        loaded, cropped = as_size(self.load_size), as_size(self.crop_size)
        size = load_size_for(self.requested_size or cropped, loaded, cropped)
        return [Resize(size, self.resize_method)]

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        return Frame(size=self.requested_size or as_size(self.crop_size), method=self.resize_method)


@dataclass(frozen=True)
class ListReader(Reader):
    """A list is a table whose first column names the image and whose second is the label."""

    dataset: ImageList

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        lists = find_lists(index, self.dataset)
        listing, rows = read_lists(
            index,
            lists,
            self.dataset,
            _check_header,
            ends_with_a_name=True,
            is_lenient=splitter.is_lenient,
        )
        _refuse_flags(rows)
        is_labelled = has_label(rows, LABEL_COLUMNS)
        if len(rows) and not is_labelled.any():
            cause = "it has no label after its path, and nor has any other line."
            raise rows.fault(0, f"{cause} For columns in another order, use dataset=image_table.")
        listing = replace(listing, is_labelled=is_labelled)
        return with_labels(splitter.split(listing), rows, LABEL_COLUMNS, "label", self.dataset)


def _check_header(header: list[str]) -> None:
    named = [at for at, name in enumerate(header) if at and LABEL_NAME.fullmatch(name)]
    if 1 not in named and (named or (header[2:] and NO_LABEL_NAME.fullmatch(header[1]))):
        cause = f"column 2 is {header[1]}, and a list has its label there."
        raise bad_line(f"{cause} dataset=image_table chooses columns by their names.")


def _refuse_flags(rows: Rows) -> None:
    """Later columns are ignored, unless there is a column of 0 and 1 for each class."""
    table = rows.tables[0]
    is_label = [bool(LABEL_NAME.fullmatch(name)) for name in table.header[1:]]
    if len(table.columns) < 3 or (is_label[:1] == [True] and sum(is_label) == 1):
        return
    if all(set(column) <= FLAGS for column in table.columns[1:]):
        sums = sum(np.strings.startswith(column, "1") for column in table.columns[1:])
        if len(table.columns) > 3 or np.all(sums == 1):
            cause = "it has a column of 0 and 1 for each class. dataset=image_table reads those"
            report(bad_line(f"{cause}, under a header.").at(table.path))
