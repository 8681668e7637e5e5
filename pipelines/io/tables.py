"""Lists, CSV, TSV and JSON Lines as columns of text, so that no id or class is guessed at."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np

from pipelines.core.errors import DataError, faults_so_far, report
from pipelines.io.cells import Syntax, bad_line
from pipelines.io.text import all_lines, read_lines

TEXT = np.dtypes.StringDType()
LINES_LOOKED_AT = 200
CHARACTERS_AT_ONCE = 1 << 20
MOST_COLUMNS = 20_000
MOST_PADDING = 1 << 24  # empty cells, beyond one for each character of the file
ITEM_SEPARATOR = "\x1f"  # between the items of a cell that was stored as a list


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]  # empty where there is none
    columns: list[np.ndarray]  # with "" for an empty cell, and for those that a short line lacks
    rows: np.ndarray  # each one's number, as an editor or a spreadsheet shows it
    delimiter: str = ""
    header_row: int = 0
    class_names: dict[str, list[str]] = field(default_factory=dict)  # where the file states them
    embedded: Sequence[str] = ()  # columns that hold images; their text is the images' names


def read_delimited(path: Path, syntax: Syntax, max_length: int) -> Table:
    earlier_faults, lines = faults_so_far(), all_lines(path, max_length)
    head = list(islice(lines, LINES_LOOKED_AT))
    while not any(map(syntax.is_content, head[-LINES_LOOKED_AT:])):  # a long comment, perhaps
        if not (more := list(islice(lines, LINES_LOOKED_AT))):
            break
        head += more
    try:
        syntax, header, header_row, done = syntax.fitted(head)
    except DataError as fault:
        raise fault.at(path) from None
    lines, parts = chain(head[done:], lines), []
    for block in _in_blocks(lines):
        if columns := syntax.plain_columns(block):
            numbers = list(range(done + 1, done + len(block) + 1))
            done += len(block)
        else:
            numbers, rows, left = [], [], iter(block)
            for line in left:
                done += 1
                try:
                    if syntax.is_content(line):
                        rows.append(syntax.cells(line, chain(left, lines)))
                        numbers.append(done)
                except DataError as fault:
                    report(fault.at(f"{path}, {syntax.unit} {done}"))
            _require_size(path, max(map(len, rows), default=0), len(rows))
            columns = list(zip_longest(*rows, fillvalue=""))
        _require_size(path, len(columns), len(numbers))
        cells = [np.strings.strip(np.array(column, TEXT)) for column in columns]
        parts.append((np.array(numbers, int), cells))
    width = max([syntax.width, *(len(cells) for _, cells in parts)])
    rows_found = np.concatenate([np.zeros(0, int), *(each for each, _ in parts)])
    _require_size(path, width, len(rows_found))
    joined = [_joined(parts, at) for at in range(width)]
    if not (kept := np.any([column != "" for column in joined], axis=0)).all():
        rows_found, joined = rows_found[kept], [column[kept] for column in joined]
    if not len(rows_found) and not header and faults_so_far() == earlier_faults:
        report(bad_line("no line names an image.").at(path))
    return Table(path, header, joined, rows_found, syntax.separator, header_row)


def read_json_lines(path: Path, max_length: int) -> Table:
    """By Python's reader, which can leave numbers as they are spelled."""
    columns: dict[str, list[str]] = {}
    rows: list[int] = []
    parse = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode
    for number, line in read_lines(path, max_length):
        try:
            cells = [(name, _as_text(value)) for name, value in parse(line).items()]
        except (ValueError, AttributeError, RecursionError) as error:
            report(bad_line(f"not a JSON object ({error}).").at(f"{path}, row {number}"))
            continue
        for name, value in cells:
            column = columns.setdefault(name, [])
            column += [""] * (len(rows) - len(column)) + [value]
        rows.append(number)
        _require_size(path, len(columns), len(rows))
    padded = [np.array(cells + [""] * (len(rows) - len(cells)), TEXT) for cells in columns.values()]
    return Table(path, list(columns), padded, np.array(rows, int))


def _require_size(path: Path, width: int, count: int) -> None:
    """All rows take the room of the widest, so one runaway line could fill the memory."""
    is_large = width * count > MOST_PADDING
    if width > MOST_COLUMNS or (is_large and width * count > MOST_PADDING + path.stat().st_size):
        cause = f"a line has {width:,} cells, which is too many. Lines may have been joined."
        raise DataError(cause, kind="over a limit", where=path)


def _in_blocks(lines: Iterator[str]) -> Iterator[list[str]]:
    """Only one block's cells are Python strings at a time."""
    for first in lines:
        yield [first, *islice(lines, CHARACTERS_AT_ONCE // max(len(first), 64))]


def _joined(parts: list[tuple[np.ndarray, list[np.ndarray]]], at: int) -> np.ndarray:
    found = (cells[at] if cells[at:] else np.zeros(len(rows), TEXT) for rows, cells in parts)
    return np.concatenate([np.zeros(0, TEXT), *found])


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return "".join(f"{_as_text(item)}{ITEM_SEPARATOR}" for item in value) or ITEM_SEPARATOR
    if isinstance(value, dict):
        return json.dumps(value)
    return "" if value is None else str(value).strip()
