"""List files: each line is a path, then a label, a second path or numbers.

A line is split where its path ends, and the separator found there splits the rest. So paths
may hold spaces and commas, and nothing is guessed from other lines.
"""

import logging
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from pipelines.core.errors import DataError, faults_so_far, report
from pipelines.formats.folders import EXTENSIONS, as_on_disk
from pipelines.formats.text import MAX_LINE_LENGTH, read_lines

log = logging.getLogger(__name__)
Value = TypeVar("Value")

SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
IMAGE_END = re.compile(
    rf"(?<![\s*])(?:{'|'.join(map(re.escape, EXTENSIONS))})(?=[\s,;\"']|$)", re.IGNORECASE
)
QUOTED = re.compile(r""""((?:[^"]|"")*)"(?=[\s,;]|$)|'([^']*)'(?=[\s,;]|$)""")
FILE_THEN_NUMBER = re.compile(r"""[^\s,;]*([/\\][^\s,;]+|\.[a-zA-Z]\w*)["']?[\s,;]+["']?-?\d""")
# A short cut for the usual line, which the steps below would split alike.
PLAIN = re.compile(r"([\w./-]+\.(?:jpg|jpeg|png|JPG|JPEG))([ \t,;])(\w+)", re.ASCII)
ROW_NUMBER = re.compile(r'^"?\d+"?([,;\t]) *')
INDEX_HEADING = re.compile(r'"?(|Unnamed: 0|index|idx|#)"?', re.IGNORECASE)
SUMMARY = re.compile(
    r"(?i)((grand |sub-?)?totals?|sum|count|mean|average"
    r"|totale|totaal|summe|gesamt|合計|合计|总计|합계)"
    r"( [a-z]+)?:?"
)
MAX_TITLE_LINES = 10
SETTLE = "Quote it, or set dataset.delimiter."


class Rest(NamedTuple):
    """What follows a path, and the separator before it; a space stands for any run of blanks."""

    text: str
    delimiter: str


class Row(NamedTuple, Generic[Value]):
    line: int
    path: str
    value: Value


def bad_line(cause: str) -> DataError:
    return DataError(cause, kind="bad line")


def summary_row(word: str) -> str:
    return f"this row starts with {word!r}, so it sums up the others and names no image. Delete it."


def unquoted(match: re.Match[str]) -> str:
    return match[2] if match[1] is None else match[1].replace('""', '"')


@dataclass(frozen=True, kw_only=True)
class ListReader:
    image_root: Path
    delimiter: str | None = None
    strip_prefix: str | None = None
    max_line_length: int = MAX_LINE_LENGTH
    refuses_summaries: bool = True

    def rows(
        self,
        path: Path,
        parse: Callable[[Rest], Value],
        check_header: Callable[[list[str]], None] = lambda columns: None,
    ) -> Iterator[Row[Value]]:
        started = has_index = False
        earlier_faults = faults_so_far()
        headings: list[tuple[int, str]] = []
        for number, line in read_lines(path, self.max_line_length):
            if line[0] in '#",;' and (self._is_comment(line) or not line.strip(',;"\t ')):
                continue
            try:
                if not started and len(headings) < MAX_TITLE_LINES and not self._is_row(line):
                    headings.append((number, line))
                    log.info("%s, line %d: read as a heading: %.60s", path, number, line)
                    continue
                is_first, started = not started, True
                if is_first and headings and (header := _without_index(headings[-1][1], line)):
                    has_index, headings[-1] = True, (headings[-1][0], header)
                image, rest = self.split(ROW_NUMBER.sub("", line) if has_index else line)
                if self.refuses_summaries and SUMMARY.fullmatch(image) and not self._exists(image):
                    raise bad_line(summary_row(image))
                if is_first and headings:
                    _check_if_header(*headings[-1], rest, path, check_header)
                yield Row(number, image, parse(rest))
            except DataError as fault:
                report(fault if fault.where else fault.at(f"{path}, line {number}"))
        if not started and faults_so_far() == earlier_faults:
            report(DataError("no line names an image.", kind="bad line", where=path))

    def split(self, line: str) -> tuple[str, Rest]:
        """The path that starts the line, and the rest."""
        if not self.delimiter and (plain := PLAIN.fullmatch(line)):
            return plain[1], Rest(plain[3], plain[2])
        if line[0] in "\"'" and (quoted := QUOTED.match(line)):
            path, end = unquoted(quoted), quoted.end()
        elif line[0] == '"':
            raise bad_line("a quote is not closed.")
        else:
            end = self._path_end(line)
            path = line[:end]
        if not (path := path.strip()):
            raise bad_line("the path is empty.")
        return path.replace("\\", "/"), self._rest(line[end:])

    def locate(self, path: str) -> str:
        return as_on_disk(os.path.join(self.image_root, self.rerooted(path)))

    def rerooted(self, path: str) -> str:
        if self.strip_prefix:
            return path.removeprefix(self.strip_prefix.replace("\\", "/").rstrip("/") + "/")
        return path

    def _rest(self, text: str) -> Rest:
        if self.delimiter and self.delimiter != " ":
            return Rest(text.partition(self.delimiter)[2].strip(" "), self.delimiter)
        separator = SEPARATOR.match(text)
        found = separator[0] if separator else ""
        delimiter = found.strip() or ("\t" if "\t" in found else " ")
        if delimiter == "\t":  # a second tab is an empty cell
            return Rest(text.partition("\t")[2].strip(" "), delimiter)
        return Rest(text[len(found) :], delimiter)

    def _path_end(self, line: str) -> int:
        if self.delimiter and self.delimiter != " ":
            return len(line.partition(self.delimiter)[0])
        ends = [match.end() for match in IMAGE_END.finditer(line)]
        if len(ends) == 1:
            return ends[0]
        ends = ends or _field_ends(line)
        present = [end for end in ends if self._exists(line[:end])]
        if len(present) > 1:
            readings = " or ".join(repr(line[:end]) for end in present)
            raise bad_line(f"the path could be {readings}. {SETTLE}")
        # With no such file, the shortest reading is the one reported as missing.
        totals = [end for end in ends if SUMMARY.fullmatch(line[:end])]
        return (present or totals or ends)[0]

    def _exists(self, path: str) -> bool:
        file = self.locate(path.strip("\"'").replace("\\", "/"))
        return os.path.lexists(file) and not os.path.isdir(file)

    def _is_comment(self, line: str) -> bool:
        """Unless it names a file that is there."""
        if not line.startswith(("#", '"#')):
            return False
        return not any(self._exists(line[: end.end()]) for end in IMAGE_END.finditer(line))

    def _is_row(self, line: str) -> bool:
        if self.delimiter:
            line = line.replace(self.delimiter, " ")
        if IMAGE_END.search(line) or FILE_THEN_NUMBER.match(line):
            return True
        return any(self._exists(line[:end]) for end in _field_ends(line))


def _without_index(header: str, first_row: str) -> str | None:
    """The header, if the rows start with their numbers, as pandas and R write them."""
    if not (number := ROW_NUMBER.match(first_row)):
        return None
    first, _, others = header.partition(number[1])
    if INDEX_HEADING.fullmatch(first.strip()):
        return others
    return header if header.count(number[1]) == first_row.count(number[1]) - 1 > 0 else None


def _field_ends(line: str) -> list[int]:
    longest_path = 4096
    return [match.start() for match in SEPARATOR.finditer(line[:longest_path])] + [len(line)]


def _check_if_header(
    number: int, line: str, first_row: Rest, path: Path, check: Callable[[list[str]], None]
) -> None:
    """A heading is a header if it has as many columns as the row below it."""
    delimiter = None if first_row.delimiter == " " else first_row.delimiter
    columns, cells = (text.rstrip(",;\t ").split(delimiter) for text in (line, first_row.text))
    if len(columns) == 1 + len(cells):
        try:
            check([name.strip("\"' ") for name in columns])
        except DataError as fault:
            report(fault.at(f"{path}, line {number}"))
