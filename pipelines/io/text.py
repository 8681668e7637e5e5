"""Lines of a UTF-8 text file."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from pipelines.core import DataError, report

MAX_LINE_LENGTH = 1_000_000
NOT_TEXT = re.compile("[\0\udc80-\udcff]")
BLOCK = 1 << 20


def read_lines(path: Path, max_length: int = MAX_LINE_LENGTH) -> Iterator[tuple[int, str]]:
    """Numbered from 1 and stripped, without the blank ones."""
    numbered = enumerate(map(str.strip, all_lines(path, max_length)), 1)
    return ((number, line) for number, line in numbered if line)


def all_lines(path: Path, max_length: int) -> Iterator[str]:
    return chain.from_iterable(_blocks(path, max_length))


def _blocks(path: Path, max_length: int) -> Iterator[list[str]]:
    if not path.is_file():
        report(DataError("no such file.", kind="missing file", where=path))
        return
    done = 0
    # Escaped bytes let the message name the line, which a strict decoder's would not.
    with path.open(encoding="utf-8", errors="surrogateescape") as file:
        while block := file.read(BLOCK) + file.readline(max_length + 1):
            # Files joined with cat keep their byte-order marks.
            lines = block.replace("\ufeff", "").removesuffix("\n").split("\n")
            is_plain = block.isascii() and "\0" not in block
            if max(map(len, lines)) > max_length or (not is_plain and NOT_TEXT.search(block)):
                at = next(i for i, s in enumerate(lines) if s[max_length:] or NOT_TEXT.search(s))
                yield lines[:at]
                report(_fault(lines[at], max_length).at(f"{path}, line {done + at + 1}"))
                return
            yield lines
            done += len(lines)


def _fault(line: str, max_length: int) -> DataError:
    if len(line) > max_length:
        cause = f"over {max_length:,} characters long (dataset.max_line_length)."
        return DataError(cause, kind="over a limit")
    return DataError("this is not UTF-8 text. Save the file as UTF-8.", kind="bad line")
