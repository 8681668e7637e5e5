"""Signs, in a list's header or its rows, that its columns are not what the dataset expects."""

import re

import numpy as np

from pipelines.formats import list_values
from pipelines.formats.lists import Rest, bad_line

LABEL_NAME = re.compile(
    r"(labels?|class(es)?|category|targets?|tags?|species|breed|diagnosis)"
    r"([ _.-]?(id|idx|index|name))?",
    re.I,
)
NO_LABEL_NAME = re.compile(
    r"((image|img|roi|bbox)[ _.-]?)?(width|height|w|h|size|[xy]_?(\d|min|max)|id|url|path|name)"
    r"|file[ _]?(name|path|size)?|k?fold|split|usage|is_valid",
    re.I,
)
AXIS = re.compile(r"(?:^|[^a-z])([xy])(?:$|[^a-z])|^(?:pt|point|p|kp)([xy])\d*$", re.I)
NO_POINT = re.compile(
    r"v_?\d*|.*vis(ible|ibility)?_?\d*|.*(conf|score|occlu).*|.*box.*|left|top|right|bottom|"
    r"[wh]|.*(width|height)|[xy]_?(min|max)|z_?\d*",
    re.I,
)
TARGET_WORDS = re.compile(
    r"(^|[^a-z])(hq|hr|gt|high|ground|reference|output|sharp|clean|target)", re.I
)
INPUT_WORDS = re.compile(r"(^|[^a-z])(lq|lr|low|noisy|blur|input|degraded|hazy|rainy)", re.I)
USE_TABLE = "dataset=image_table chooses columns by their names."


class LabelColumns:
    """Reads labels, and watches for one-hot columns and for a label in a later column."""

    def __init__(self) -> None:
        self.may_be_flags = True
        self.sums: set[int] = set()
        self.width = 0

    def check_header(self, columns: list[str]) -> None:
        named = [name for name in columns[1:] if LABEL_NAME.fullmatch(name)]
        if columns[1:2] and columns[1] in named:
            self.may_be_flags = len(named) > 1
        elif named or (len(columns) > 2 and NO_LABEL_NAME.fullmatch(columns[1])):
            raise bad_line(f"column 2 is {columns[1]}, and a list has its label there. {USE_TABLE}")
        else:
            list_values.check_label_header(columns)

    def label(self, rest: Rest) -> str:
        if self.may_be_flags:
            cells = re.findall(
                r"[^\s,;\"']+", rest.text.partition("#")[0].replace(rest.delimiter, " ")
            )
            self.may_be_flags = len(cells) > 1 and all(
                re.fullmatch(r"-?[01](\.0)?", c) for c in cells
            )
            self.sums.add(sum(cell[0] == "1" for cell in cells))
            self.width = len(cells)
        return list_values.label(rest)

    @property
    def are_flags(self) -> bool:
        return self.may_be_flags and (self.width > 2 or self.sums == {1})


def check_points_header(columns: list[str]) -> None:
    list_values.check_points_header(columns)
    matches = [AXIS.search(re.sub(r"(?<=[a-z])(?=[XY])", "_", name)) for name in columns[1:]]
    axes = [match and (match[1] or match[2]).lower() for match in matches]
    pairs = zip(columns[1:], axes, strict=True)
    odd = [name for name, axis in pairs if NO_POINT.fullmatch(name) or (any(axes) and not axis)]
    if odd:
        raise bad_line(
            f"{', '.join(odd[:6])} is no point's x or y. Remove such columns, and write -1 for "
            "both numbers of a missing point."
        )
    if any(axes) and axes != ["x", "y"] * (len(axes) // 2):
        raise bad_line(f"the columns go {', '.join(columns[1:5])}. Order them x0, y0, x1, y1.")


def doubt_about_points(rows: np.ndarray) -> tuple[str, bool] | None:
    """For [rows, points, 2] with no header to go by: a cause, and whether it is certain."""
    flat = rows.reshape(len(rows), -1)
    thirds = flat[:, 2::3]
    if flat.shape[1] % 3 == 0 and thirds.size > 3 and np.isin(thirds, (0, 1, 2)).all():
        return "every third number is 0, 1 or 2, as a flag of visibility is. Remove those.", True
    if (rows == 0).all(axis=2).sum(axis=1).max() > 1:
        return "several points of one image lie at 0, 0. If they are missing, write -1 -1.", False
    if len(rows) > 3 and rows.shape[1] > 3:
        low, far, rest = rows[:, :1], rows[:, 1:2], rows[:, 2:]
        if any(not ((rest < low) | (rest > high)).any() for high in (far, low + far)):
            return (
                "the first four numbers look like a box about the points. If so, remove them.",
                False,
            )
    return None


def check_pair_header(columns: list[str]) -> None:
    list_values.check_pair_header(columns)
    if are_swapped(*columns[:2]):
        raise bad_line(f"the header has {columns[0]} first. The input goes first, then the target.")


def are_swapped(first: str, second: str) -> bool:
    def leaning(name: str) -> int:
        return len(TARGET_WORDS.findall(name)) - len(INPUT_WORDS.findall(name))

    return leaning(first) > leaning(second)
