"""Lines of a UTF-8 text file."""

import re
from collections.abc import Iterator
from pathlib import Path

from pipelines.core.errors import DataError, report

MAX_LINE_LENGTH = 1_000_000
NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def read_lines(path: Path, max_length: int = MAX_LINE_LENGTH) -> Iterator[tuple[int, str]]:
    """Numbered from 1 and stripped, without the blank ones."""
    if not path.is_file():
        report(DataError("no such file.", kind="missing file", where=path))
        return
    # Escaped bytes let the message name the line, which a strict decoder's would not.
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(lambda: file.readline(max_length + 1), ""), 1):
            if len(line) > max_length and not line.endswith("\n"):
                cause = f"over {max_length:,} characters long (dataset.max_line_length)."
                report(DataError(cause, kind="over a limit", where=f"{path}, line {number}"))
                return
            if NOT_TEXT.search(line):
                cause = "this is not UTF-8 text. Save the file as UTF-8."
                report(DataError(cause, kind="bad line", where=f"{path}, line {number}"))
                return
            # Files joined with cat keep their byte-order marks.
            if line := line.lstrip("\ufeff").strip():
                yield number, line
