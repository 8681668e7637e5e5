"""Writing CSV files whose text a spreadsheet cannot mistake for formulas."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from pipelines.core.names import to_printable
from pipelines.io import storage

FORMULA = re.compile(r"[=@\t\r]|[-+](?!(\d++(\.\d*+)?|\.\d++)(e[-+]?\d+)?\Z)", re.ASCII | re.I)


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Write rows to a UTF-8 CSV file atomically, with every cell escaped."""
    with storage.open_atomic_file(path) as file:
        text_file = io.TextIOWrapper(file, encoding="utf-8", newline="")
        csv.writer(text_file).writerows(map(escape_cell, row) for row in rows)
        text_file.detach()


def escape_cell(cell: object) -> object:
    """Escape a cell's text for CSV, with a leading ' if a spreadsheet would run it as a formula.

    A signed number is not a formula. A cell that is not text is returned unchanged.
    """
    if not isinstance(cell, str):
        return cell
    if FORMULA.match(cell):
        return "'" + to_printable(cell)
    return to_printable(cell)
