"""Points, as a list gives them."""

from dataclasses import dataclass

import numpy as np

from pipelines.core import DataError, Example, Size
from pipelines.data.annotations.base import AnnotationColumn

MOST_OUTSIDE = 0.5  # how far past an edge a point may lie, as a fraction of the side


@dataclass(frozen=True, eq=False)
class PointColumn(AnnotationColumn):
    """The values are float32 [examples, points, 2], as x and y. A missing point is NaN."""

    in_pixels: bool  # or else in normalized coordinates

    def load(self, row: int, image_size: Size) -> Example:
        points = self.values[row]
        if self.in_pixels:
            points = points / np.array(image_size[::-1], np.float32)
        if np.isnan(points).all():
            raise DataError("every point is missing.", kind="bad line")
        distances = np.abs(points - 0.5).max(axis=1)
        if np.nanmax(distances) > 0.5 + MOST_OUTSIDE:
            worst = np.nanargmax(distances)
            x, y = self.values[row, worst]
            cause = f"point {worst}, at {x:g}, {y:g}, is far outside the image."
            raise DataError(cause, kind="points outside")
        return {"points": points}
