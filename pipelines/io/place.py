"""Where an image lies on the map, and laying one image on the grid of another."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipelines.core import DataError, Size
from pipelines.core.scenes import Pixels, Scene, Window

SLACK = 0.51  # pixels; tools differ on whether a coordinate is a pixel's corner or its centre
DATUM_SHIFT = 0.01  # of an image's extent, within which two coordinate systems count as one


@dataclass(frozen=True)
class Place:
    """A TIFF's georeference, as rasterio gives it. A plain TIFF's is empty."""

    transform: Any = None  # an `Affine` from a pixel's x and y to the map
    crs: Any = None
    gcps: tuple[Any, ...] = ()  # ground control points
    rpcs: Any = None  # a satellite's rational polynomial coefficients

    def __bool__(self) -> bool:
        return bool(self.transform is not None or self.crs or self.gcps or self.rpcs)

    def resized(self, size: Size, new_size: Size) -> "Place":
        """Return the place of an image of the same ground, with another height and width."""
        if not self or size == new_size:
            return self
        from rasterio import Affine
        from rasterio.control import GroundControlPoint
        from rasterio.rpc import RPC

        down, across = new_size[0] / size[0], new_size[1] / size[1]
        gcps = tuple(
            GroundControlPoint(point.row * down, point.col * across, point.x, point.y, point.z)
            for point in self.gcps
        )
        place = replace(self, gcps=gcps)
        if self.transform is not None:
            place = replace(place, transform=self.transform * Affine.scale(1 / across, 1 / down))
        if self.rpcs:
            values = self.rpcs.to_dict()
            for axis, scale in (("line", down), ("samp", across)):  # They count pixel centres.
                values[f"{axis}_off"] = (values[f"{axis}_off"] + 0.5) * scale - 0.5
                values[f"{axis}_scale"] *= scale
            place = replace(place, rpcs=RPC(**values))
        return place


def on_grid_of(pixels: Pixels, place: Place, image_place: Place, image_size: Size) -> Pixels:
    """Return a mask or a band with the pixel that lies under each of an image's, by nearest.

    If either has no transform, or both have one grid, the same object is returned.
    """
    place, image_place = _with_transform(place), _with_transform(image_place)
    if place.transform is None or image_place.transform is None:
        return pixels
    height, width = image_size
    corners = np.array([[0, width, 0, width], [0, 0, height, height]], float)
    _require_one_system(place, image_place, corners)
    matrix = np.reshape(tuple(~place.transform * image_place.transform), (3, 3))[:2]
    mapped = matrix[:, :2] @ corners + matrix[:, 2:]
    if pixels.shape[:2] == image_size and np.abs(mapped - corners).max() <= SLACK:
        return pixels
    sides = np.array(pixels.shape[1::-1])[:, None]
    slack = SLACK * max(1, np.abs(matrix[:, :2]).max())
    if not ((mapped >= -slack) & (mapped <= sides + slack)).all():
        raise _other_ground("on the map, it does not cover its image")

    def read(window: Window) -> np.ndarray:
        ys, xs = (np.arange(span.start, span.stop) + 0.5 for span in window)
        columns, rows = (
            np.floor(a * xs + b * ys[:, None] + offset).astype(int).clip(0, side - 1)
            for (a, b, offset), side in zip(matrix, sides[:, 0], strict=True)
        )
        top, left = rows.min(), columns.min()
        return pixels[top : rows.max() + 1, left : columns.max() + 1][rows - top, columns - left]

    return Scene((height, width, pixels.shape[2]), read)


def _with_transform(place: Place) -> Place:
    """Return the place with the transform that best fits its control points, if it has those."""
    if place.transform is not None or len(place.gcps) < 3:
        return place
    from rasterio.transform import from_gcps

    transform = from_gcps(place.gcps)
    return place if transform.is_degenerate else replace(place, transform=transform)


def _require_one_system(place: Place, image_place: Place, corners: np.ndarray) -> None:
    """One coordinate system has many spellings, so two are compared by where they put points."""
    if not place.crs or not image_place.crs or place.crs == image_place.crs:
        return
    from rasterio.warp import transform

    moved = points = np.array(image_place.transform * tuple(corners))
    with suppress(Exception):  # GDAL's errors are private types. A local system has no such way.
        moved = np.array(transform(image_place.crs, place.crs, *points))
    if not np.abs(moved - points).max() <= DATUM_SHIFT * np.ptp(points, axis=1).max():
        raise _other_ground("its map has another coordinate system than its image's")


def _other_ground(cause: str) -> DataError:
    remedy = (
        "Warp it to the image's grid, with 255 for ground that it does not cover. If its pixels "
        "already match the image's, save it with no georeference."
    )
    return DataError(f"{cause}. {remedy}", kind="unequal pair")
