"""The files that name a mask's ids, and may give their colours."""

import re
from pathlib import Path

from pipelines.core import DataError
from pipelines.io.masks import WHITE, Colour
from pipelines.io.text import read_lines

VOID_NAMES = ("void", "ignore", "ignored")
GAP = r"[\s,;:]+"
COLOUR = rf"(?P<r>\d{{1,3}}){GAP}(?P<g>\d{{1,3}}){GAP}(?P<b>\d{{1,3}})"
ID, NAME = r"(?P<id>\d{1,3})", r"(?P<name>[^,;:]*[^\d\s,;:].*?)"
# The first that fits every line is the file's.
FORMS = (
    rf"{COLOUR}{GAP}{NAME}",
    rf"{ID}{GAP}{NAME}{GAP}{COLOUR}",
    rf"{NAME}{GAP}{COLOUR}[\s,;:]*",
    rf"{ID}{GAP}{NAME}",
    rf"{NAME}\s*[\t,;:]\s*{ID}",
)
HEADING = r"(class|classes|category|label|name|id|index|pixel|value|colou?r|r|g|b|red|green|blue)s?"
HEADER = re.compile(rf"(?!(red|green|blue|r|g|b)$){HEADING}([\s,;:_]+{HEADING})*|__ignore__", re.I)


def read_classes(path: Path) -> tuple[list[str], list[Colour]]:
    """By id. A line is a name, with its id or its red, green and blue or neither."""
    lines = [text.replace('"', "") for _, text in read_lines(path) if not text.startswith("#")]
    lines = lines[bool(lines and HEADER.fullmatch(lines[0])) :]
    fitting = ([re.fullmatch(form, line) for line in lines] for form in FORMS)
    rows = [match.groupdict() for match in next(filter(all, fitting), []) if match]
    if not rows:
        if odd := [line for line in lines if re.search(r"^\d+[\t,;:]|[\t,;:]\s*\d+$", line)]:
            cause = f"only some lines have an id or a colour, such as {odd[0]!r}."
            raise DataError(cause, kind="bad line", where=path)
        return lines, []
    by_id = {int(row.get("id", at)): row for at, row in enumerate(rows)}
    if len(by_id) < len(rows) or max(by_id) > WHITE:
        raise DataError("an id is there twice, or is over 255.", kind="bad line", where=path)
    if "r" in rows[0] or by_id.keys() == {0, WHITE}:
        if "r" in rows[0] and max(by_id) >= len(rows):
            raise DataError("the ids must run from 0, with no gap.", kind="bad line", where=path)
        rows = [by_id[at] for at in sorted(by_id)]
        colours = [(int(row["r"]), int(row["g"]), int(row["b"])) for row in rows if "r" in row]
        return [row["name"] for row in rows], colours
    names = {at: row["name"] for at, row in by_id.items()}
    if names.get(WHITE, "").lower() in (*VOID_NAMES, "unlabeled", "unlabelled"):
        del names[WHITE]
    return [names.get(at, str(at)) for at in range(max(names, default=0) + 1)], []
