"""A table that names or holds the images, with their classes, tags or values."""

from dataclasses import dataclass, replace

import numpy as np

from pipelines.core import Kind, UserError
from pipelines.core.names import some
from pipelines.data.dataset import Fields
from pipelines.data.examples import Examples, relative
from pipelines.data.families import CroppedPhotographs
from pipelines.data.index import FileIndex
from pipelines.data.labels import cells
from pipelines.data.labels.columns import LabelSettings, with_labels
from pipelines.data.layouts.other_tables import account_for_other_tables
from pipelines.data.layouts.tables import TableLayout, TableSettings, find_tables
from pipelines.data.reader import Reader
from pipelines.data.splits.stated import SplitRows, Splitter, without_unlabelled


@dataclass(frozen=True, kw_only=True)
class ImageTable(CroppedPhotographs, TableSettings, LabelSettings):
    """conf/dataset/image_table.yaml explains the settings."""

    label_field: cells.LabelField = "label"

    @property
    def fields(self) -> Fields:
        kind = Kind.LABEL if self.label_field == "label" else Kind.VALUE
        return {"image": Kind.INPUT, self.label_field: kind, "path": Kind.TEXT}

    def build_reader(self) -> Reader:
        return TableReader(self)


@dataclass(frozen=True)
class TableReader(Reader):
    dataset: ImageTable

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        dataset, field = self.dataset, self.dataset.label_field
        table = TableLayout(index, find_tables(index, dataset), dataset)
        stated = table.stated_splits(splitter.is_lenient)
        columns = self._label_columns(table, stated)
        is_labelled = cells.has_label(table.rows, columns)
        # An unlabelled test table is left out first, as its images may not even be there.
        chosen = without_unlabelled(
            stated, is_labelled, lambda row: table.rows.fault(row, "").where
        )
        listing = replace(table.listing(stated, chosen), is_labelled=is_labelled[chosen])
        examples, rows = splitter.split(listing)
        layout = f"{examples.layout}; {field} from {some(columns, 10) or 'none'}"
        if table.split_column:
            layout += f"; splits from {table.split_column}"
        examples = replace(examples, layout=layout)
        if not columns:
            return examples
        first = relative(table.rows.tables[0].path, index.root)
        remedy = f"To read both, set 'dataset.train_list=[{first},OTHER]'."
        chosen_by = "dataset.train_list" if dataset.train_list else None
        used = [table.image_column, *columns]
        account_for_other_tables(index, table.rows, used, examples, chosen_by, remedy)
        return with_labels(SplitRows(examples, chosen[rows]), table.rows, columns, field, dataset)

    def _label_columns(self, table: TableLayout, stated: np.ndarray) -> list[str]:
        """Return the columns to learn, which may be none for classes."""
        rows, field, columns = table.rows, self.dataset.label_field, table.label_columns
        train = np.flatnonzero((stated != "val") & (stated != "test"))
        if not len(train):
            raise UserError(f"No row of {rows.tables[0].path} is in train.")
        if self.dataset.label_column is None:
            candidates = [name for name in table.free if name not in table.embedded]
            columns = cells.label_columns(rows, candidates, field, train)
        if not columns and field != "label":
            raise UserError(f"{rows.listing} None is left to learn. Set dataset.label_column.")
        return columns
