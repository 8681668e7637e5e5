"""CSV files in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from pipelines.core.names import printable
from pipelines.io import storage

FORMULA = re.compile(r"[=@\t\r]|[-+](?!(\d++(\.\d*+)?|\.\d++)(e[-+]?\d+)?\Z)", re.ASCII | re.I)


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with storage.atomic_file(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8", newline="")
        csv.writer(text).writerows(map(inert, row) for row in rows)
        text.detach()


def inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula. A plain number is none."""
    return "'" * bool(FORMULA.match(cell)) + printable(cell) if isinstance(cell, str) else cell
