"""The image_table dataset: a table that names or holds images, with classes, tags or values."""

from dataclasses import dataclass, replace

import numpy as np

from pipelines.core import Kind, UserError
from pipelines.core.names import SPLITS, format_list
from pipelines.data.dataset import Fields
from pipelines.data.examples import Examples, to_relative_path
from pipelines.data.families import CroppedPhotographs
from pipelines.data.formats.files import ToolSettings
from pipelines.data.formats.image_labels import ExportedLabels, find_exported_labels
from pipelines.data.index import FileIndex
from pipelines.data.labels import cells
from pipelines.data.labels.columns import LabelSettings, add_labels
from pipelines.data.layouts.other_tables import account_for_other_tables
from pipelines.data.layouts.tables import TableLayout, TableSettings, detect_tables, find_tables
from pipelines.data.reader import Reader
from pipelines.data.splits.predefined import SplitRows, Splitter, drop_unlabelled_splits

# These settings do not apply to an annotation tool's export.
TABLE_KEYS = ("val_list", "test_list", "image_root", "image_column", "label_column", "split_column")


@dataclass(frozen=True, kw_only=True)
class ImageTable(CroppedPhotographs, TableSettings, LabelSettings, ToolSettings):
    """Images with classes, tags or values, from a CSV, TSV, JSON Lines or Parquet table.

    conf/dataset/image_table.yaml explains the settings.
    """

    label_field: cells.LabelField = "label"

    @property
    def fields(self) -> Fields:
        """The image, its path, and the class, tags or values that `label_field` names."""
        label_kind = Kind.LABEL if self.label_field == "label" else Kind.VALUE
        return {"image": Kind.INPUT, self.label_field: label_kind, "path": Kind.TEXT}

    def build_reader(self) -> Reader:
        """Return the reader of the tables of images and labels."""
        return TableReader(self)


@dataclass(frozen=True)
class TableReader(Reader):
    """Reads the root's tables, and finds the image, label and split columns that are not set."""

    dataset: ImageTable

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        """Return the examples in the tables, with their labels, groups and splits."""
        dataset = self.dataset
        export = self._find_export(index, splitter)
        if export:
            index.leftovers.note_unused_settings(dataset, TABLE_KEYS, export.title)
            return export.list_examples(splitter, dataset.label_field, dataset)

        index.leftovers.note_unused_settings(dataset, ["disagreements"], "a table")
        table = TableLayout(index, find_tables(index, dataset), dataset)
        predefined_splits = table.read_predefined_splits(splitter.is_lenient)
        label_columns = self._choose_label_columns(table, predefined_splits, splitter.is_joined)
        is_labelled = cells.has_label(table.rows, label_columns)

        # An unlabelled test table is left out first, because its images may not even exist.
        used_rows = drop_unlabelled_splits(
            predefined_splits, is_labelled, lambda row: table.rows.make_error(row, "").where
        )
        listing = table.list_rows(predefined_splits, used_rows)
        examples, rows = splitter.split(replace(listing, is_labelled=is_labelled[used_rows]))

        # The log shows which columns were used.
        column_names = format_list(label_columns, 10) or "none"
        description = f"{examples.layout}; {dataset.label_field} from {column_names}"
        if table.split_column:
            description += f"; splits from {table.split_column}"
        examples = replace(examples, layout=description)
        if not label_columns:
            return examples

        self._check_other_tables(index, table, label_columns, examples)
        split_rows = SplitRows(examples, used_rows[rows])
        return add_labels(split_rows, table.rows, label_columns, dataset.label_field, dataset)

    def _find_export(self, index: FileIndex, splitter: Splitter) -> ExportedLabels | None:
        """Return the labels in an export of Label Studio or CVAT, if the root has one to read.

        Raise UserError if it has a table too.
        """
        dataset = self.dataset
        if dataset.train_list or dataset.label_field == "value":
            return None

        tables = [path for paths in detect_tables(index, list(SPLITS)).values() for path in paths]
        if tables and splitter.is_lenient:  # A run of 0.4.0 or earlier read only its tables.
            return None
        if tables:  # The images of a long table are not listed.
            paths = index.list_other_files(index.root)
        else:
            paths = [index.root / name for name in index.non_image_files]
        export = find_exported_labels(index, dataset, paths)
        if export and tables:
            table = to_relative_path(tables[0], index.root)
            raise UserError(
                f"{index.root} has the table {table}, and also labels in {export.file}. Name the "
                f"one not to read, as in dataset.leave_out={table}."
            )
        return export

    def _choose_label_columns(
        self, table: TableLayout, predefined_splits: np.ndarray, is_joined: bool
    ) -> list[str]:
        """Return the names of the label columns: those in dataset.label_column, or detected ones.

        With none, the images are unlabelled. Raise UserError then if the task needs tags or values.
        """
        rows = table.rows
        label_field = self.dataset.label_field
        label_columns = table.label_columns
        train_rows = np.flatnonzero((predefined_splits != "val") & (predefined_splits != "test"))
        if not len(train_rows) and is_joined:
            train_rows = np.arange(len(rows))
        if not len(train_rows):
            raise UserError(f"No row of {rows.tables[0].path} is in the train split.")

        if self.dataset.label_column is None:
            candidates = [
                name for name in table.unused_columns if name not in table.embedded_columns
            ]
            label_columns = cells.find_label_columns(rows, candidates, label_field, train_rows)
        if not label_columns and label_field != "label":
            raise UserError(
                f"{rows.columns_description} No column is left to use as the label. "
                "Set dataset.label_column."
            )
        return label_columns

    def _check_other_tables(
        self, index: FileIndex, table: TableLayout, label_columns: list[str], examples: Examples
    ) -> None:
        """Report any other table in the root that has the same columns and labels more images."""
        first_table = to_relative_path(table.rows.tables[0].path, index.root)
        remedy = f"To read both, set 'dataset.train_list=[{first_table},OTHER]'."
        table_setting = "dataset.train_list" if self.dataset.train_list else None
        used_columns = [table.image_column, *label_columns]
        account_for_other_tables(index, table.rows, used_columns, examples, table_setting, remedy)
