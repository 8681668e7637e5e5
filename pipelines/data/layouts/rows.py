"""The rows of a dataset's lists or tables, as one."""

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from pipelines.core.errors import (
    MOST_REPORTED,
    DataError,
    UserError,
    missing_extra,
    report,
    suggestion,
)
from pipelines.core.names import some
from pipelines.data.examples import repeated
from pipelines.io.cells import Syntax, bad_line
from pipelines.io.tables import TEXT, Table, read_delimited, read_json_lines

Value = TypeVar("Value")
TABLE_ENDINGS = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
TablesBySplit = Mapping[str | None, Sequence[Path]]  # None is for tables whose names state no split


def read_table(path: Path, syntax: Syntax, max_length: int) -> Table:
    ending = "" if syntax.paths else path.suffix.lower()
    if not syntax.paths and not path.is_file():
        raise DataError("no such file.", kind="missing file", where=path)
    if ending in (".jsonl", ".ndjson", ".json"):
        return read_json_lines(path, max_length)
    if ending not in (".parquet", ".pq"):
        return read_delimited(path, syntax, max_length)
    if not importlib.util.find_spec("pyarrow"):
        raise UserError(missing_extra("Parquet", "tables"))
    from pipelines.io.parquet import read_parquet

    return read_parquet(path)


class Rows:
    """The first table gives the columns. Another may lack some, or spell them in another case.

    A list's columns go by their places, as do those of a table with no header.
    """

    def __init__(self, paths: TablesBySplit, syntax: Syntax, max_length: int) -> None:
        self.unit = syntax.unit
        self.tables = [read_table(p, syntax, max_length) for each in paths.values() for p in each]
        self.counts = [len(table.rows) for table in self.tables]
        self.splits = repeated([split for split, each in paths.items() for _ in each], self.counts)
        self.owners = np.repeat(np.arange(len(self.counts), dtype=np.int32), self.counts)
        self._columns = [self._by_name(table) for table in self.tables]
        self._spellings = [{key.casefold(): key for key in keys} for keys in self._columns]
        self.names = max(map(list, self._columns if syntax.paths else self._columns[:1]), key=len)
        self._distinct: dict[str, tuple[list[str], np.ndarray]] = {}

    def __len__(self) -> int:
        return len(self.owners)

    def column(self, name: str) -> np.ndarray:
        def of(columns: dict[str, np.ndarray], spellings: dict[str, str], count: int) -> np.ndarray:
            if name in columns:
                return columns[name]
            spelled = spellings.get(name.casefold(), "")
            return columns.get(spelled, np.zeros(count, TEXT))

        parts = list(map(of, self._columns, self._spellings, self.counts))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def heading(self, name: str) -> str:
        """Return what the first table's header calls a column, which a list names by position."""
        header = self.tables[0].header
        if self.unit == "line" and name in self.names[: len(header)]:
            return header[self.names.index(name)]
        return name

    def distinct(self, name: str, chosen: np.ndarray) -> tuple[list[str], np.ndarray]:
        """The different cells of these rows, and each row's place among them."""
        if name not in self._distinct:
            seen: dict[str, int] = {}
            found = (seen.setdefault(cell, len(seen)) for cell in self.column(name))
            places = np.fromiter(found, np.int32, len(self))
            self._distinct[name] = list(seen), places
        cells, places = self._distinct[name]
        is_used = np.bincount(places[chosen], minlength=len(cells)) > 0
        used = [cells[at] for at in np.flatnonzero(is_used).tolist()]
        return used, (np.cumsum(is_used) - 1)[places[chosen]]

    def parsed(
        self, name: str, chosen: np.ndarray, parse: Callable[[str], Value], stand_in: Value
    ) -> tuple[list[Value], np.ndarray]:
        """As `distinct`. A cell that `parse` refuses with a ValueError is reported by its rows."""
        cells, places = self.distinct(name, chosen)
        found, causes = [], {}
        for place, cell in enumerate(cells):
            try:
                found.append(parse(cell))
            except ValueError as error:
                found.append(stand_in)
                causes[place] = str(error)
        for at in np.flatnonzero(np.isin(places, list(causes)))[:MOST_REPORTED]:
            report(self.fault(chosen[at], causes[places[at]]))
        return found, places

    def named(self, given: str, key: str) -> str:
        spelled = {name.casefold(): name for name in self.names}.get(given.casefold())
        if given not in self.names and spelled is None:
            hint = suggestion(given, self.names)
            raise UserError(f"dataset.{key}: there is no column {given}.{hint} {self.listing}")
        return given if given in self.names else str(spelled)

    @cached_property
    def places(self) -> tuple[np.ndarray, np.ndarray]:
        starts = [f"{table.path}, {self.unit} " for table in self.tables]
        return repeated(starts, self.counts), np.concatenate([each.rows for each in self.tables])

    def fault(self, row: int, cause: str) -> DataError:
        return bad_line(cause).at("".join(str(each[row]) for each in self.places))

    def reporter(self, chosen: np.ndarray) -> Callable[[int, str], None]:
        """Return a function that reports an error in a row, by its position among the chosen."""
        return lambda position, cause: report(self.fault(chosen[position], cause))

    @property
    def listing(self) -> str:
        return f"{self.tables[0].path} has the columns {some(self.names, 40)}."

    def _by_name(self, table: Table) -> dict[str, np.ndarray]:
        names = table.header if self.unit == "row" else []
        names = names or [f"column_{place + 1}" for place in range(len(table.columns))]
        named = [pair for pair in zip(names, table.columns, strict=True) if pair[0]]
        if len(dict(named)) < len(named):
            raise bad_line("two columns have one name.").at(table.path)
        return dict(named)
