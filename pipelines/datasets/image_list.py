"""Lists of a path and a class."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from pipelines.core.errors import DataError, report, warn
from pipelines.core.fields import Kind
from pipelines.core.schema import Size
from pipelines.datasets.base import Side, as_size
from pipelines.datasets.classes import is_number, seem_several_each
from pipelines.datasets.listed import ListedDataset, Listing
from pipelines.datasets.load_steps import LoadStep, Resize
from pipelines.datasets.photographs import Photographs
from pipelines.datasets.source import Example, Source
from pipelines.formats import list_values
from pipelines.formats.list_headers import LabelColumns
from pipelines.formats.lists import ListReader
from pipelines.transforms.framing import Frame


@dataclass(frozen=True, kw_only=True)
class ImageList(ListedDataset, Photographs):
    fields: ClassVar = {"image": Kind.INPUT, "label": Kind.LABEL, "path": Kind.TEXT}

    load_size: Side = 256
    crop_size: Side = 224
    mixed_labels: bool = False

    def read(self, root: Path) -> dict[str, Source]:
        splits = super().read(root)
        if not self.mixed_labels:
            _refuse_names_among_numbers(list(splits.values()))
        return splits

    def read_lists(self, reader: ListReader, lists: list[Path]) -> Source:
        columns = LabelColumns()
        if self.reading_rules == 1:
            listing = Listing(reader, lists, list_values.label, list_values.check_label_header)
        else:
            listing = Listing(reader, lists, columns.label, columns.check_header)
            self._refuse_several_labels(columns, set(listing.values), lists[0])

        def load(number: int) -> Example:
            return self.load_photograph(listing.file(number))

        source = listing.source(load)
        labels = {"label": np.array(listing.values, object)}
        return replace(
            source,
            columns=source.columns | labels,
            encoded=lambda number: self.decoder.content(listing.file(number)),
        )

    def _refuse_several_labels(self, columns: LabelColumns, labels: set[str], path: Path) -> None:
        if columns.are_flags:
            cause = "it has a column of 0 and 1 for each class. dataset=image_table reads those"
            report(DataError(f"{cause}, under a header.", kind="bad line", where=path))
        elif seem_several_each(labels):
            cause = f"labels such as {max(labels, key=len)!r} look like several in one cell."
            mend = "If so, use dataset=image_table task=multilabel."
            warn(f"{cause} {mend}", kind="several labels", where=path)

    def preprocessing(self) -> list[LoadStep]:
        return [Resize(as_size(self.load_size), self.bilinear)]

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        return Frame(size=as_size(self.crop_size), method=self.bilinear)


def _refuse_names_among_numbers(sources: list[Source]) -> None:
    """Else a mistyped number would silently become a class."""
    labels = set(itertools.chain(*(source.columns["label"] for source in sources)))
    numbers = set(filter(is_number, labels))
    odd = min(labels - numbers, numbers, key=len)
    if not odd:
        return
    cause = (
        "the lists mix class numbers and names, such as {!r} here. "
        "If that is meant, set dataset.mixed_labels=true."
    )
    for source in sources:
        for row, label in enumerate(source.columns["label"]):
            if label in odd:
                report(DataError(cause.format(label), kind="bad line", where=source.place(row)))
