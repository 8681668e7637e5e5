"""What follows the path in a list: a label, numbers or a second path."""

import functools
import logging
import re
import unicodedata

import numpy as np

from pipelines.formats.lists import QUOTED, SETTLE, ListReader, Rest, bad_line, unquoted

log = logging.getLogger(__name__)

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d{1,2})?", re.ASCII)
COMMENT = re.compile(r"\s#(\s.*)?$")
EMPTY_CELLS = {"", "nan", "n/a", "#n/a"}
LABEL_COLUMNS = {"label", "labels", "class", "class_id", "category", "target"}


@functools.lru_cache(maxsize=1 << 16)  # so a million lines also share their classes' strings
def label(rest: Rest) -> str:
    """A class name, or an integer in its plain spelling. Later columns are ignored."""
    cell = _first_cell(rest)
    if cell.lower() in EMPTY_CELLS:
        raise bad_line("there is no label after the path. A line is a path, then a label.")
    if not NUMBER.fullmatch(cell):
        return unicodedata.normalize("NFC", cell)
    number = float(cell.replace(",", "."))
    if number < 0 or not number.is_integer() or re.search(r"[1-9][.,]000$", cell):
        points = " For points, use dataset=landmarks." if len(NUMBER.findall(rest.text)) > 3 else ""
        raise bad_line(
            f"the label {cell} is not plainly a whole number from 0 up, or a name.{points}"
        )
    return str(int(number))


def _first_cell(rest: Rest) -> str:
    if quoted := QUOTED.match(rest.text):
        return unquoted(quoted).strip()
    text = COMMENT.sub("", " " + rest.text).strip(" ")
    if text.startswith('"'):
        raise bad_line("a quote is not closed.")
    if rest.delimiter != " ":
        return text.partition(rest.delimiter)[0].strip()
    first, *others = text.rstrip(",;").split() or [""]
    if (others or re.search("[,;]", first)) and not NUMBER.fullmatch(first):
        raise bad_line(f"the label could be {text!r} or only its first part. {SETTLE}")
    return first


def check_label_header(columns: list[str]) -> None:
    places = [place for place, name in enumerate(columns) if name.lower() in LABEL_COLUMNS]
    if places and 1 not in places:
        raise bad_line(f"the header has the label in column {places[0] + 1}. Move it to column 2.")
    if len(columns) > 2 and not places:
        log.warning("The label is taken from column 2, %s. Later columns are ignored.", columns[1])


def points(rest: Rest) -> np.ndarray:
    """[count, 2], from x0 y0 x1 y1 and so on."""
    text = re.sub("[\"']", "", rest.text.partition("#")[0]).rstrip(",; \t")
    if rest.delimiter != "," and "," in text and "." not in text:
        if rest.delimiter != ";":
            raise bad_line("its commas could be decimal marks or separators. Use decimal points.")
        text = text.replace(",", ".")
    cells = re.split(r" *[,;\t] *|\s+", text.replace(rest.delimiter, "\t").strip())
    if rest.delimiter == " ":
        cells = [cell for cell in cells if cell]
    try:
        values = np.asarray_chkfinite(cells, np.float64)
    except ValueError as error:
        wrong = next((cell for cell in cells if not NUMBER.fullmatch(cell)), text)
        raise bad_line(f"{wrong!r} is not a number.") from error
    if len(values) % 2 or not len(values) or np.abs(values).max() > 1e9:
        raise bad_line(f"its {len(values)} numbers after the path are not pairs of x and y.")
    return values.astype(np.float32).reshape(-1, 2)


def check_points_header(columns: list[str]) -> None:
    axes = "".join(
        name[0] for name in columns[1:3] if re.fullmatch(r"[xy]_?\d+", name, re.I)
    ).lower()
    if axes in ("xx", "yx", "yy"):
        raise bad_line(f"the columns go {columns[1]}, {columns[2]}. Order them x0, y0, x1, y1.")


def second_path(rest: Rest, reader: ListReader) -> str:
    text = rest.text.strip()
    if not text.strip(",;") or text.startswith("#"):
        raise bad_line("there is no second path.")
    path, more = reader.split(text)
    if more.delimiter == " " and more.text.strip(",; \t") and not more.text.startswith("#"):
        raise bad_line(f"{more.text!r} follows the two paths. If it is part of one: {SETTLE}")
    return path


def check_pair_header(columns: list[str]) -> None:
    if re.search(r"target|sharp|clean|truth|(^|_)gt($|_)", columns[0].lower()):
        raise bad_line(f"the header has {columns[0]} first. The input goes first, then the target.")


def quoted_path(path: str) -> str:
    """As a list is written: bare where that is safe."""
    return path if re.fullmatch(r"[\w./+-]+", path) else '"' + path.replace('"', '""') + '"'
