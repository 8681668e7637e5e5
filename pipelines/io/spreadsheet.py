"""CSV files in which users' text stays text."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from pipelines.core.names import printable
from pipelines.io import storage


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with storage.atomic_file(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8", newline="")
        csv.writer(text).writerows(map(inert, row) for row in rows)
        text.detach()


def inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    return "'" * cell.startswith(("=", "+", "-", "@", "\t", "\r")) + printable(cell)
