"""`PointColumn`, which holds each example's points, as a list file gives them."""

from dataclasses import dataclass

import numpy as np

from pipelines.core import DataError, Example, Size
from pipelines.data.annotations.base import AnnotationColumn

MAX_OVERSHOOT = 0.5  # how far a point may be outside the image, in normalized coordinates


@dataclass(frozen=True, eq=False)
class PointColumn(AnnotationColumn):
    """A column whose values are float32 [examples, points, 2], as x and y, with NaN if missing."""

    in_pixels: bool  # whether the values are in pixels, or in normalized coordinates

    def load(self, row: int, image_size: Size) -> Example:
        """Return a row's normalized points.

        Raises a `DataError` if all of them are missing, or if one is far outside the image.
        """
        points = self.values[row]
        if self.in_pixels:
            height, width = image_size
            points = points / np.array((width, height), np.float32)
        if np.isnan(points).all():
            raise DataError("every point is missing.", kind="bad line")

        distances_from_centre = np.abs(points - 0.5).max(axis=1)
        if np.nanmax(distances_from_centre) > 0.5 + MAX_OVERSHOOT:
            farthest = np.nanargmax(distances_from_centre)
            x, y = self.values[row, farthest]
            cause = f"point {farthest}, at {x:g}, {y:g}, is far outside the image."
            raise DataError(cause, kind="points outside")
        return {"points": points}
