"""The files that name a mask's ids, and may give their colours."""

import re
from pathlib import Path

from pipelines.core import DataError
from pipelines.io.masks import Colour
from pipelines.io.text import read_lines

CLASS_FILES = (
    *("classes.txt", "class_dict.csv", "labelmap.txt", "label_colors.txt"),
    *("_classes.csv", "classes.csv", "class_names.txt"),
)
LONGEST_LINE = 1000  # Trying a form takes time that grows with the square of this.
GAP = r"[\s,;:]+"
COLOUR = rf"(?P<r>\d{{1,3}}){GAP}(?P<g>\d{{1,3}}){GAP}(?P<b>\d{{1,3}})"
ID, NAME = r"(?P<id>-1|\d{1,5})(?:\.0+)?", r"(?P<name>[\d\s]*+[^\d\s,;:].*?)"
# The first that fits every line is the file's.
FORMS = (
    rf"{COLOUR}{GAP}{NAME}",
    rf"{ID}{GAP}{NAME}{GAP}{COLOUR}",
    rf"{NAME}{GAP}{COLOUR}[\s,;:]*",
    rf"{ID}{GAP}{NAME}",
    rf"{NAME}\s*[\t,;:]\s*{ID}",
    rf"{ID}\s*[\t,;:]\s*(?P<name>[^,;:]+)",  # which may be a number
    rf"{NAME} +{ID}",
)
HAS_A_NUMBER = re.compile(r"^\d+[\t,;:]|[\t,;:]\s*\d+$")
HEADING = r"(class|classes|category|label|name|id|index|pixel|value|colou?r|r|g|b|red|green|blue)s?"
HEADER = re.compile(rf"(?!(red|green|blue|r|g|b)$){HEADING}([\s,;:_]+{HEADING})*|__ignore__", re.I)


def read_classes(path: Path) -> tuple[dict[int, str], dict[Colour, int]]:
    """By id. A line is a name, with its id or its red, green and blue or neither."""
    texts = (text.replace('"', "").strip(",;\t ") for _, text in read_lines(path))
    lines = [text for text in texts if text and not text.startswith(("#", "sep="))]
    if max(map(len, lines), default=0) > LONGEST_LINE:
        cause = f"a line is over {LONGEST_LINE} characters long. Give each class a line."
        raise DataError(cause, kind="over a limit", where=path)
    header = lines[0].lower() if lines and HEADER.fullmatch(lines[0]) else ""
    rows = _parsed(lines := lines[bool(header) :])
    if not rows and lines[1:] and re.search("[\t,;:]", lines[0]) and not re.search(r"\d", lines[0]):
        header, rows = lines[0].lower(), _parsed(lines[1:])
    if not rows and (odd := list(filter(HAS_A_NUMBER.search, lines))):
        cause = f"only some lines have an id or a colour, such as {odd[0]!r}."
        raise DataError(f"{cause} Give every line one form.", kind="bad line", where=path)
    for row in rows if len(re.split("[\t,;]", header)) > 2 else ():  # other columns follow
        row["name"] = re.split("[\t,;]", row["name"])[0]
    rows = rows or [{"name": line} for line in lines]
    by_id = dict(sorted((int(row.get("id", at)), row["name"]) for at, row in enumerate(rows)))
    order = "bgr" if re.search(r"\bb(lue)?\W+g(reen)?\b", header) else "rgb"
    triples = (
        (at, row, [int(row[each]) for each in order]) for at, row in enumerate(rows) if "r" in row
    )
    colours = {(r, g, b): int(row.get("id", at)) for at, row, (r, g, b) in triples}
    if len(by_id) < len(rows) or 0 < len(colours) < len(rows):
        raise DataError("an id or a colour is there twice.", kind="bad line", where=path)
    return by_id, colours


def _parsed(lines: list[str]) -> list[dict[str, str]]:
    fitting = ([re.fullmatch(form, line) for line in lines] for form in FORMS)
    rows = [match.groupdict() for match in next(filter(all, fitting), []) if match]
    # `grade 1` and `grade 2` are names.
    are_names = len({row["name"] for row in rows}) < len(rows) and not HAS_A_NUMBER.search(lines[0])
    return [] if are_names and lines[0].startswith(rows[0]["name"]) and "r" not in rows[0] else rows
