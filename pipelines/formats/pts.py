"""iBUG's .pts files: x and y a line between braces, where the first pixel's centre is 1, 1."""

from pathlib import Path

import numpy as np

from pipelines.core.errors import DataError
from pipelines.formats.text import read_lines


def read_points(path: Path) -> np.ndarray:
    """In pixels from the image's top-left corner."""
    declared = None
    points = []
    for number, line in read_lines(path):
        try:
            if line.startswith("n_points"):
                declared = int(line.partition(":")[2])
            elif line not in "{}" and not line.startswith("version"):
                x, y = np.asarray_chkfinite(line.split(), float)
                points.append((x, y))
        except ValueError as error:
            where = f"{path}, line {number}"
            raise DataError(f"{line!r} is not x and y.", kind="bad line", where=where) from error
    if not points or declared not in (None, len(points)):
        cause = f"it has {len(points)} points, and n_points is {declared}."
        raise DataError(cause, kind="bad line", where=path)
    return np.array(points) - 0.5
