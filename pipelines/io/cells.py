"""How the lines of a list or a table divide into a header and cells.

A list is a table whose first cells are paths. Each ends at its image extension, so it needs no
quotes for its spaces and commas, and the separator that follows it divides the rest of its line.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, repeat

from pipelines.core import DataError
from pipelines.io.folders import EXTENSIONS

NUMBER = re.compile(r"[-+]?(\d++(?:[.,]\d*+)?|\.\d++)([eE][-+]?\d{1,2})?", re.ASCII)
SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
IMAGE_END = re.compile(rf"(?i)(?<![\s*])(?:{'|'.join(map(re.escape, EXTENSIONS))})(?=[\s,;\"']|$)")
QUOTED = re.compile(r""""((?:[^"]|"")*)"(?=[\s,;|]|$)|'([^']*)'(?=[\s,;|]|$)""")
COMMENT = re.compile(r"\s#(\s.*)?$")
FILE_THEN_NUMBER = re.compile(r"""[^\s,;]*([/\\][^\s,;]+|\.[a-zA-Z]\w*)["']?[\s,;]+["']?-?\d""")
ROW_NUMBER = re.compile(r'^"?\d+"?([,;\t]) *')
INDEX_NAME = re.compile(r"|unnamed: \d+|__index_level_\d+__|index", re.I)
SUMMARY = re.compile(
    r"(?i)((grand |sub-?)?totals?|sum|count|mean|average"
    r"|totale|totaal|summe|gesamt|合計|合计|总计|합계)( [a-z]+)?:?"
)
BLANK = ',;" \t\x1a\xa0'
MOST_TITLE_LINES = 10
LONGEST_PATH = 4096
Fitted = tuple["Syntax", list[str], int, int]  # then the header, its number, and the lines to skip
SETTLE = "Quote it, or set dataset.delimiter."


def bad_line(cause: str) -> DataError:
    return DataError(cause, kind="bad line")


def summary_row(word: str) -> str:
    return f"this row starts with {word!r}, so it sums up the others and names no image. Delete it."


def quoted_path(path: str) -> str:
    """As a list is written: bare where that is safe."""
    return path if re.fullmatch(r"[\w./+-]+", path) else '"' + path.replace('"', '""') + '"'


@dataclass(frozen=True, kw_only=True)
class Syntax:
    delimiter: str | None = None  # the user's; a space stands for any run of blanks
    paths: int = 0  # how many start a line; none in a table
    ends_with_a_name: bool = False  # whose spaces could be taken for separators
    exists: Callable[[str], bool] = lambda path: False
    # What `fitted` finds:
    separator: str = ","
    width: int = 1  # a table's rows must have so many cells
    has_index: bool = False

    @property
    def unit(self) -> str:
        return "line" if self.paths else "row"

    def fitted(self, head: list[str]) -> Fitted:
        """To a file's first lines."""
        is_kept = self.is_content if self.paths else lambda line: line.strip(BLANK)
        lines = [(at, line) for at, line in enumerate(head, 1) if is_kept(line)]
        if not lines:
            return self, [], 0, len(head)
        return self._fitted_to_list(lines) if self.paths else self._fitted_to_table(lines)

    def is_content(self, line: str) -> bool:
        """Not blank, and no comment. A file that is there may have a name that starts with #."""
        text = line.strip(BLANK)
        if not text.startswith("#"):
            return bool(text)
        if self.paths:
            return any(
                self.exists(text[: end.end()]) for end in IMAGE_END.finditer(text[:LONGEST_PATH])
            )
        return 1 < len(cells := _split(line, self.separator)) == self.width and any(cells[1:])

    def cells(self, line: str, following: Iterator[str]) -> list[str]:
        if self.paths:
            return self._list_cells(line)[0]
        cells = _split(line, self.separator, following)
        if len(cells) != self.width:
            raise bad_line(f"it has {len(cells)} cells, not {self.width}: {line[:60]}")
        return cells

    def plain_columns(self, lines: list[str]) -> Sequence[Sequence[str]]:
        """What `cells` would give, at once; or nothing, if any of the lines needs its care."""
        text = self.separator.join(lines)
        counts = set(map(str.count, lines, repeat(self.separator)))
        width, odd = counts.pop() + 1, '"#\x1a'
        if self.paths:
            odd += "'" + "\t,;\xa0" * (self.separator == " ")
            is_regular = width == 2 or (width >= self.paths and not self.ends_with_a_name)
        else:
            is_regular = width == self.width
        if counts or self.has_index or not is_regular or any(map(text.__contains__, odd)):
            return []
        cells = text.split(self.separator)
        columns = [cells[at::width] for at in range(width)]
        paths = (path.lower() for column in columns[: self.paths] for path in column)
        are_images = all(map(str.endswith, paths, repeat(EXTENSIONS)))
        return columns if are_images and not (self.separator == " " and "" in cells) else []

    def _fitted_to_table(self, lines: list[tuple[int, str]]) -> Fitted:
        """The delimiter is the one that cuts most lines alike, and titles are passed over."""

        def rows(delimiter: str) -> list[list[str]]:
            return [[cell.strip() for cell in _row([line], delimiter)] for _, line in lines]

        def agreement(delimiter: str) -> tuple[int, int]:
            widths = Counter(len(row) for row in rows(delimiter) if len(row) > 1)
            width, count = max(widths.items(), key=lambda pair: pair[::-1], default=(1, 0))
            return (count, width) if 2 * count >= len(lines) else (0, 1)

        separator = self.delimiter or max(",;\t|", key=agreement)
        fitted = replace(self, separator=separator, width=agreement(separator)[1])
        usual = Counter(sum(map(bool, row)) for row in rows(separator)).most_common(1)[0][0]
        for (at, _), row in zip(lines, rows(separator), strict=True):
            if len(row) == fitted.width and sum(map(bool, row)) >= max(min(usual, 2), usual - 1):
                is_data = any(cell.lower().endswith(EXTENSIONS) for cell in row)
                return (fitted, [], 0, at - 1) if is_data else (fitted, row, at, at)
        raise bad_line("no row can be its header. See dataset.delimiter.")

    def _fitted_to_list(self, lines: list[tuple[int, str]]) -> Fitted:
        """Lines before the first that names a file are titles. The last of them may be a header."""
        titles = next((at for at, (_, line) in enumerate(lines) if self._is_row(line)), len(lines))
        titles = min(titles, MOST_TITLE_LINES)
        if titles == len(lines):
            return self, [], 0, lines[-1][0]
        (start, first), (at, heading) = lines[titles], lines[titles - 1] if titles else (0, "")
        fitted, header = self, []
        if heading and (number := ROW_NUMBER.match(first.strip())):  # as pandas and R write them
            name, _, others = heading.partition(number[1])
            is_named = name.lower() == "idx" or INDEX_NAME.fullmatch(name.strip('" '))
            if is_named or heading.count(number[1]) == first.count(number[1]) - 1 > 0:
                fitted, heading = replace(self, has_index=True), others if is_named else heading
        with suppress(DataError):  # which reading the line reports
            cells, separator = fitted._list_cells(first)
            fitted = replace(fitted, separator=separator)
            names = [name.strip("\"' ") for name in _split(heading.strip(",;\t "), separator)]
            header = names if heading and len(names) == len(cells) else []
        return fitted, header, at, start - 1

    def _is_row(self, line: str) -> bool:
        line = (line.replace(self.delimiter, " ") if self.delimiter else line).strip()
        if IMAGE_END.search(line) or FILE_THEN_NUMBER.match(line[:LONGEST_PATH]):
            return True
        return any(self.exists(line[:end].strip("\"'")) for end in _field_ends(line))

    def _list_cells(self, line: str) -> tuple[list[str], str]:
        """And the separator that follows the first path."""
        rest, cells, separators = line.strip(), list[str](), []
        rest = ROW_NUMBER.sub("", rest) if self.has_index else rest
        for _ in range(self.paths):
            path, rest, separator = self._path_and_rest(rest, "second path" if cells else "path")
            cells.append(path)
            separators.append(separator)
        before, quote, unquoted = (" " + rest).rpartition('"')  # A comment holds no quote.
        rest = (before + quote + COMMENT.sub("", unquoted)).strip(" ").rstrip(",;\t ")
        if rest.startswith("'") and (quoted := QUOTED.match(rest)):
            rest = quoted_path(quoted[2]) + rest[quoted.end() :]
        others = _split(rest, separator) if rest else []
        if self.ends_with_a_name and separator == " " and others:
            if self.paths > 1:
                raise bad_line(f"{rest!r} follows the two paths. If it is part of one: {SETTLE}")
            is_settled = rest[0] == '"' or NUMBER.fullmatch(others[0])
            if not is_settled and SEPARATOR.search(rest):
                raise bad_line(f"the label could be {rest!r} or only its first part. {SETTLE}")
        return cells + others, separators[0]

    def _path_and_rest(self, line: str, what: str) -> tuple[str, str, str]:
        """And the separator between them."""
        own = self.delimiter if self.delimiter != " " else None
        if quoted := QUOTED.match(line):
            path = quoted[2] if quoted[1] is None else quoted[1].replace('""', '"')
            rest = line[quoted.end() :]
        elif line.startswith('"'):
            raise bad_line("a quote is not closed.")
        else:
            end = len(line.partition(own)[0]) if own else self._path_end(line)
            path, rest = line[:end], line[end:]
        if not (path := path.strip()) or (path == "#" and what != "path"):
            raise bad_line(f"there is no {what}.")
        if SUMMARY.fullmatch(path) and not self.exists(path):
            raise bad_line(summary_row(path))
        gap = found[0] if (found := SEPARATOR.match(rest)) else ""
        separator = own or gap.strip() or ("\t" if "\t" in gap else " ")
        # After a tab, a second one is an empty cell.
        rest = rest.lstrip() if separator == " " else rest.partition(separator)[2].lstrip(" ")
        return path, rest, separator

    def _path_end(self, line: str) -> int:
        ends = [match.end() for match in IMAGE_END.finditer(line[:LONGEST_PATH])]
        if len(ends) == 1:
            return ends[0]
        ends = ends or _field_ends(line)
        present = [end for end in ends if self.exists(line[:end])]
        if len(present) > 1:
            readings = " or ".join(repr(line[:end]) for end in present)
            raise bad_line(f"the path could be {readings}. {SETTLE}")
        # With no such file, the shortest reading is the one reported as missing.
        return (present or [end for end in ends if SUMMARY.fullmatch(line[:end])] or ends)[0]


def _row(lines: Iterable[str], separator: str) -> list[str]:
    # Lines have a limit of their own, which is a setting. This one is the whole process's.
    theirs = csv.field_size_limit(1 << 24)
    try:
        return next(csv.reader(lines, delimiter=separator, skipinitialspace=True), [])
    finally:
        csv.field_size_limit(theirs)


def _split(line: str, separator: str, following: Iterable[str] = ()) -> list[str]:
    """A quoted cell may go on in the `following` lines."""
    if '"' not in line or len(separator) > 1:
        return line.split() if separator == " " else line.split(separator)

    def lines() -> Iterator[str]:
        yield from (f"{each}\n" for each in chain([line], following))
        raise csv.Error

    try:
        return _row(lines(), separator)
    except csv.Error as error:
        raise bad_line("a quote is not closed.") from error


def _field_ends(line: str) -> list[int]:
    return [match.start() for match in SEPARATOR.finditer(line[:LONGEST_PATH])] + [len(line)]
