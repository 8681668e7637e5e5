"""The physical size of a pixel, where a TIFF states it: on the map, or under a microscope."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import tifffile

from pipelines.core import Size
from pipelines.io import archives
from pipelines.io.georeference import Georeference
from pipelines.io.jpeg import ORIENTATION_TAG

EQUAL_AREA_CRS = "EPSG:6933"
MAX_MAP_DISTORTION = 0.01  # A map's own areas are used if they are this close to the ground's.
SCREEN_RESOLUTIONS = (1, 72, 96)  # Programs write these dots per inch when they know no size.
MICROMETRES = (
    "um",
    "micron",
    "microns",
    "\N{MICRO SIGN}m",
    "\N{GREEK SMALL LETTER MU}m",
    r"\u00B5m",
)
FIRST_TRANSPOSED_ORIENTATION = 5  # From this EXIF orientation on, rows and columns are swapped.
RESOLUTION_UNITS = {2: "in", 3: "cm", 4: "mm", 5: "um"}


class PixelSize(NamedTuple):
    """The lengths of one pixel's sides."""

    width: float
    height: float
    unit: str  # such as cm, or um for micrometres


class PixelArea(NamedTuple):
    """The area that one pixel covers."""

    value: float
    unit: str  # such as m² or µm²


def read_pixel_area(
    file: Path | None, georeference: Georeference | None, size: Size
) -> PixelArea | None:
    """Return the area of an image's pixel, or None unless its file is a TIFF that states one."""
    if georeference and georeference.transform is not None and georeference.crs:
        return _measure_on_ground(georeference, size)
    pixel = read_pixel_size(file, georeference)
    if not pixel:
        return None
    return PixelArea(pixel.width * pixel.height, "µm²" if pixel.unit == "um" else f"{pixel.unit}²")


def read_pixel_size(file: Path | None, georeference: Georeference | None) -> PixelSize | None:
    """Return the size that a TIFF's tags state for the pixels of its upright image, if any."""
    if georeference is None or file is None:  # Every TIFF has a georeference, if only an empty one.
        return None
    # The pixels were read already, so damaged metadata only means that the size is unknown.
    with (
        suppress(ValueError, KeyError, ArithmeticError, ElementTree.ParseError),
        archives.open_file(str(file)) as stream,
        tifffile.TiffFile(stream) as tiff,
    ):
        pixel = _read_ome_size(tiff) or _read_resolution(tiff)
        if pixel and pixel.width > 0 and pixel.height > 0:
            width, height, unit = pixel
            if tiff.pages.first.tags.valueof(ORIENTATION_TAG, 1) >= FIRST_TRANSPOSED_ORIENTATION:
                width, height = height, width
            return PixelSize(width, height, _normalize_unit(unit))
    return None


def _measure_on_ground(georeference: Georeference, size: Size) -> PixelArea | None:
    """Return the area of the pixel at a map's centre. Degrees and Mercator's metres distort it."""
    from rasterio.warp import transform

    crs = georeference.crs
    if not (crs.is_projected or crs.is_geographic):
        return None
    corners = np.array([[0, 1, 0], [0, 0, 1]]) + np.array(size[::-1])[:, None] / 2
    points = np.array(transform(crs, EQUAL_AREA_CRS, *(georeference.transform * tuple(corners))))
    area = abs(float(np.linalg.det(points[:, 1:] - points[:, :1])))
    if crs.is_projected:
        map_area = abs(georeference.transform.determinant) * crs.linear_units_factor[1] ** 2
        if not abs(map_area - area) > MAX_MAP_DISTORTION * area:
            area = map_area
    return PixelArea(area, "m²")


def _read_ome_size(tiff: tifffile.TiffFile) -> PixelSize | None:
    """Return the size that OME's XML states. Raise a `ValueError` if its sides' units differ."""
    if not tiff.ome_metadata:
        return None
    pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels[@PhysicalSizeX]")
    if pixels is None:
        return None
    [unit] = {_normalize_unit(pixels.get(f"PhysicalSize{axis}Unit", "um")) for axis in "XY"}
    width, height = (float(pixels.attrib[f"PhysicalSize{axis}"]) for axis in "XY")
    return PixelSize(width, height, unit)


def _read_resolution(tiff: tifffile.TiffFile) -> PixelSize | None:
    """Return the size that a TIFF's resolution states, in ImageJ's unit or else in its own."""
    page = tiff.pages.first
    across, down = page.get_resolution()
    unit = (tiff.imagej_metadata or {}).get("unit") or RESOLUTION_UNITS.get(page.resolutionunit)
    is_screen = unit in ("in", "inch") and round(across) in SCREEN_RESOLUTIONS
    # A camera's resolution is that of a print.
    if not unit or unit in ("pixel", "pixels") or is_screen or "FocalLength" in _read_exif(page):
        return None
    return PixelSize(1 / across, 1 / down, str(unit))


def _read_exif(page: tifffile.TiffPage) -> dict[str, object]:
    """Return a page's EXIF tags by name."""
    return dict(page.tags.valueof("ExifTag", {}))


def _normalize_unit(unit: str) -> str:
    """Return a unit of length, with one spelling for micrometres."""
    return "um" if unit in MICROMETRES else unit
