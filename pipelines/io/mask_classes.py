"""Reading the files that name the class ids in masks, and may give their colours."""

import re
from pathlib import Path

from pipelines.core import DataError
from pipelines.io.masks import MaskColour
from pipelines.io.text import read_lines

CLASS_FILES = (
    *("classes.txt", "class_dict.csv", "labelmap.txt", "label_colors.txt"),
    *("_classes.csv", "classes.csv", "class_names.txt"),
)
MAX_CLASS_LINE_LENGTH = 1000  # The time to match a pattern grows with the square of this.

GAP = r"[\s,;:]+"
COLOUR = rf"(?P<r>\d{{1,3}}){GAP}(?P<g>\d{{1,3}}){GAP}(?P<b>\d{{1,3}})"
ID = r"(?P<id>-1|\d{1,5})(?:\.0+)?"
NAME = r"(?P<name>[\d\s]*+[^\d\s,;:].*?)"
# A file is read with the first pattern that matches all of its lines.
LINE_PATTERNS = (
    rf"{COLOUR}{GAP}{NAME}",
    rf"{ID}{GAP}{NAME}{GAP}{COLOUR}",
    rf"{NAME}{GAP}{COLOUR}[\s,;:]*",
    rf"{ID}{GAP}{NAME}",
    rf"{NAME}\s*[\t,;:]\s*{ID}",
    rf"{ID}\s*[\t,;:]\s*(?P<name>[^,;:]+)",  # Here the name may be a number.
    rf"{NAME} +{ID}",
)
NUMBER_CELL = re.compile(r"^\d+[\t,;:]|[\t,;:]\s*\d+$")  # It starts or ends a line.
COLUMN_SEPARATOR = re.compile("[\t,;]")
HEADING = r"(class|classes|category|label|name|id|index|pixel|value|colou?r|r|g|b|red|green|blue)s?"
HEADER = re.compile(rf"(?!(red|green|blue|r|g|b)$){HEADING}([\s,;:_]+{HEADING})*|__ignore__", re.I)


def read_classes(path: Path) -> tuple[dict[int, str], dict[MaskColour, int]]:
    """Return the class names by id, and the ids by RGB colour, from a file such as classes.txt.

    Each line has a name, and may have an id, a colour or both. Without ids, the lines count from 0.
    Raise a `DataError` if the lines differ in form, or repeat an id or a colour.
    """
    header, rows = _parse_file(path)
    ids = [int(row.get("id", index)) for index, row in enumerate(rows)]
    names_by_id = dict(sorted(zip(ids, (row["name"] for row in rows), strict=True)))

    is_bgr = re.search(r"\bb(lue)?\W+g(reen)?\b", header)
    channel_order = "bgr" if is_bgr else "rgb"
    ids_by_colour = {}
    for class_id, row in zip(ids, rows, strict=True):
        if "r" in row:
            red, green, blue = (int(row[channel]) for channel in channel_order)
            ids_by_colour[red, green, blue] = class_id

    if len(names_by_id) < len(rows) or 0 < len(ids_by_colour) < len(rows):
        cause = "an id or a colour is there twice. Give each class its own."
        raise DataError(cause, kind="bad line", where=path)
    return names_by_id, ids_by_colour


def _parse_file(path: Path) -> tuple[str, list[dict[str, str]]]:
    """Return a class file's header in lower case ("" for none), and the cells of each other line.

    A line's cells are "name", and possibly "id", "r", "g" and "b".
    """
    lines = _read_content_lines(path)
    header = ""
    if lines and HEADER.fullmatch(lines[0]):
        header = lines.pop(0).lower()
    rows = _match_lines(lines)

    # A first line with separators and no digits may be a header with unfamiliar column names.
    if not rows and len(lines) > 1:
        could_be_header = re.search("[\t,;:]", lines[0]) and not re.search(r"\d", lines[0])
        if could_be_header:
            header = lines[0].lower()
            rows = _match_lines(lines[1:])

    if not rows:
        for line in lines:
            if NUMBER_CELL.search(line):
                cause = (
                    f"only some lines have an id or a colour, such as {line!r}. "
                    "Write every line in the same form."
                )
                raise DataError(cause, kind="bad line", where=path)
        return header, [{"name": line} for line in lines]

    if len(COLUMN_SEPARATOR.split(header)) > 2:  # Other columns may follow the name.
        for row in rows:
            row["name"] = COLUMN_SEPARATOR.split(row["name"])[0]
    return header, rows


def _read_content_lines(path: Path) -> list[str]:
    """Return a class file's lines without quotes, blanks or comments. Reject a very long line."""
    stripped_lines = (line.replace('"', "").strip(",;\t ") for _, line in read_lines(path))
    lines = [line for line in stripped_lines if line and not line.startswith(("#", "sep="))]
    if max(map(len, lines), default=0) > MAX_CLASS_LINE_LENGTH:
        cause = f"a line is over {MAX_CLASS_LINE_LENGTH} characters long. Give each class a line."
        raise DataError(cause, kind="over a limit", where=path)
    return lines


def _match_lines(lines: list[str]) -> list[dict[str, str]]:
    """Return each line's cells by the first pattern that fits all the lines, or [] if none does."""
    rows = []
    for pattern in LINE_PATTERNS:
        matches = [re.fullmatch(pattern, line) for line in lines]
        if all(matches):
            rows = [match.groupdict() for match in matches if match]
            break

    # The lines `grade 1` and `grade 2` are two names, and not one name with two ids.
    has_repeated_names = len({row["name"] for row in rows}) < len(rows)
    if has_repeated_names and not NUMBER_CELL.search(lines[0]):
        starts_with_name = lines[0].startswith(rows[0]["name"])
        has_colours = "r" in rows[0]
        if starts_with_name and not has_colours:
            return []
    return rows
