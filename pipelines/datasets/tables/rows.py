"""The rows of several tables, as one."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.core.errors import DataError, UserError, suggestion
from pipelines.datasets.shards import Shards
from pipelines.formats.parquet import read_parquet
from pipelines.formats.tables import Table, read_csv, read_json_lines


def read_table(path: Path, delimiter: str | None) -> Table:
    if not path.is_file():
        raise DataError("no such file.", kind="missing file", where=path)
    if path.suffix.lower() in (".parquet", ".pq"):
        return read_parquet(path)
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        return read_json_lines(path)
    return read_csv(path, delimiter)


class Rows:
    """The first table gives the columns. Another may lack some, or spell them in another case."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self.tables = tables
        self.files = Shards([each.path for each in tables], [len(each.rows) for each in tables])
        self.count = self.files.count
        self.names = list(tables[0].columns)

    def column(self, name: str) -> Any:
        def of(table: Table) -> list[Any]:
            spelled = {key.casefold(): key for key in table.columns}.get(name.casefold())
            found = table.columns.get(name if name in table.columns else spelled or "")
            return [pa.repeat("", len(table.rows))] if found is None else found.chunks

        return pa.chunked_array(
            [chunk for table in self.tables for chunk in of(table)], pa.string()
        )

    def distinct(self, name: str, rows: np.ndarray | None = None) -> tuple[list[str], np.ndarray]:
        """The different cells, and each row's place among them."""
        column = self.column(name) if rows is None else self.column(name).take(rows)
        values = pc.unique(column)
        return values.to_pylist(), pc.index_in(column, values).to_numpy()

    def named(self, given: str, key: str) -> str:
        spelled = {name.casefold(): name for name in self.names}.get(given.casefold())
        if given not in self.names and spelled is None:
            hint = suggestion(given, self.names)
            raise UserError(f"dataset.{key}: there is no column {given}.{hint} {self.listing}")
        return given if given in self.names else str(spelled)

    def free_cells(self) -> None:
        """A row can still be named in a message."""
        for table in self.tables:
            table.columns.clear()
        self.free_scratch()

    def free_scratch(self) -> None:
        """Arrow keeps freed memory for itself, where Python's strings cannot use it."""
        pa.default_memory_pool().release_unused()

    def where(self, number: int) -> str:
        file, row = self.files.locate(int(number))
        return f"{self.tables[file].path}, row {self.tables[file].rows[row]}"

    def fault(self, number: int, cause: str) -> DataError:
        return DataError(cause, kind="bad line", where=self.where(number))

    @cached_property
    def listing(self) -> str:
        more = f" and {len(self.names) - 40} more" if len(self.names) > 40 else ""
        return f"{self.tables[0].path} has the columns {', '.join(self.names[:40])}{more}."
