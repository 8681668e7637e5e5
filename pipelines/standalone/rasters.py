"""Reading rasters: images with over 8 bits, or with other bands than grey or RGB."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from pipelines.standalone.common import UserError
from pipelines.standalone.reading import ImageReader, apply_orientation, load_bands

# GDAL's driver is chosen by the file's name, because some other drivers follow links in a file.
GDAL_DRIVERS = {
    **dict.fromkeys((".tif", ".tiff"), "GTiff"),
    **dict.fromkeys((".jp2", ".j2k"), "JP2OpenJPEG"),
    **dict.fromkeys((".pgm", ".ppm"), "PNM"),
    ".png": "PNG",
}
# A magnitude of this or more is infinity, or one of the extreme values that stand for nodata.
MAX_VALID_MAGNITUDE = 1e38


@dataclass(frozen=True, kw_only=True)
class RasterReader(ImageReader):
    """Reads an image to float32 values of the bands that the model uses, with NaN where missing."""

    raster: dict[str, Any]  # `raster` in export.json
    nodata: Any = None  # a number that is missing even in a file that does not say so, or "none"

    def read_file(self, path: Path) -> np.ndarray:
        """Return the values of a raster file. Only the file says which of them are missing."""
        band_count, dtype = self.raster["form"]
        suffix = path.suffix.lower()
        is_valid = None
        if suffix == ".npy":
            stored = load_bands(path, band_count)
        elif GDAL_DRIVERS.get(suffix) == "GTiff" or (suffix in GDAL_DRIVERS and dtype != "uint8"):
            stored, is_valid = read_with_gdal(path, self.exif)
        else:
            stored = self.decode_file(path)

        if stored.dtype.name != dtype:
            raise UserError(f"it holds {stored.dtype}, but the training images held {dtype}.")
        return self._to_values(stored, None if self.nodata == "none" else self.nodata, is_valid)

    def convert(self, pixels: np.ndarray) -> np.ndarray:
        """Return the values of an array with all the bands. Train's no-data value is missing."""
        return self._to_values(pixels, self.raster["nodata"], None)

    def to_network_input(self, pixels: np.ndarray) -> np.ndarray:
        """Put each used band back at its place in a file, where the network selects it from."""
        nodata = self.raster["nodata"]
        if nodata is not None:
            # The network takes this value for missing, but here only NaN is.
            just_above = np.float32(nodata + max(abs(nodata) * 1e-6, 1e-30))
            pixels = np.where(pixels == nodata, just_above, pixels)
        all_bands = np.zeros((*pixels.shape[:2], self.raster["form"][0]), np.float32)
        all_bands[..., np.subtract(self.raster["bands"], 1)] = pixels
        return all_bands

    def _to_values(self, stored: np.ndarray, nodata: float | None, is_valid: Any) -> np.ndarray:
        """Return the used bands of [height, width, bands], or raise UserError for other bands."""
        band_count = self.raster["form"][0]
        if stored.shape[2:] != (band_count,):
            raise UserError(f"it is {list(stored.shape)}, but the model takes {band_count} bands.")
        return select_values(stored, self.raster["bands"], self.raster["window"], nodata, is_valid)


@dataclass(frozen=True, kw_only=True)
class WhiteLevelReader(ImageReader):
    """Reads images of any depth as 8-bit ones, in which `white_level` becomes 255."""

    white_level: int

    def decode_file(self, path: Path) -> np.ndarray:
        """Return a file's upright pixels. Only a file that Pillow cannot read needs rasterio."""
        try:
            return super().decode_file(path)
        except UserError:
            if path.suffix.lower() not in GDAL_DRIVERS:
                raise
            return read_with_gdal(path, self.exif)[0]

    def convert(self, pixels: np.ndarray) -> np.ndarray:
        """Scale deep pixels to 8 bits, and convert them to the model's channels."""
        if pixels.dtype != np.uint8:
            colours = pixels[..., : 1 if pixels.shape[2] < 3 else 3]
            if not 0 <= colours.min() <= colours.max() <= self.white_level:
                raise UserError(f"its values are outside the range 0 to {self.white_level}.")
            pixels = np.rint(colours * (255 / self.white_level)).astype(np.uint8)
        return super().convert(pixels)


def select_values(
    stored: np.ndarray, bands: Any, window: Any, nodata: float | None, is_valid: np.ndarray | None
) -> np.ndarray:
    """Return some bands of [height, width, bands] pixels as float32, with NaN for missing values.

    `bands` are numbered from 1. `is_valid` marks the pixels that have data, either in one band for
    all or in each band. Values are clipped to `window`, a minimum and a maximum, if that is set.
    """
    band_indices = np.subtract(bands, 1)
    used_bands = stored[..., band_indices]
    with np.errstate(over="ignore"):
        values = used_bands.astype(np.float32, order="C")
        values[~(np.abs(values) < MAX_VALID_MAGNITUDE)] = np.nan
        if nodata is not None:
            values[used_bands == nodata] = np.nan
    if is_valid is not None:
        values[~np.broadcast_to(is_valid, stored.shape)[..., band_indices]] = np.nan

    if window:
        return values.clip(*window)
    return values


def read_with_gdal(path: Path, applies_exif: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return a file's upright [height, width, bands] samples, and which of them are not missing."""
    try:
        import rasterio
    except ImportError:
        raise UserError("reading it needs rasterio. Run: pip install rasterio") from None
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)

    driver = GDAL_DRIVERS[path.suffix.lower()]
    with rasterio.open(path.absolute(), driver=driver) as dataset:
        planes = dataset.read()
        is_valid = dataset.read_masks() > 0
        # Near infrared is often tagged as alpha. Real alpha is mostly opaque or transparent.
        if rasterio.enums.MaskFlags.alpha in dataset.mask_flag_enums[0]:
            is_opaque = np.isin(planes[-1], (255, 65535))
            is_valid |= not dataset.crs or 2 * is_opaque.sum() < np.count_nonzero(planes[-1])
        if dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") and planes.dtype.kind == "u":
            planes = np.iinfo(planes.dtype).max - planes

        # A microscope saves each band as a page.
        for page_name in dataset.subdatasets[1:]:
            with rasterio.open(page_name, driver=driver) as page:
                if page.shape == dataset.shape:
                    planes = np.concatenate([planes, page.read()])
                    is_valid = np.concatenate([is_valid, page.read_masks() > 0])

    orientation = _read_raster_orientation(path, driver) if applies_exif else 1
    stored = apply_orientation(np.moveaxis(planes, 0, 2), orientation)
    return stored, apply_orientation(np.moveaxis(is_valid, 0, 2), orientation)


def _read_raster_orientation(path: Path, driver: str) -> int:
    """Return the EXIF orientation of a TIFF or a PNG, which GDAL ignores, and 1 for any other."""
    exif = Image.Exif()
    with path.open("rb") as file:
        if driver == "PNG":
            exif = Image.open(file, formats=["PNG"]).getexif()
        elif driver == "GTiff" and b"*" in file.read(4):  # This leaves out BigTIFF.
            file.seek(0)
            exif.load_from_fp(file)
        return int(exif.get(ExifTags.Base.Orientation, 1))
