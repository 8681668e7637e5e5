"""The physical area of a pixel, where a TIFF states it: on the map, or under a microscope."""

import math
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import tifffile

from pipelines.core import Size
from pipelines.io import archives
from pipelines.io.georeference import Georeference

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
RESOLUTION_UNITS = {2: "in", 3: "cm", 4: "mm", 5: "um"}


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
    if georeference is None or file is None:
        return None
    # The pixels were read already, so damaged metadata only means that the size is unknown.
    with (
        suppress(ValueError, KeyError, ArithmeticError, ElementTree.ParseError),
        archives.open_file(str(file)) as stream,
        tifffile.TiffFile(stream) as tiff,
    ):
        return _read_stated_area(tiff)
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


def _read_stated_area(tiff: tifffile.TiffFile) -> PixelArea | None:
    """Return the area that OME's XML states, or else the one of the TIFF's resolution."""
    if tiff.ome_metadata:
        pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels[@PhysicalSizeX]")
        if pixels is not None:
            units = {pixels.get(f"PhysicalSize{axis}Unit", "um") for axis in "XY"}
            area = float(pixels.attrib["PhysicalSizeX"]) * float(pixels.attrib["PhysicalSizeY"])
            return _to_pixel_area(area, units.pop()) if len(units) == 1 else None

    page = tiff.pages.first
    resolution = page.get_resolution()
    unit = (tiff.imagej_metadata or {}).get("unit") or RESOLUTION_UNITS.get(page.resolutionunit)
    is_screen = unit in ("in", "inch") and round(resolution[0]) in SCREEN_RESOLUTIONS
    # A camera's resolution is that of a print.
    if not unit or unit in ("pixel", "pixels") or is_screen or "FocalLength" in _read_exif(page):
        return None
    return _to_pixel_area(1 / math.prod(resolution), str(unit))


def _read_exif(page: tifffile.TiffPage) -> dict[str, object]:
    """Return a page's EXIF tags by name."""
    return dict(page.tags.valueof("ExifTag", {}))


def _to_pixel_area(value: float, length_unit: str) -> PixelArea:
    """Return an area in the square of a unit, with one spelling for micrometres."""
    return PixelArea(value, "µm²" if length_unit in MICROMETRES else f"{length_unit}²")
