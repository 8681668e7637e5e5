"""Reading the lines of a UTF-8 text file, with errors that name the line."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from pipelines.core import DataError, report

MAX_LINE_LENGTH = 1_000_000
NON_TEXT_CHARACTER = re.compile("[\0\udc80-\udcff]")  # A NUL, or a byte that is not valid UTF-8.
CHARACTERS_PER_BLOCK = 1 << 20


def read_lines(path: Path, max_length: int = MAX_LINE_LENGTH) -> Iterator[tuple[int, str]]:
    """Yield the number, from 1, and the stripped text of each non-blank line in a file.

    A missing file, or a line that is too long or not UTF-8, goes to `report` and ends the reading.
    """
    numbered_lines = enumerate(map(str.strip, read_raw_lines(path, max_length)), 1)
    return ((number, line) for number, line in numbered_lines if line)


def read_raw_lines(path: Path, max_length: int) -> Iterator[str]:
    """Yield every line of a file without its line break, and report errors as `read_lines` does."""
    return chain.from_iterable(_read_line_blocks(path, max_length))


def _read_line_blocks(path: Path, max_length: int) -> Iterator[list[str]]:
    """Yield a file's lines in large lists, up to the first invalid line, which is reported."""
    if not path.is_file():
        report(DataError("no such file.", kind="missing file", where=path))
        return

    lines_read = 0
    # Escaping invalid bytes lets the message name the line, which a strict decoder would not.
    with path.open(encoding="utf-8", errors="surrogateescape") as file:
        while block := file.read(CHARACTERS_PER_BLOCK) + file.readline(max_length + 1):
            # Files that were joined with cat have byte-order marks in the middle too.
            lines = block.replace("\ufeff", "").removesuffix("\n").split("\n")

            is_plain_ascii = block.isascii() and "\0" not in block
            has_non_text = not is_plain_ascii and NON_TEXT_CHARACTER.search(block)
            if has_non_text or max(map(len, lines)) > max_length:
                bad_index = next(
                    index
                    for index, line in enumerate(lines)
                    if len(line) > max_length or NON_TEXT_CHARACTER.search(line)
                )
                yield lines[:bad_index]
                error = _make_line_error(lines[bad_index], max_length)
                report(error.with_location(f"{path}, line {lines_read + bad_index + 1}"))
                return

            yield lines
            lines_read += len(lines)


def _make_line_error(line: str, max_length: int) -> DataError:
    """Return the error for a line that is too long, or else is not UTF-8 text."""
    if len(line) > max_length:
        cause = f"over {max_length:,} characters long (dataset.max_line_length)."
        return DataError(cause, kind="over a limit")
    return DataError("this is not UTF-8 text. Save the file as UTF-8.", kind="bad line")
