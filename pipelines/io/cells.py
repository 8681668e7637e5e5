"""Splitting the lines of a list or a table into a header and cells.

A list is a table whose first cells are image paths. A path ends at its image extension, so it needs
no quotes even if it has spaces or commas. The separator after it splits the rest of its line.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import NamedTuple

from pipelines.core import DataError
from pipelines.io.folders import IMAGE_EXTENSIONS

NUMBER = re.compile(r"[-+]?(\d++(?:[.,]\d*+)?|\.\d++)([eE][-+]?\d{1,2})?", re.ASCII)
SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
# An image extension where it can end a path.
IMAGE_PATH_END = re.compile(
    rf"(?i)(?<![\s*])(?:{'|'.join(map(re.escape, IMAGE_EXTENSIONS))})(?=[\s,;\"']|$)"
)
# A cell in double quotes (group 1) or in single quotes (group 2).
QUOTED_CELL = re.compile(r""""((?:[^"]|"")*)"(?=[\s,;|]|$)|'([^']*)'(?=[\s,;|]|$)""")
TRAILING_COMMENT = re.compile(r"\s#(\s.*)?$")
FILE_THEN_NUMBER = re.compile(r"""[^\s,;]*([/\\][^\s,;]+|\.[a-zA-Z]\w*)["']?[\s,;]+["']?-?\d""")
# The index that pandas and R write at the start of a row. Group 1 is the separator after it.
ROW_INDEX = re.compile(r'^"?\d+"?([,;\t]) *')
# The names that such an index column gets, which include the empty name.
INDEX_COLUMN_NAME = re.compile(r"|unnamed: \d+|__index_level_\d+__|index", re.I)
# The first cell of a spreadsheet's row of totals.
SUMMARY_ROW_LABEL = re.compile(
    r"(?i)((grand |sub-?)?totals?|sum|count|mean|average"
    r"|totale|totaal|summe|gesamt|合計|合计|总计|합계)( [a-z]+)?:?"
)
BLANK_CHARACTERS = ',;" \t\x1a\xa0'
MAX_TITLE_LINES = 10
MAX_PATH_LENGTH = 4096
AMBIGUITY_HINT = "Quote it, or set dataset.delimiter."


def make_bad_line_error(cause: str) -> DataError:
    """Return a `DataError` of the kind "bad line", to which the caller adds the location."""
    return DataError(cause, kind="bad line")


def describe_summary_row(word: str) -> str:
    """Return the error text for a row of totals, whose first cell is `word`."""
    return f"this row starts with {word!r}, so it sums up the others and names no image. Delete it."


def quote_cell(text: str) -> str:
    """Return a path or a label as it is written in a list: in quotes, unless it needs none."""
    if re.fullmatch(r"[\w./+-]+", text):
        return text
    return '"' + text.replace('"', '""') + '"'


class DetectedSyntax(NamedTuple):
    """What `Syntax.detect` learns from the first lines of a file."""

    syntax: "Syntax"
    header: list[str]  # This is empty if the file has no header.
    header_row: int  # The line number of the header or of the last title, or 0 for neither.
    lines_to_skip: int


@dataclass(frozen=True, kw_only=True)
class Syntax:
    """The rules for splitting one list or table into cells.

    The caller sets the first four fields, and `detect` fills in the rest from the file.
    """

    delimiter: str | None = None  # The user's setting. A space stands for any run of whitespace.
    path_count: int = 0  # The number of paths that start each line of a list. It is 0 for a table.
    # Whether a line ends with a name, whose spaces could be mistaken for separators.
    ends_with_a_name: bool = False
    file_exists: Callable[[str], bool] = lambda path: False

    separator: str = ","
    width: int = 1  # The number of cells that each row of a table must have.
    has_index: bool = False

    @property
    def unit(self) -> str:
        """The word that messages use for a position: "line" in a list, and "row" in a table."""
        return "line" if self.path_count else "row"

    def detect(self, first_lines: list[str]) -> DetectedSyntax:
        """Detect the separator, the header and the start of the data from a file's first lines."""
        lines = list(enumerate(first_lines, 1))
        if self.path_count:
            lines = [(number, line) for number, line in lines if self.is_content(line)]
        else:
            lines = [(number, line) for number, line in lines if line.strip(BLANK_CHARACTERS)]

        if not lines:
            return DetectedSyntax(self, [], 0, len(first_lines))
        if self.path_count:
            return self._detect_in_list(lines)
        return self._detect_in_table(lines)

    def is_content(self, line: str) -> bool:
        """Return whether a line is neither blank nor a comment.

        A line that starts with # is content if it names an existing file, or is a full table row.
        """
        text = line.strip(BLANK_CHARACTERS)
        if not text.startswith("#"):
            return bool(text)
        if self.path_count:
            extensions = IMAGE_PATH_END.finditer(text[:MAX_PATH_LENGTH])
            return any(self.file_exists(text[: extension.end()]) for extension in extensions)
        cells = _split_cells(line, self.separator)
        return 1 < len(cells) == self.width and any(cells[1:])

    def split_line(self, line: str, following_lines: Iterator[str]) -> list[str]:
        """Return the cells of a line, or raise a `DataError` if it is malformed or ambiguous.

        A table's quoted cell may span several lines, which are then taken from `following_lines`.
        """
        if self.path_count:
            cells, _ = self._split_list_line(line)
            return cells
        cells = _split_cells(line, self.separator, following_lines)
        if len(cells) != self.width:
            raise make_bad_line_error(f"it has {len(cells)} cells, not {self.width}: {line[:60]}")
        return cells

    def split_plain_lines(self, lines: list[str]) -> Sequence[Sequence[str]]:
        """Split many lines into columns at once, as a fast path with the result of `split_line`.

        Return an empty list if any line needs `split_line`, as one with quotes or a comment does.
        """
        separator_counts = set(map(str.count, lines, repeat(self.separator)))
        if len(separator_counts) > 1 or self.has_index:
            return []

        width = separator_counts.pop() + 1
        special_characters = '"#\x1a'
        if self.path_count:
            special_characters += "'"
            if self.separator == " ":
                special_characters += "\t,;\xa0"
            has_valid_width = width == 2 or (width >= self.path_count and not self.ends_with_a_name)
        else:
            has_valid_width = width == self.width
        text = self.separator.join(lines)
        if not has_valid_width or any(character in text for character in special_characters):
            return []

        cells = text.split(self.separator)
        if self.separator == " " and "" in cells:
            return []
        columns = [cells[index::width] for index in range(width)]
        paths = (path.lower() for column in columns[: self.path_count] for path in column)
        # These calls to `map` are faster than a loop, and they run once for each row.
        are_all_images = all(map(str.endswith, paths, repeat(IMAGE_EXTENSIONS)))
        return columns if are_all_images else []

    def _detect_in_table(self, lines: list[tuple[int, str]]) -> DetectedSyntax:
        """Detect a table's separator and header from its numbered lines, and skip any titles.

        The separator is the one that splits the most lines into the same number of cells.
        """

        def split_rows(separator: str) -> list[list[str]]:
            """Split each sample line into cells at this separator."""
            return [
                [cell.strip() for cell in _read_csv_row([line], separator)] for _, line in lines
            ]

        def score_separator(separator: str) -> tuple[int, int]:
            """Return how many lines have the most common width, and that width."""
            width_counts = Counter(len(row) for row in split_rows(separator) if len(row) > 1)
            scores = ((count, width) for width, count in width_counts.items())
            count, width = max(scores, default=(0, 1))
            return (count, width) if 2 * count >= len(lines) else (0, 1)

        separator = self.delimiter or max(",;\t|", key=score_separator)
        _, width = score_separator(separator)
        syntax = replace(self, separator=separator, width=width)

        # A spreadsheet pads a title to the full width, but most of its cells are empty.
        rows = split_rows(separator)
        filled_counts = [sum(map(bool, row)) for row in rows]
        typical_filled, _ = Counter(filled_counts).most_common(1)[0]
        min_filled = max(min(typical_filled, 2), typical_filled - 1)

        for (number, _), row, filled in zip(lines, rows, filled_counts, strict=True):
            if len(row) == width and filled >= min_filled:
                # A row that names an image is data, so the table has no header.
                if any(cell.lower().endswith(IMAGE_EXTENSIONS) for cell in row):
                    return DetectedSyntax(syntax, [], 0, number - 1)
                return DetectedSyntax(syntax, row, number, number)
        raise make_bad_line_error("no row looks like the table's header. Check dataset.delimiter.")

    def _detect_in_list(self, lines: list[tuple[int, str]]) -> DetectedSyntax:
        """Detect a list's separator and header from its numbered lines.

        The lines before the first one that names a file are titles. The last may be a header.
        """
        data_indices = (index for index, (_, line) in enumerate(lines) if self._names_a_file(line))
        title_count = min(next(data_indices, len(lines)), MAX_TITLE_LINES)
        if title_count == len(lines):
            last_number, _ = lines[-1]
            return DetectedSyntax(self, [], 0, last_number)

        first_number, first_line = lines[title_count]
        header_row, header_line = lines[title_count - 1] if title_count else (0, "")
        syntax, header_line = self._detect_index_column(header_line, first_line)

        header: list[str] = []
        with suppress(DataError):  # The error is reported later, when the line is read.
            cells, separator = syntax._split_list_line(first_line)
            syntax = replace(syntax, separator=separator)
            names = _split_cells(header_line.strip(",;\t "), separator)
            if header_line and len(names) == len(cells):
                header = [name.strip("\"' ") for name in names]
        return DetectedSyntax(syntax, header, header_row, first_number - 1)

    def _detect_index_column(self, header_line: str, first_line: str) -> tuple["Syntax", str]:
        """Return a list's syntax with `has_index` detected, and its header without that column."""
        row_index = ROW_INDEX.match(first_line.strip())
        if not header_line or not row_index:
            return self, header_line

        separator = row_index[1]
        first_name, _, other_names = header_line.partition(separator)
        if first_name.lower() == "idx" or INDEX_COLUMN_NAME.fullmatch(first_name.strip('" ')):
            return replace(self, has_index=True), other_names
        # R writes no header cell for the index.
        if header_line.count(separator) == first_line.count(separator) - 1 > 0:
            return replace(self, has_index=True), header_line
        return self, header_line

    def _names_a_file(self, line: str) -> bool:
        """Return whether a line of a list seems to name a file, unlike a title or a header."""
        if self.delimiter:
            line = line.replace(self.delimiter, " ")
        line = line.strip()
        if IMAGE_PATH_END.search(line) or FILE_THEN_NUMBER.match(line[:MAX_PATH_LENGTH]):
            return True
        return any(self.file_exists(line[:end].strip("\"'")) for end in _find_cell_ends(line))

    def _split_list_line(self, line: str) -> tuple[list[str], str]:
        """Return the cells of a line of a list, and the separator that follows its first path."""
        rest = line.strip()
        if self.has_index:
            rest = ROW_INDEX.sub("", rest)

        paths: list[str] = []
        separators = []
        for _ in range(self.path_count):
            path, rest, separator = self._split_off_path(rest, "second path" if paths else "path")
            paths.append(path)
            separators.append(separator)

        # A comment can start only after the last quote.
        before_quote, quote, after_quote = (" " + rest).rpartition('"')
        rest = before_quote + quote + TRAILING_COMMENT.sub("", after_quote)
        rest = rest.strip(" ").rstrip(",;\t ")
        # The csv module knows only double quotes.
        if rest.startswith("'") and (quoted := QUOTED_CELL.match(rest)):
            rest = quote_cell(quoted[2]) + rest[quoted.end() :]

        other_cells = _split_cells(rest, separator) if rest else []
        if self.ends_with_a_name and separator == " " and other_cells:
            self._check_name_is_unambiguous(rest, other_cells[0])
        return paths + other_cells, separators[0]

    def _check_name_is_unambiguous(self, rest: str, first_cell: str) -> None:
        """Raise a `DataError` if a space after the paths could be a separator or part of a name."""
        if self.path_count > 1:
            raise make_bad_line_error(
                f"{rest!r} follows the two paths. If it is part of a path, quote that whole path, "
                "or set dataset.delimiter."
            )
        has_clear_end = rest[0] == '"' or NUMBER.fullmatch(first_cell)
        if not has_clear_end and SEPARATOR.search(rest):
            raise make_bad_line_error(
                f"the label could be {rest!r} or only its first part. {AMBIGUITY_HINT}"
            )

    def _split_off_path(self, line: str, description: str) -> tuple[str, str, str]:
        """Return the path that starts a line, the rest of the line, and the separator between them.

        `description` is what an error calls this path: "path" or "second path".
        """
        delimiter = self.delimiter if self.delimiter != " " else None
        if quoted := QUOTED_CELL.match(line):
            path = quoted[2] if quoted[1] is None else quoted[1].replace('""', '"')
            rest = line[quoted.end() :]
        elif line.startswith('"'):
            raise make_bad_line_error("a quote is not closed.")
        else:
            end = len(line.partition(delimiter)[0]) if delimiter else self._find_path_end(line)
            path, rest = line[:end], line[end:]

        path = path.strip()
        if not path or (path == "#" and description != "path"):
            raise make_bad_line_error(f"there is no {description}.")
        if SUMMARY_ROW_LABEL.fullmatch(path) and not self.file_exists(path):
            raise make_bad_line_error(describe_summary_row(path))

        separator = delimiter or _find_leading_separator(rest)
        if separator == " ":
            return path, rest.lstrip(), separator
        # Only spaces are stripped here, because a second tab means an empty cell.
        return path, rest.partition(separator)[2].lstrip(" "), separator

    def _find_path_end(self, line: str) -> int:
        """Return the index at which a line's unquoted path ends.

        If it could end in several places, the files on disk decide. If several of those paths
        exist, raise a `DataError`.
        """
        ends = [match.end() for match in IMAGE_PATH_END.finditer(line[:MAX_PATH_LENGTH])]
        if len(ends) == 1:
            return ends[0]
        if not ends:
            ends = _find_cell_ends(line)

        existing_ends = [end for end in ends if self.file_exists(line[:end])]
        if len(existing_ends) > 1:
            candidates = " or ".join(repr(line[:end]) for end in existing_ends)
            raise make_bad_line_error(f"the path could be {candidates}. {AMBIGUITY_HINT}")
        if existing_ends:
            return existing_ends[0]

        for end in ends:
            if SUMMARY_ROW_LABEL.fullmatch(line[:end]):
                return end
        return ends[0]  # No such file exists, so the shortest path is reported as missing.


def _find_leading_separator(text: str) -> str:
    """Return the separator that starts a text: a comma, a semicolon, a tab, or else a space."""
    match = SEPARATOR.match(text)
    gap = match[0] if match else ""
    if punctuation := gap.strip():
        return punctuation
    return "\t" if "\t" in gap else " "


def _read_csv_row(lines: Iterable[str], separator: str) -> list[str]:
    """Return the cells of the first CSV row in the lines."""
    # dataset.max_line_length already limits a line. The csv module's limit is shared by the whole
    # process, so it is restored afterwards.
    previous_limit = csv.field_size_limit(1 << 24)
    try:
        return next(csv.reader(lines, delimiter=separator, skipinitialspace=True), [])
    finally:
        csv.field_size_limit(previous_limit)


def _split_cells(line: str, separator: str, following_lines: Iterable[str] = ()) -> list[str]:
    """Split a line at a separator, with CSV's rules for quotes.

    A quoted cell may continue in `following_lines`. If it is never closed, raise a `DataError`.
    """
    if '"' not in line or len(separator) > 1:
        return line.split() if separator == " " else line.split(separator)

    def iterate_lines() -> Iterator[str]:
        """Yield lines for the CSV reader. Raise `csv.Error` if a quote is never closed."""
        for text in chain([line], following_lines):
            yield f"{text}\n"
        raise csv.Error  # The reader asks for more lines only while a quote is open.

    try:
        return _read_csv_row(iterate_lines(), separator)
    except csv.Error as error:
        raise make_bad_line_error("a quote is not closed.") from error


def _find_cell_ends(line: str) -> list[int]:
    """Return each index at which a line's first cell could end: at a separator, or at the end."""
    return [match.start() for match in SEPARATOR.finditer(line[:MAX_PATH_LENGTH])] + [len(line)]
