"""CSV, TSV, JSON Lines and Parquet as columns of text, so that no id or class is guessed at."""

import csv
import itertools
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pipelines.core.errors import DataError, report
from pipelines.formats.folders import EXTENSIONS
from pipelines.formats.text import read_lines

DELIMITERS = (",", ";", "\t", "|")
LINES_LOOKED_AT = 200
ITEM_SEPARATOR = "\x1f"  # between the items of a cell that was stored as a list


@dataclass(frozen=True)
class Table:
    path: Path
    columns: dict[str, Any]  # Arrow arrays of text, with "" for an empty cell
    rows: np.ndarray  # each one's number, as an editor or a spreadsheet shows it
    class_names: dict[str, list[str]] = field(default_factory=dict)  # where the file states them
    embedded: Sequence[str] = ()  # columns that hold images; their text is the images' names


def read_csv(path: Path, delimiter: str | None) -> Table:
    start = list(itertools.islice(read_lines(path), LINES_LOOKED_AT))
    if not start:
        raise DataError("it has no rows.", kind="bad line", where=path)
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        head = list(itertools.islice(file, start[-1][0]))
    delimiter = delimiter or max(DELIMITERS, key=lambda each: _agreement(head, each))
    skipped, names = _header(head, delimiter, path)
    passed: list[int] = []
    faults: list[DataError] = []

    def on_odd_row(row: Any) -> str:
        passed.append(row.number)
        if row.text.strip(f'{delimiter} \t"\x1a') and not row.text.lstrip('" ').startswith("#"):
            cause = f"it has {row.actual_columns} cells, not {len(names)}: {row.text[:60]}"
            faults.append(DataError(cause, kind="bad line", where=f"{path}, row {row.number}"))
        return "skip"

    keys = list(map(str, range(len(names))))
    try:
        found = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(skip_rows=skipped, column_names=keys, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_odd_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid as error:
        list(read_lines(path))  # which names a line that is not UTF-8
        raise DataError(f"not a table ({error}).", kind="bad line", where=path) from error
    for fault in faults:
        report(fault)
    rows = np.arange(1, skipped + len(found) + len(passed) + 1)
    rows = np.delete(rows, [*range(skipped), *(number - 1 for number in passed)])
    cells = list(map(_tidied, found.columns))
    filled = [pc.not_equal(column, "").to_numpy() for column in cells]
    is_remark = pc.starts_with(cells[0], "#").to_numpy() & ~np.any(filled[1:], axis=0)
    kept = np.any(filled, axis=0) & ~(is_remark & (len(cells) > 1))
    named = [(name, column) for name, column in zip(names, cells, strict=True) if name]
    if len(dict(named)) < len(named):
        raise DataError("two columns have one name.", kind="bad line", where=path)
    return Table(path, {name: column.filter(kept) for name, column in named}, rows[kept])


def read_json_lines(path: Path) -> Table:
    """By Python's reader, which can leave numbers as they are spelled."""
    columns: dict[str, list[str]] = {}
    rows: list[int] = []
    parse = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode
    for number, line in read_lines(path):
        try:
            cells = parse(line).items()
        except (ValueError, AttributeError) as error:
            report(
                DataError(
                    f"not a JSON object ({error}).", kind="bad line", where=f"{path}, row {number}"
                )
            )
            continue
        for name, value in cells:
            column = columns.setdefault(name, [])
            column += [""] * (len(rows) - len(column)) + [_as_text(value)]
        rows.append(number)
    padded = {name: cells + [""] * (len(rows) - len(cells)) for name, cells in columns.items()}
    texts = {
        name: pa.chunked_array([pa.array(cells, pa.string())]) for name, cells in padded.items()
    }
    return Table(path, texts, np.array(rows, int))


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return "".join(f"{_as_text(item)}{ITEM_SEPARATOR}" for item in value) or ITEM_SEPARATOR
    return "" if value is None else str(value).strip()


def _tidied(column: Any) -> Any:
    """A space before an opening quote leaves the quotes in the cell."""
    column = pc.utf8_trim(column, " \t\xa0\ufeff\r\n")
    if pc.any(pc.starts_with(column, '"')).as_py():
        column = pc.replace_substring_regex(column, r'^"([^"]*)"$', r"\1")
    return column


def _split(lines: list[str], delimiter: str) -> list[list[str]]:
    rows = (
        next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []) for line in lines
    )
    return [[cell.strip() for cell in row] for row in rows]


def _agreement(lines: list[str], delimiter: str) -> tuple[int, int]:
    """How many lines it cuts into the same number of cells, and that number."""
    widths = Counter(len(row) for row in _split(lines, delimiter) if len(row) > 1)
    width, count = max(widths.items(), key=lambda pair: pair[::-1], default=(1, 0))
    return (count, width) if 2 * count >= sum(map(bool, map(str.strip, lines))) else (0, 0)


def _header(lines: list[str], delimiter: str, path: Path) -> tuple[int, list[str]]:
    """How many lines come before the rows, and the columns' names. Titles are passed over."""
    rows = _split(lines, delimiter)
    width = _agreement(lines, delimiter)[1] or 1
    usual = Counter(sum(map(bool, row)) for row in rows if any(row)).most_common(1)[0][0]
    for number, row in enumerate(rows):
        if len(row) == width and sum(map(bool, row)) >= max(min(usual, 2), usual - 1):
            if any(cell.lower().endswith(EXTENSIONS) for cell in row):  # so there is no header
                return number, [f"column_{place}" for place in range(1, width + 1)]
            return number + 1, row
    raise DataError("no row can be its header. See dataset.delimiter.", kind="bad line", where=path)
