"""Lists of a path and a class."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from pipelines.core import Frame, Size, report
from pipelines.core.fields import Kind, NormalizationName
from pipelines.datasets.annotations.classes import is_number, seem_several_each, spelled_alike
from pipelines.datasets.annotations.labels import LABEL_NAME, NO_LABEL_NAME
from pipelines.datasets.annotations.repeats import first_rows, one_answer_each
from pipelines.datasets.base import Side, as_size, with_margin
from pipelines.datasets.examples import Examples, texts
from pipelines.datasets.layouts.lists import ListDataset
from pipelines.datasets.layouts.rows import Rows
from pipelines.datasets.load_steps import LoadStep, Resize
from pipelines.datasets.photographs import Photographs
from pipelines.io.cells import NUMBER, bad_line

EMPTY_CELLS = {"", "nan", "n/a", "#n/a"}
FLAGS = ["0", "1", "-1", "0.0", "1.0", "-1.0"]


@dataclass(frozen=True, kw_only=True)
class ImageList(ListDataset, Photographs):
    fields: ClassVar = {"image": Kind.INPUT, "label": Kind.LABEL, "path": Kind.TEXT}

    normalization: NormalizationName = "standardize"
    load_size: Side = 256
    crop_size: Side = 224
    mixed_labels: bool = False
    tag_separator: Literal["none"] | None = None
    repeated_images: Literal["keep"] | None = None

    def list_examples(self, root: Path) -> Examples:
        lists = self.lists_in(root)
        table, rows = self.read_lists(root, lists, _check_header, ends_with_a_name=True)
        _refuse_flags(rows)
        names, places = rows.parsed("column_2", np.arange(len(rows)), _label, "")
        table = table.with_columns(label=texts(names)[places])
        if "" in names:  # `check` has noted those lines
            table = table.take(np.flatnonzero(table.columns["label"] != ""))
        if seem_several_each(labels := set(names) - {""}) and not self.tag_separator:
            cause = f"labels such as {max(labels, key=len)!r} look like several in one cell."
            mend = "Use dataset=image_table task=multilabel dataset.train_list=FILE if they are"
            mend += ", or else set dataset.tag_separator=none."
            report(bad_line(f"{cause} {mend}").at(rows.tables[0].path))
        if not self.mixed_labels:
            _refuse_names_among_numbers(table, labels)
        table = spelled_alike(table, "label", self.similar_classes)
        return one_answer_each(table, "label", None if self.repeated_images else first_rows(table))

    def preprocessing(self) -> list[LoadStep]:
        loaded, cropped = as_size(self.load_size), as_size(self.crop_size)
        return [Resize(with_margin(self.asked_size or cropped, loaded, cropped), self.resizing)]

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        return Frame(size=self.asked_size or as_size(self.crop_size), method=self.resizing)


def _check_header(header: list[str]) -> None:
    named = [at for at, name in enumerate(header) if at and LABEL_NAME.fullmatch(name)]
    if 1 not in named and (named or (header[2:] and NO_LABEL_NAME.fullmatch(header[1]))):
        cause = f"column 2 is {header[1]}, and a list has its label there."
        raise bad_line(f"{cause} dataset=image_table chooses columns by their names.")


def _label(cell: str) -> str:
    """A class name, or an integer in its plain spelling."""
    if cell.lower() in EMPTY_CELLS:
        raise ValueError("there is no label after the path. A line is a path, then a label.")
    if not NUMBER.fullmatch(cell):
        return unicodedata.normalize("NFC", cell)
    number = float(cell.replace(",", "."))
    if number < 0 or not number.is_integer() or re.search(r"[1-9][.,]000$", cell):
        cause = f"the label {cell} is not plainly a whole number from 0 up, or a name."
        raise ValueError(f"{cause} For points, use dataset=landmarks.")
    return str(int(number))


def _refuse_flags(rows: Rows) -> None:
    """Later columns are ignored, unless they are one for each class."""
    table = rows.tables[0]
    names = [bool(LABEL_NAME.fullmatch(name)) for name in table.header[1:]]
    if len(table.columns) < 3 or (names[:1] == [True] and sum(names) == 1):
        return
    if all(set(column) <= set(FLAGS) for column in table.columns[1:]):
        sums = sum(np.strings.startswith(column, "1") for column in table.columns[1:])
        if len(table.columns) > 3 or np.all(sums == 1):
            cause = "it has a column of 0 and 1 for each class. dataset=image_table reads those"
            report(bad_line(f"{cause}, under a header.").at(table.path))


def _refuse_names_among_numbers(table: Examples, labels: set[str]) -> None:
    """Else a mistyped number would silently become a class."""
    numbers = set(filter(is_number, labels))
    odd = min(labels - numbers, numbers, key=len)
    for row, label in enumerate(table.columns["label"] if odd else ()):
        if label in odd:
            cause = f"the lists mix class numbers and names, such as {label!r} here."
            report(table.fault(row, f"{cause} If that is meant, set dataset.mixed_labels=true."))
