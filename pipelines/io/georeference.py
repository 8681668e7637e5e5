"""An image's georeference (its position on the map), and resampling to another image's grid."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipelines.core import DataError, Size
from pipelines.core.scenes import Pixels, Scene
from pipelines.standalone.tiles import Window

# Tools disagree on whether a coordinate is a pixel's corner or its centre.
PIXEL_TOLERANCE = 0.51
# Two coordinate systems count as one if they differ by up to this fraction of the image's extent.
MAX_DATUM_SHIFT = 0.01


@dataclass(frozen=True)
class Georeference:
    """An image's georeference, as rasterio gives it. A plain TIFF's is empty, and so is false."""

    transform: Any = None  # An `Affine` from a pixel's x and y to map coordinates.
    crs: Any = None  # The coordinate reference system.
    gcps: tuple[Any, ...] = ()  # Ground control points.
    rpcs: Any = None  # A satellite's rational polynomial coefficients.

    def __bool__(self) -> bool:
        """Return whether any transform, coordinate system, control points or RPCs are set."""
        return bool(self.transform is not None or self.crs or self.gcps or self.rpcs)

    def rescale(self, size: Size, new_size: Size) -> "Georeference":
        """Return the georeference of the same ground after the image is resized to `new_size`."""
        if not self or size == new_size:
            return self
        from rasterio import Affine
        from rasterio.control import GroundControlPoint
        from rasterio.rpc import RPC

        scale_y = new_size[0] / size[0]
        scale_x = new_size[1] / size[1]
        gcps = tuple(
            GroundControlPoint(point.row * scale_y, point.col * scale_x, point.x, point.y, point.z)
            for point in self.gcps
        )

        transform = self.transform
        if transform is not None:
            transform = transform * Affine.scale(1 / scale_x, 1 / scale_y)

        rpcs = self.rpcs
        if rpcs:
            coefficients = rpcs.to_dict()
            for axis, scale in (("line", scale_y), ("samp", scale_x)):
                # RPCs count from the centre of the first pixel.
                coefficients[f"{axis}_off"] = (coefficients[f"{axis}_off"] + 0.5) * scale - 0.5
                coefficients[f"{axis}_scale"] *= scale
            rpcs = RPC(**coefficients)
        return replace(self, transform=transform, gcps=gcps, rpcs=rpcs)


def resample_to_grid(
    pixels: Pixels, georeference: Georeference, image_georeference: Georeference, image_size: Size
) -> Pixels:
    """Resample a mask or a band to an image's grid on the map, lazily and by nearest neighbour.

    Return `pixels` itself if either has no transform, or if their grids are the same. Raise a
    `DataError` if the pixels do not cover the image, or use another coordinate system.
    """
    georeference = _fit_transform(georeference)
    image_georeference = _fit_transform(image_georeference)
    if georeference.transform is None or image_georeference.transform is None:
        return pixels

    height, width = image_size
    corners = np.array([[0, width, 0, width], [0, 0, height, height]], float)  # The rows are x, y.
    _require_same_crs(georeference, image_georeference, corners)

    # This [2, 3] matrix maps the image's x and y to those of `pixels`.
    image_to_source = ~georeference.transform * image_georeference.transform
    matrix = np.reshape(tuple(image_to_source), (3, 3))[:2]
    source_corners = matrix[:, :2] @ corners + matrix[:, 2:]
    if pixels.shape[:2] == image_size and np.abs(source_corners - corners).max() <= PIXEL_TOLERANCE:
        return pixels

    source_height, source_width = pixels.shape[:2]
    source_extent = np.array([[source_width], [source_height]])
    tolerance = PIXEL_TOLERANCE * max(1, np.abs(matrix[:, :2]).max())
    is_covered = (source_corners >= -tolerance) & (source_corners <= source_extent + tolerance)
    if not is_covered.all():
        raise _make_mismatch_error("on the map, it does not cover its image")

    def read_resampled(window: Window) -> np.ndarray:
        """Read one window of the image's grid from the other grid, by nearest neighbour."""
        ys, xs = (np.arange(span.start, span.stop) + 0.5 for span in window)

        def find_nearest(matrix_row: np.ndarray, length: int) -> np.ndarray:
            """Return the nearest source row or column for each pixel of the window."""
            x_weight, y_weight, offset = matrix_row
            positions = x_weight * xs + y_weight * ys[:, None] + offset
            return np.asarray(np.floor(positions).astype(int).clip(0, length - 1))

        columns = find_nearest(matrix[0], source_width)
        rows = find_nearest(matrix[1], source_height)
        top, left = rows.min(), columns.min()
        source = pixels[top : rows.max() + 1, left : columns.max() + 1]
        return np.asarray(source[rows - top, columns - left])

    return Scene((height, width, pixels.shape[2]), read_resampled)


def _fit_transform(georeference: Georeference) -> Georeference:
    """Return a georeference with a transform fitted to its control points, if it has only those."""
    if georeference.transform is not None or len(georeference.gcps) < 3:
        return georeference
    from rasterio.transform import from_gcps

    transform = from_gcps(georeference.gcps)
    if transform.is_degenerate:
        return georeference
    return replace(georeference, transform=transform)


def _require_same_crs(
    georeference: Georeference, image_georeference: Georeference, corners: np.ndarray
) -> None:
    """Raise a `DataError` if two georeferences use different coordinate systems.

    One system can be written in many ways, so they are compared by where they put the image's
    `corners`, which are [2, 4] pixel coordinates.
    """
    crs, image_crs = georeference.crs, image_georeference.crs
    if not crs or not image_crs or crs == image_crs:
        return
    from rasterio.warp import transform

    points = np.array(image_georeference.transform * tuple(corners))
    converted_points = points
    # A local system cannot be converted to another one, and GDAL's errors are private types.
    with suppress(Exception):
        converted_points = np.array(transform(image_crs, crs, *points))

    shift = np.abs(converted_points - points).max()
    if not shift <= MAX_DATUM_SHIFT * np.ptp(points, axis=1).max():  # NaN fails this too.
        raise _make_mismatch_error("on the map, it uses another coordinate system than its image")


def _make_mismatch_error(problem: str) -> DataError:
    """Return the error, with its remedy, for a file that does not match its image on the map."""
    remedy = (
        "Warp it to the image's grid, with 255 for ground that it does not cover. If its pixels "
        "already match the image's, save it with no georeference."
    )
    return DataError(f"{problem}. {remedy}", kind="unequal pair")
