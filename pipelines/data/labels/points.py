"""Parsing the numbers on a list's lines into points, such as facial landmarks."""

import re
from collections import Counter
from contextlib import suppress

import numpy as np

from pipelines.core import DataError, report
from pipelines.data.layouts.rows import Rows
from pipelines.io.cells import NUMBER, make_bad_line_error

MISSING_COORDINATE = -1  # A point is missing if both its x and its y have this value.
MAX_COORDINATE = 1e9
# This matches a column name such as x0, nose_x or ptx3. Either group is the axis.
AXIS_IN_NAME = re.compile(r"(?:^|[^a-z])([xy])(?:$|[^a-z])|^(?:pt|point|p|kp)([xy])\d*$", re.I)
NON_POINT_COLUMN = re.compile(
    r"v_?\d*|.*vis(ible|ibility)?_?\d*|.*(conf|score|occlu).*|.*box.*|left|top|right|bottom|"
    r"[wh]|.*(width|height)|[xy]_?(min|max)|z_?\d*",
    re.I,
)


def check_header(header: list[str]) -> None:
    """Raise a `DataError` if the column names after the first are not alternating x and y.

    A header in which no name has an axis is accepted, unless a name means something else.
    """
    names = header[1:]
    axes = [_find_axis(name) for name in names]
    has_axes = any(axes)
    other_columns = [
        name
        for name, axis in zip(names, axes, strict=True)
        if NON_POINT_COLUMN.fullmatch(name) or (has_axes and not axis)
    ]
    if other_columns:
        raise make_bad_line_error(
            f"{', '.join(other_columns[:6])} is not the x or y of a point. Remove such columns, "
            "and write -1 for both numbers of a missing point."
        )
    if has_axes and axes != ["x", "y"] * (len(axes) // 2):
        raise make_bad_line_error(
            f"the columns are {', '.join(names[:4])}. Order them x0, y0, x1, y1."
        )


def _find_axis(column_name: str) -> str | None:
    """Return "x" or "y" if a column's name has that axis in it, as noseX has, or else None."""
    separated_name = re.sub(r"(?<=[a-z])(?=[XY])", "_", column_name)
    match = AXIS_IN_NAME.search(separated_name)
    return (match[1] or match[2]).lower() if match else None


def parse_points(
    rows: Rows, columns: list[str], skip_columns: int | None, missing_point: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the valid rows, and their float32 [rows, points, 2] x and y.

    A row is reported if it cannot be parsed, or has a different number of points than most rows.
    Missing points become NaN. `skip_columns` and `missing_point` are the dataset's settings.
    """
    column_cells = [rows.get_column(name) for name in columns[skip_columns or 0 :]]
    points_by_row: dict[int, np.ndarray] = {}
    for row in range(len(rows)):
        try:
            delimiter = rows.tables[rows.table_indices[row]].delimiter
            points_by_row[row] = _parse_row([cells[row] for cells in column_cells], delimiter)
        except DataError as error:
            report(rows.make_error(row, error.cause))

    rows_by_count = Counter(map(len, points_by_row.values()))
    point_count = max(rows_by_count, key=rows_by_count.__getitem__, default=0)
    wrong_rows = [row for row, points in points_by_row.items() if len(points) != point_count]
    for row in wrong_rows:
        wrong_count = len(points_by_row.pop(row))
        report(
            rows.make_error(row, f"it has {wrong_count} points, and most lines have {point_count}.")
        )

    points = np.array(list(points_by_row.values()), np.float32)
    points = points.reshape(len(points_by_row), point_count, 2)
    is_missing = (points == MISSING_COORDINATE).all(axis=2)
    if missing_point is not None:
        is_missing |= (points == missing_point).all(axis=2)
    points[is_missing] = np.nan

    if points_by_row:
        cause = _find_ambiguity(points, skip_columns, missing_point)
        if cause:
            raise make_bad_line_error(cause).with_location(rows.tables[0].path)
    return np.array(list(points_by_row), int), points


def _parse_row(cells: list[str], delimiter: str) -> np.ndarray:
    """Return one row's cells as float32 [points, 2], or raise a `DataError`."""
    text = "\t".join(cells).replace("'", "").partition("#")[0].rstrip(",; \t")
    if "," in text and "." not in text:
        if delimiter != ";":
            raise make_bad_line_error(
                "its commas could be decimal marks or separators. Use decimal points."
            )
        text = text.replace(",", ".")

    tokens = re.split(r"[,;]\t? *| *\t *| +", text)
    with suppress(ValueError):
        values = np.array(tokens, np.float64)
        if len(values) % 2 or (np.abs(values) > MAX_COORDINATE).any():
            raise make_bad_line_error(
                f"its {len(values)} numbers after the path are not pairs of x and y."
            )
        # NaN marks a missing point only if both of its coordinates have it.
        if (np.isnan(values[::2]) == np.isnan(values[1::2])).all():
            return values.astype(np.float32).reshape(-1, 2)

    bad_token = next((token for token in tokens if not NUMBER.fullmatch(token)), text)
    raise make_bad_line_error(f"{bad_token!r} is not a number.")


def _find_ambiguity(
    points: np.ndarray, skip_columns: int | None, missing_point: int | None
) -> str | None:
    """Return a message if [rows, points, 2] values seem to hold more than points, or else None.

    Only the values are judged, because a list often has no header.
    """
    values = points.reshape(len(points), -1)
    if values.shape[1] % 3 == 0 and values.size > 9 and np.isin(values[:, 2::3], (0, 1, 2)).all():
        return "every third number is 0, 1 or 2, like a visibility flag. Remove those numbers."

    if missing_point is None and (points == 0).all(axis=2).sum(axis=1).max() > 1:
        return (
            "several points of one image are at 0, 0. Set dataset.missing_point=0 if those are "
            "missing, or -1 if they are real."
        )

    row_count, point_count, _ = points.shape
    if skip_columns is None and row_count > 3 and point_count > 3 and _has_leading_box(points):
        return (
            "the first four numbers look like a box around the points. Set dataset.skip_columns=4 "
            "if they are a box, or 0 if they are points."
        )
    return None


def _has_leading_box(points: np.ndarray) -> bool:
    """Return whether, in all of [rows, points, 2], the first two form a box around the others."""
    top_left, second_pair, other_points = points[:, :1], points[:, 1:2], points[:, 2:]
    for bottom_right in (second_pair, top_left + second_pair):  # The box is xyxy or xywh.
        is_outside = (other_points < top_left) | (other_points > bottom_right)
        if not is_outside.any():
            return True
    return False
