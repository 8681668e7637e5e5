"""Reading lists, CSV, TSV and JSON Lines as columns of text.

Every cell stays text, so that an id or a class such as 007 is never changed by a guess at its type.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipelines.core.errors import DataError, count_collected_errors, report
from pipelines.io.cells import Syntax, make_bad_line_error
from pipelines.io.text import read_lines, read_raw_lines

TEXT = np.dtypes.StringDType()
DETECTION_LINES = 200  # The syntax is detected from this many lines.
CHARACTERS_PER_BLOCK = 1 << 20
MAX_COLUMNS = 20_000
MAX_PADDING_CELLS = 1 << 24  # A table may have this many more cells than its file has bytes.
ITEM_SEPARATOR = "\x1f"  # It follows each item of a cell that was stored as a list.


@dataclass(frozen=True)
class Table:
    """The content of one list or table file, as an array of text for each column."""

    path: Path
    header: list[str]  # This is empty if the file has no header.
    columns: list[np.ndarray]  # An empty cell is "", and so is a cell that a short line lacks.
    row_numbers: np.ndarray  # Each row's number, as an editor or a spreadsheet shows it.
    delimiter: str = ""
    header_row: int = 0
    # The class names of each column for which the file gives them.
    class_names: dict[str, list[str]] = field(default_factory=dict)
    # The columns that hold images. Their text is the images' names.
    embedded_columns: Sequence[str] = ()


class _Block(NamedTuple):
    """Some consecutive rows of a table."""

    row_numbers: np.ndarray
    columns: list[np.ndarray]


def read_delimited(path: Path, syntax: Syntax, max_length: int) -> Table:
    """Read a list, a CSV file or a TSV file, and detect its separator and its header.

    Blank lines and comments are skipped. Each bad line is passed to `report`, and is left out.
    """
    earlier_error_count = count_collected_errors()
    lines = read_raw_lines(path, max_length)
    first_lines = _take_first_lines(lines, syntax)
    try:
        syntax, header, header_row, lines_to_skip = syntax.detect(first_lines)
    except DataError as error:
        raise error.with_location(path) from None

    data_lines = chain(first_lines[lines_to_skip:], lines)
    blocks = _parse_blocks(path, syntax, data_lines, lines_to_skip)

    width = max([syntax.width, *(len(block.columns) for block in blocks)])
    row_numbers = np.concatenate([np.zeros(0, int), *(block.row_numbers for block in blocks)])
    _check_table_size(path, width, len(row_numbers))
    columns = [_concatenate_column(blocks, index) for index in range(width)]

    has_content = np.any([column != "" for column in columns], axis=0)
    if not has_content.all():
        row_numbers = row_numbers[has_content]
        columns = [column[has_content] for column in columns]
    if not len(row_numbers) and not header and count_collected_errors() == earlier_error_count:
        report(make_bad_line_error("no line names an image.").with_location(path))
    return Table(path, header, columns, row_numbers, syntax.separator, header_row)


def read_json_lines(path: Path, max_length: int) -> Table:
    """Read a JSON Lines file as a table with a column for each key. Bad lines go to `report`.

    This uses Python's own parser, which can keep numbers exactly as they are written.
    """
    cells_by_column: dict[str, list[str]] = {}
    row_numbers: list[int] = []
    parse = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode
    for number, line in read_lines(path, max_length):
        try:
            cells = [(name, _to_text(value)) for name, value in parse(line).items()]
        except (ValueError, AttributeError, RecursionError) as error:
            location = f"{path}, row {number}"
            report(make_bad_line_error(f"not a JSON object ({error}).").with_location(location))
            continue

        for name, text in cells:
            column = cells_by_column.setdefault(name, [])
            column += [""] * (len(row_numbers) - len(column))  # Earlier rows may lack this key.
            column.append(text)
        row_numbers.append(number)
        _check_table_size(path, len(cells_by_column), len(row_numbers))

    columns = [
        np.array(column + [""] * (len(row_numbers) - len(column)), TEXT)
        for column in cells_by_column.values()
    ]
    return Table(path, list(cells_by_column), columns, np.array(row_numbers, int))


def _take_first_lines(lines: Iterator[str], syntax: Syntax) -> list[str]:
    """Take enough lines from a file to detect its syntax, even if a long comment comes first."""
    first_lines = list(islice(lines, DETECTION_LINES))
    while not any(map(syntax.is_content, first_lines[-DETECTION_LINES:])):
        more_lines = list(islice(lines, DETECTION_LINES))
        if not more_lines:
            break
        first_lines += more_lines
    return first_lines


def _parse_blocks(
    path: Path, syntax: Syntax, lines: Iterator[str], lines_skipped: int
) -> list[_Block]:
    """Split the data lines of a file into cells, block by block, and report the bad lines.

    Only one block's cells are Python strings at a time, which saves memory.
    """
    blocks = []
    last_number = lines_skipped
    for block_lines in _group_lines(lines):
        columns = syntax.split_plain_lines(block_lines)
        if columns:
            row_numbers = list(range(last_number + 1, last_number + len(block_lines) + 1))
            last_number += len(block_lines)
        else:
            row_numbers = []
            rows = []
            remaining_lines = iter(block_lines)
            for line in remaining_lines:
                last_number += 1
                try:
                    if syntax.is_content(line):
                        # A quoted cell may continue in later lines, even past this block.
                        rows.append(syntax.split_line(line, chain(remaining_lines, lines)))
                        row_numbers.append(last_number)
                except DataError as error:
                    report(error.with_location(f"{path}, {syntax.unit} {last_number}"))
            _check_table_size(path, max(map(len, rows), default=0), len(rows))
            columns = list(zip_longest(*rows, fillvalue=""))

        _check_table_size(path, len(columns), len(row_numbers))
        arrays = [np.strings.strip(np.array(column, TEXT)) for column in columns]
        blocks.append(_Block(np.array(row_numbers, int), arrays))
    return blocks


def _check_table_size(path: Path, width: int, row_count: int) -> None:
    """Raise a `DataError` if a table has too many columns, or would be mostly padding.

    Every row is padded to the widest, so one very long line could fill the memory.
    """
    cell_count = width * row_count
    # The first comparison saves a call to `stat` for each row of a small table.
    is_mostly_padding = (
        cell_count > MAX_PADDING_CELLS and cell_count > MAX_PADDING_CELLS + path.stat().st_size
    )
    if width > MAX_COLUMNS or is_mostly_padding:
        cause = f"a line has {width:,} cells, which is too many. Lines may have been joined."
        raise DataError(cause, kind="over a limit", where=path)


def _group_lines(lines: Iterator[str]) -> Iterator[list[str]]:
    """Yield lists of lines with about `CHARACTERS_PER_BLOCK` characters, judged by their first."""
    for first_line in lines:
        yield [first_line, *islice(lines, CHARACTERS_PER_BLOCK // max(len(first_line), 64))]


def _concatenate_column(blocks: list[_Block], index: int) -> np.ndarray:
    """Return one column of all the blocks, with empty cells for a block that has fewer columns."""
    parts: list[np.ndarray] = [np.zeros(0, TEXT)]
    for block in blocks:
        if index < len(block.columns):
            parts.append(block.columns[index])
        else:
            parts.append(np.zeros(len(block.row_numbers), TEXT))
    return np.concatenate(parts)


def _to_text(value: object) -> str:
    """Return a JSON value as a cell: "" for null, and `ITEM_SEPARATOR` after a list's items."""
    if isinstance(value, list):
        if not value:
            return ITEM_SEPARATOR
        return "".join(f"{_to_text(item)}{ITEM_SEPARATOR}" for item in value)
    if isinstance(value, dict):
        return json.dumps(value)
    return "" if value is None else str(value).strip()
