"""From the numbers on a list's lines to points."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from pipelines.core import DataError, report
from pipelines.data.layouts.rows import Rows
from pipelines.io.cells import NUMBER, bad_line

MISSING = -1  # for both x and y
AXIS = re.compile(r"(?:^|[^a-z])([xy])(?:$|[^a-z])|^(?:pt|point|p|kp)([xy])\d*$", re.I)
NO_POINT = re.compile(
    r"v_?\d*|.*vis(ible|ibility)?_?\d*|.*(conf|score|occlu).*|.*box.*|left|top|right|bottom|"
    r"[wh]|.*(width|height)|[xy]_?(min|max)|z_?\d*",
    re.I,
)


def check_header(header: list[str]) -> None:
    matches = [AXIS.search(re.sub(r"(?<=[a-z])(?=[XY])", "_", name)) for name in header[1:]]
    axes = [match and (match[1] or match[2]).lower() for match in matches]
    pairs = zip(header[1:], axes, strict=True)
    odd = [name for name, axis in pairs if NO_POINT.fullmatch(name) or (any(axes) and not axis)]
    if odd:
        raise bad_line(
            f"{', '.join(odd[:6])} is no point's x or y. Remove such columns, and write -1 for "
            "both numbers of a missing point."
        )
    if any(axes) and axes != ["x", "y"] * (len(axes) // 2):
        raise bad_line(f"the columns go {', '.join(header[1:5])}. Order them x0, y0, x1, y1.")


def points_of(
    rows: Rows, names: list[str], skipped: int | None, missing: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that have the usual count, and their points from the columns `names`."""
    found: dict[int, np.ndarray] = {}
    columns = [rows.column(name) for name in names[skipped or 0 :]]
    for row in range(len(rows)):
        try:
            delimiter = rows.tables[rows.owners[row]].delimiter
            found[row] = _points([column[row] for column in columns], delimiter)
        except DataError as fault:
            report(rows.fault(row, fault.cause))
    usual = max((counts := Counter(map(len, found.values()))), key=counts.__getitem__, default=0)
    for row in [row for row, points in found.items() if len(points) != usual]:
        cause = f"it has {len(found.pop(row))} points, and most lines have {usual}."
        report(rows.fault(row, cause))
    points = np.array(list(found.values()), np.float32).reshape(len(found), usual, 2)
    points[((points == MISSING).all(axis=2)) | (points == missing).all(axis=2)] = np.nan
    for cause in _doubts(points, skipped, missing) if found else ():
        raise bad_line(cause).at(rows.tables[0].path)
    return np.array(list(found), int), points


def _points(cells: list[str], delimiter: str) -> np.ndarray:
    text = "\t".join(cells).replace("'", "").partition("#")[0].rstrip(",; \t")
    if "," in text and "." not in text:
        if delimiter != ";":
            raise bad_line("its commas could be decimal marks or separators. Use decimal points.")
        text = text.replace(",", ".")
    cells = re.split(r"[,;]\t? *| *\t *| +", text)
    with suppress(ValueError):
        values = np.array(cells, np.float64)
        if len(values) % 2 or (np.abs(values) > 1e9).any():
            raise bad_line(f"its {len(values)} numbers after the path are not pairs of x and y.")
        if (np.isnan(values[::2]) == np.isnan(values[1::2])).all():
            return values.astype(np.float32).reshape(-1, 2)
    wrong = next((cell for cell in cells if not NUMBER.fullmatch(cell)), text)
    raise bad_line(f"{wrong!r} is not a number.")


def _doubts(points: np.ndarray, skipped: int | None, missing: int | None) -> Iterator[str]:
    """With no header to go by."""
    flat = points.reshape(len(points), -1)
    if flat.shape[1] % 3 == 0 and flat.size > 9 and np.isin(flat[:, 2::3], (0, 1, 2)).all():
        yield "every third number is 0, 1 or 2, as a flag of visibility is. Remove those."
    if missing is None and (points == 0).all(axis=2).sum(axis=1).max() > 1:
        mend = "Set dataset.missing_point=0 if those are missing, or -1 if they are real."
        yield f"several points of one image lie at 0, 0. {mend}"
    low, far, rest = points[:, :1], points[:, 1:2], points[:, 2:]
    is_inside = (not ((rest < low) | (rest > high)).any() for high in (far, low + far))
    if skipped is None and min(points.shape[:2]) > 3 and any(is_inside):
        mend = "Set dataset.skip_columns=4 if they are, or 0 if they are points."
        yield f"the first four numbers look like a box about the points. {mend}"
