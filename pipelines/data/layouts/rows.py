"""`Rows`, which presents all of a dataset's lists or tables as one table of text cells."""

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from pipelines.core.errors import (
    MAX_REPORTED_ERRORS,
    DataError,
    UserError,
    describe_missing_extra,
    format_suggestion,
    report,
)
from pipelines.core.names import format_list
from pipelines.data.examples import repeat_values
from pipelines.io.cells import Syntax, make_bad_line_error
from pipelines.io.tables import TEXT, Table, read_delimited, read_json_lines

Value = TypeVar("Value")
TABLE_ENDINGS = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
# The key None is for tables whose file names do not name a split.
TablesBySplit = Mapping[str | None, Sequence[Path]]


def read_table(path: Path, syntax: Syntax, max_line_length: int) -> Table:
    """Read a list or a table. A table's extension selects delimited text, JSON Lines or Parquet."""
    if syntax.path_count:  # A list is delimited text, whatever its extension.
        return read_delimited(path, syntax, max_line_length)
    if not path.is_file():
        raise DataError("no such file.", kind="missing file", where=path)

    extension = path.suffix.lower()
    if extension in (".jsonl", ".ndjson", ".json"):
        return read_json_lines(path, max_line_length)
    if extension in (".parquet", ".pq"):
        if not importlib.util.find_spec("pyarrow"):
            raise UserError(describe_missing_extra("Parquet", "tables"))
        from pipelines.io.parquet import read_parquet

        return read_parquet(path)
    return read_delimited(path, syntax, max_line_length)


class Rows:
    """The rows of several lists or tables, concatenated. Every cell is text.

    The first table defines the columns. Later tables may lack some, or spell them in another case.
    The columns of a list, or of a table with no header, are called column_1, column_2 and so on.
    """

    def __init__(self, paths: TablesBySplit, syntax: Syntax, max_line_length: int) -> None:
        """Read the tables or lists of every split, as one sequence of rows."""
        self.unit = syntax.unit  # "line" for lists, and "row" for tables
        self.tables = [
            read_table(path, syntax, max_line_length)
            for split_paths in paths.values()
            for path in split_paths
        ]
        self.counts = [len(table.row_numbers) for table in self.tables]

        # For each row: the split in its table's file name or None, and its table's index.
        table_splits = [split for split, split_paths in paths.items() for _ in split_paths]
        self.splits = repeat_values(table_splits, self.counts)
        self.table_indices = np.repeat(np.arange(len(self.counts), dtype=np.int32), self.counts)

        # For each table: its columns by name, and those names by their case-folded form.
        self._columns = [self._name_columns(table) for table in self.tables]
        self._spellings = [{name.casefold(): name for name in names} for names in self._columns]

        # The column names. Lists have as many columns as the widest of them.
        names_by_table = [list(columns) for columns in self._columns]
        self.names = max(names_by_table, key=len) if syntax.path_count else names_by_table[0]
        self._distinct_cache: dict[str, tuple[list[str], np.ndarray]] = {}

    def __len__(self) -> int:
        """Return the number of rows in all tables."""
        return len(self.table_indices)

    def get_column(self, name: str) -> np.ndarray:
        """Return a column's cells in all rows, with "" for the rows of a table that lacks it."""
        parts = []
        for columns, spellings, count in zip(
            self._columns, self._spellings, self.counts, strict=True
        ):
            if name in columns:
                parts.append(columns[name])
            elif name.casefold() in spellings:
                parts.append(columns[spellings[name.casefold()]])
            else:
                parts.append(np.zeros(count, TEXT))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def get_heading(self, name: str) -> str:
        """Return a column's title in the first file's header, which for a list is not its name."""
        header = self.tables[0].header
        if self.unit == "line" and name in self.names[: len(header)]:
            return header[self.names.index(name)]
        return name

    def find_distinct_cells(
        self, name: str, row_indices: np.ndarray
    ) -> tuple[list[str], np.ndarray]:
        """Return a column's distinct cells in these rows, and each row's index among them."""
        if name not in self._distinct_cache:
            index_by_cell: dict[str, int] = {}
            indices = (
                index_by_cell.setdefault(cell, len(index_by_cell)) for cell in self.get_column(name)
            )
            all_indices = np.fromiter(indices, np.int32, len(self))
            self._distinct_cache[name] = list(index_by_cell), all_indices
        all_cells, all_indices = self._distinct_cache[name]

        cell_indices = all_indices[row_indices]
        is_used = np.bincount(cell_indices, minlength=len(all_cells)) > 0
        used_cells = [all_cells[index] for index in np.flatnonzero(is_used).tolist()]
        new_indices = np.cumsum(is_used) - 1
        return used_cells, new_indices[cell_indices]

    def parse_column(
        self, name: str, row_indices: np.ndarray, parse: Callable[[str], Value], fallback: Value
    ) -> tuple[list[Value], np.ndarray]:
        """Parse a column's distinct cells in these rows. Return the values and each row's index.

        If `parse` raises a `ValueError`, each row with that cell is reported and gets `fallback`.
        """
        cells, cell_indices = self.find_distinct_cells(name, row_indices)
        values = []
        causes = {}
        for cell_index, cell in enumerate(cells):
            try:
                values.append(parse(cell))
            except ValueError as error:
                values.append(fallback)
                causes[cell_index] = str(error)

        bad_positions = np.flatnonzero(np.isin(cell_indices, list(causes)))
        for position in bad_positions[:MAX_REPORTED_ERRORS]:
            report(self.make_error(row_indices[position], causes[cell_indices[position]]))
        return values, cell_indices

    def resolve_column(self, name: str, setting: str) -> str:
        """Return the column with this name in any case, or raise an error about `setting`."""
        if name in self.names:
            return name
        spellings = {column.casefold(): column for column in self.names}
        if name.casefold() in spellings:
            return spellings[name.casefold()]
        hint = format_suggestion(name, self.names)
        raise UserError(
            f"dataset.{setting}: there is no column {name}.{hint} {self.columns_description}"
        )

    @cached_property
    def locations(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's location for messages, in two parts such as "train.csv, row " and 7."""
        prefixes = [f"{table.path}, {self.unit} " for table in self.tables]
        numbers = np.concatenate([table.row_numbers for table in self.tables])
        return repeat_values(prefixes, self.counts), numbers

    def get_location(self, row: int) -> str:
        """Return a row's location for a message, such as "train.csv, row 7"."""
        prefixes, numbers = self.locations
        return str(prefixes[row]) + str(numbers[row])

    def make_error(self, row: int, cause: str) -> DataError:
        """Return a `DataError` with a row's file and line, for the caller to raise or report."""
        return make_bad_line_error(cause).with_location(self.get_location(row))

    def make_error_reporter(self, row_indices: np.ndarray) -> Callable[[int, str], None]:
        """Return a function that reports a row's error, given its position in `row_indices`."""

        def report_error(position: int, cause: str) -> None:
            """Report an error at the table row with this position among the selected rows."""
            report(self.make_error(row_indices[position], cause))

        return report_error

    @property
    def columns_description(self) -> str:
        """A sentence for error messages that lists the first table's columns."""
        return f"{self.tables[0].path} has the columns {format_list(self.names, 40)}."

    def _name_columns(self, table: Table) -> dict[str, np.ndarray]:
        """Return a table's columns by name, without unnamed ones. A repeated name is an error."""
        if self.unit == "row" and table.header:
            names = table.header
        else:
            names = [f"column_{position + 1}" for position in range(len(table.columns))]

        columns = {}
        for name, column in zip(names, table.columns, strict=True):
            if name in columns:
                error = make_bad_line_error("two columns have the same name.")
                raise error.with_location(table.path)
            if name:
                columns[name] = column
        return columns
