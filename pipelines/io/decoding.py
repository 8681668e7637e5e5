"""Decoding any image file to the kind of pixels that a dataset uses: 8-bit, or a raster's values.

A raster is an image that is not 8-bit grey or RGB. A scene is a very large image that is read by
window.
"""

import functools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from pipelines.core import DataError, UserError
from pipelines.core.raster import Raster
from pipelines.core.scenes import Pixels, Scene
from pipelines.io import archives, deep_formats, geotiff, jpeg, storage, tiff
from pipelines.io.georeference import Georeference, resample_to_grid
from pipelines.io.images import (
    TRANSPOSING_ORIENTATIONS,
    ChooseReduction,
    EightBitDecoder,
    OriginalSize,
    convert_channels,
)
from pipelines.io.stored import StoredImage, make_decode_error
from pipelines.standalone.reading import apply_orientation
from pipelines.standalone.tiles import Window

# A path, a file's bytes, or a tuple with one file for each band.
File = str | Path | bytes | tuple[str | Path, ...]
# An opened image. It is the file's bytes if the 8-bit decoder is to read them.
OpenedImage = StoredImage | bytes

WHITE_LEVEL_HINT = "dataset.white_level=65535 reads 16-bit files as 8-bit images."
COMMON_NODATA_VALUES = (-9999, -32768)
NODATA_GAP = 1000  # A value with no other value this close is probably not a measurement.


@dataclass(frozen=True)
class Decoder(EightBitDecoder):
    """Decodes image files of any format to one dataset's kind of pixels.

    With `raster`, the result is float32, with NaN for missing values. Otherwise it is uint8 with
    `channels` channels. A file of another kind raises a `DataError`.
    """

    white_level: int | None = None  # If set, every file becomes 8-bit, with this value as white.
    raster: Raster | None = None
    takes_pictures: bool = True  # Whether the result may be an 8-bit image.
    nodata: float | Literal["none"] | None = None  # This is dataset.nodata.

    def decode(self, file: File | StoredImage) -> np.ndarray:
        """Return an image's upright pixels, as [height, width, channels]."""
        pixels, _ = self.decode_reduced(file, _choose_no_reduction)
        return pixels

    def decode_lazily(self, file: File | StoredImage) -> Pixels:
        """Return a very large image as a `Scene` that is read by window, and decode any other."""
        with _name_file_in_errors(file):
            opened = self.open(file)
            if isinstance(opened, StoredImage) and opened.is_scene:
                return self._convert_to_dataset_kind(opened)
            return self.decode(opened)

    def decode_reduced(
        self, file: File | StoredImage, choose_reduction: ChooseReduction
    ) -> tuple[np.ndarray, OriginalSize]:
        """Return an image's upright pixels, possibly at a reduced size, and its original size.

        Only ordinary 8-bit files are reduced, by at most the factor that `choose_reduction` gives.
        """
        with _name_file_in_errors(file):
            opened = self.open(file)
            if isinstance(opened, StoredImage):
                stored = opened
            elif self.takes_pictures and not self.raster:
                pixels, original = self.decode_8_bit(opened, choose_reduction)
                return convert_channels(pixels, self.channels), original
            else:
                pixels, _ = self.decode_8_bit(opened, _choose_no_reduction)
                stored = StoredImage.from_array(pixels)

            self.check_size(*stored.pixels.shape[:2])
            pixels = apply_orientation(
                self._convert_to_dataset_kind(stored)[:, :], self.read_orientation(stored)
            )
        return pixels, OriginalSize(*pixels.shape[:2])

    def open(self, file: File | StoredImage) -> OpenedImage:
        """Open an image with its own bands and bit depth, or return the bytes of an 8-bit file.

        The bytes are for `decode_8_bit` or Pillow to read. Other methods take either result.
        """
        if isinstance(file, StoredImage):
            return file
        if isinstance(file, tuple):
            return self._stack_bands(file)

        with _name_file_in_errors(file):
            if isinstance(file, bytes):
                data = file
            else:
                stored = self.open_in_place(file)
                if stored and self._can_use_samples(stored):
                    return stored
                data = self.read_bytes(file)
            if data.startswith(jpeg.MAGIC):
                return data
            stored = self._open_bytes(data)

        if stored and self._can_use_samples(stored):
            return stored
        return data

    def open_in_place(self, path: str | Path) -> StoredImage | None:
        """Open a TIFF or an .npy file without reading its pixels. Return None for other files."""
        if not str(path).lower().endswith((*tiff.TIFF_EXTENSIONS, ".npy")):
            return None
        first_page_only = bool(self.white_level)
        return _open_in_place_cached(
            path, get_image_stamp(path), first_page_only, self.max_pixels, self.max_bytes
        )

    def read_georeference(self, file: File) -> Georeference | None:
        """Return a TIFF file's georeference, or None for any other image.

        It is empty if an EXIF orientation is applied, because it no longer fits the pixels then.
        """
        first_file = file[0] if isinstance(file, tuple) else file
        if isinstance(first_file, bytes):
            return None
        stored = self.open_in_place(first_file)
        if not stored or stored.georeference is None:
            return None
        return stored.georeference if self.read_orientation(stored) < 2 else Georeference()

    def read_orientation(self, opened: OpenedImage) -> int:
        """Return an image's EXIF orientation, or 1 (upright) if orientations are not applied."""
        if isinstance(opened, bytes):
            return self.read_with_pillow(opened, lambda _, orientation: orientation)
        return opened.orientation if self.exif and not self.tf1 else 1

    def read_size(self, opened: OpenedImage) -> tuple[int, int]:
        """Return an image's upright height and width, without decoding its pixels."""
        if isinstance(opened, bytes):
            width, height = self.read_with_pillow(opened, lambda image, _: image.size)
        else:
            height, width = opened.pixels.shape[:2]
        if self.read_orientation(opened) in TRANSPOSING_ORIENTATIONS:
            return width, height
        return height, width

    def decode_pillow_image(self, image: Image.Image) -> np.ndarray:
        """Return a Pillow image's pixels, as decoding its file would give them.

        Pillow keeps only 8 bits of each colour, so an unedited image is read from its file again.
        """
        with suppress(OSError, ValueError), Image.open(getattr(image, "filename", "")) as saved:
            if (saved.tobytes(), saved.getpalette()) == (image.tobytes(), image.getpalette()):
                return self.decode(saved.filename)

        if image.mode[0] in "IF":  # These modes hold integers of over 8 bits, or floats.
            pixels = np.asarray(image)
        else:
            pixels = self._remove_alpha(self._to_array(image))
        orientation = self._read_exif_orientation(image)
        return self.decode(StoredImage.from_array(pixels, orientation=orientation))

    def decode_truncated_jpeg(self, data: bytes) -> np.ndarray | None:
        """Decode what is left of a truncated JPEG. Return None if that fails too."""
        try:
            return self.decode(data + jpeg.END_MARKER)
        except DataError:
            return None

    def _open_bytes(self, data: bytes) -> StoredImage | None:
        """Open the bytes of a TIFF or a high-bit-depth file. Return None for other formats."""
        if data[128:132] == b"DICM":
            raise make_decode_error(deep_formats.DICOM_MESSAGE)
        if data.startswith(geotiff.TIFF_MAGICS):
            return tiff.open_tiff(data, bool(self.white_level), self.max_pixels)

        is_png = data.startswith(deep_formats.PNG_MAGIC)
        if self.tf1 and is_png:
            return None
        stored = deep_formats.open_deep_image(data, self.check_size)
        if stored and is_png and b"eXIf" in data:
            return replace(stored, orientation=self.read_orientation(data))
        return stored

    def _can_use_samples(self, stored: StoredImage) -> bool:
        """Return whether a file's stored samples are its pixels, so that Pillow is not needed.

        Pillow handles palettes, CMYK and the like, and small 8-bit TIFFs if there is a white level.
        """
        is_tiff = stored.georeference is not None
        is_plain_tiff = is_tiff and stored.dtype == np.uint8 and not stored.is_scene
        return not (stored.is_coded or (self.white_level and is_plain_tiff))

    def _open_band(self, file: str | Path) -> StoredImage:
        """Open one file of an image that has a file for each band. An 8-bit file becomes grey."""
        with _name_file_in_errors(file):
            opened = self.open(file)
            if isinstance(opened, StoredImage):
                return opened
            pixels, _ = self.decode_8_bit(opened, _choose_no_reduction)
            return StoredImage.from_array(convert_channels(pixels, 1))

    def _stack_bands(self, files: tuple[str | Path, ...]) -> StoredImage:
        """Open several files as the bands of one image. Raise a `DataError` unless they match."""
        bands = [self._open_band(file) for file in files]
        _check_bands_match(files, bands)
        first = bands[0]

        def read_pixels(window: Window) -> np.ndarray:
            """Read one window from every band's file, as [height, width, bands]."""
            return np.dstack([band.pixels[window] for band in bands])

        def read_valid_mask(window: Window) -> np.ndarray:
            """Return which values in a window are not missing, as [height, width, bands]."""
            rows, columns = window
            shape = rows.stop - rows.start, columns.stop - columns.start, first.form.bands
            masks = (band.valid_mask[window] if band.valid_mask else True for band in bands)
            return np.dstack([np.broadcast_to(mask, shape) for mask in masks])

        shape = *first.pixels.shape[:2], first.form.bands * len(bands)
        has_valid_mask = any(band.valid_mask for band in bands)
        return replace(
            first,
            pixels=Scene(shape, read_pixels),
            valid_mask=Scene(shape, read_valid_mask) if has_valid_mask else None,
            has_alpha=False,
            is_windowed=all(band.is_windowed for band in bands),
        )

    def _convert_to_dataset_kind(self, stored: StoredImage) -> Scene:
        """Return a lazy view of an opened image, with the dataset's kind of pixels.

        Raise a `DataError` if the image has another band count or bit depth.
        """
        if self.raster and stored.form == self.raster.form:
            shape = *stored.pixels.shape[:2], len(self.raster.bands)
            return Scene(shape, functools.partial(self._read_raster_values, self.raster, stored))

        if not self.raster and self.takes_pictures:
            if self.white_level and stored.form.bands <= 4:

                def scale_and_convert(pixels: np.ndarray) -> np.ndarray:
                    """Scale deep pixels to 8 bits, and convert them to the dataset's channels."""
                    return self.convert_pixels(self._scale_to_8_bits(pixels, stored.has_alpha))

                return stored.pixels.map_pixels(scale_and_convert, self.channels)
            if stored.is_8_bit_image():
                return stored.pixels.map_pixels(self.convert_pixels, self.channels)

        raise self._make_wrong_kind_error(stored)

    def _make_wrong_kind_error(self, stored: StoredImage) -> DataError:
        """Return the error for an image whose band count or bit depth is not the dataset's.

        The error carries the opened image, from which a caller can detect the dataset's kind.
        """
        forms = [stored.form]
        expected = "are 8-bit images"
        if self.raster:
            forms.append(self.raster.form)
            expected = f"have {self.raster.form}"

        if self.white_level:
            cause = (
                f"it has {stored.form}, which cannot become an 8-bit grey or RGB image. "
                "Leave dataset.white_level out."
            )
        else:
            cause = (
                f"it has {stored.form}, but the training images {expected}. "
                "Save them all with the same bands and bit depth."
            )
        if all(form.bands <= 4 and form.dtype in ("uint8", "uint16") for form in forms):
            cause += f" {WHITE_LEVEL_HINT}"

        error = DataError(cause, kind="mixed bands or depths")
        error.rejected_image = stored
        return error

    def _read_raster_values(
        self, raster: Raster, stored: StoredImage, window: Window
    ) -> np.ndarray:
        """Return a window of a raster as float32 [height, width, bands], with NaN for no data."""
        nodata = None if self.nodata == "none" else self.nodata
        valid_mask = stored.valid_mask[window] if stored.valid_mask else None
        values = raster.to_values(stored.pixels[window], nodata, valid_mask)

        can_be_negative = stored.dtype.kind in "if"
        if self.nodata is None and not raster.window and can_be_negative:
            _reject_undeclared_nodata(values, stored.path)
        return values

    def _scale_to_8_bits(self, pixels: np.ndarray, has_alpha: bool) -> np.ndarray:
        """Scale [height, width, bands] pixels to uint8, so that the white level becomes 255.

        An extra band is dropped unless it is alpha. Values out of range raise a `DataError`.
        """
        colour_channels = 1 if pixels.shape[2] < 3 else 3
        colour = pixels[..., :colour_channels]
        if pixels.dtype == np.uint8:
            return pixels if has_alpha else colour

        white_level = self.white_level or 0
        if not 0 <= colour.min() <= colour.max() <= white_level:
            raise make_decode_error(
                f"its values, {colour.min()} to {colour.max()}, are outside the range "
                f"0 to {white_level} (dataset.white_level)."
            )

        planes = [np.rint(colour * (255 / white_level))]
        if has_alpha and pixels.dtype == np.uint16:
            planes.append(pixels[..., -1:] // 256)
        return np.dstack(planes).astype(np.uint8)


def get_image_stamp(path: str | Path) -> tuple[object, ...]:
    """Return a value that changes whenever an image file or one of its sidecar files changes."""
    sidecars = (
        geotiff.find_sidecars(path) if str(path).lower().endswith(tiff.TIFF_EXTENSIONS) else ()
    )
    return *storage.get_file_stamp(path), *map(storage.get_file_stamp, sidecars)


def iterate_image_stamps(paths: Iterable[str]) -> Iterator[tuple[object, ...]]:
    """Yield the stamp of each image file, and then of each sidecar file in the TIFFs' folders.

    Listing a folder is faster than looking for the sidecars of each image.
    """
    tiff_folders: dict[str, None] = {}
    for path in paths:
        yield storage.get_file_stamp(path)
        if path.lower().endswith(tiff.TIFF_EXTENSIONS):
            tiff_folders[os.path.dirname(path)] = None
    for folder in tiff_folders:
        yield from map(storage.get_file_stamp, geotiff.list_sidecars(folder))


def _check_bands_match(files: tuple[str | Path, ...], bands: list[StoredImage]) -> None:
    """Raise a `DataError` unless the band files have one size, one type and one grid on the map."""

    def describe(band: StoredImage) -> str:
        """Return a band file's size, band count and dtype, for an error message."""
        height, width = band.pixels.shape[:2]
        return f"{width}x{height}, {band.form}"

    first = bands[0]
    for file, band in zip(files, bands, strict=True):
        if describe(band) != describe(first):
            cause = f"it is {describe(first)}, and {file} is {describe(band)}."
            raise DataError(cause, kind="unequal pair")

    size = first.pixels.shape[0], first.pixels.shape[1]
    first_georeference = first.georeference or Georeference()
    for file, band in zip(files, bands, strict=True):
        with _name_file_in_errors(file):
            aligned = resample_to_grid(
                band.pixels, band.georeference or Georeference(), first_georeference, size
            )
            if aligned is not band.pixels:
                cause = f"on the map, it has another grid than {files[0]}. Warp it to that grid."
                raise DataError(cause, kind="unequal pair")


def _reject_undeclared_nodata(values: np.ndarray, path: str) -> None:
    """Raise a `UserError` if a raster has a common no-data value, far from all its other values.

    It is not a `DataError`, which can be skipped, because the whole dataset needs the setting.
    """
    min_value = np.fmin.reduce(values, axis=None)
    for nodata in COMMON_NODATA_VALUES:
        if min_value <= nodata and (values == nodata).any():
            is_near = np.abs(values - nodata) < NODATA_GAP
            if (values[is_near] == nodata).all():
                raise UserError(
                    f"{path or 'An image'} has the value {nodata}, far from all its others, and "
                    f"does not mark it as missing. Set dataset.nodata={nodata} if it means no "
                    "data, or dataset.nodata=none if it is a measurement."
                )


# A scene is opened for each patch, and parsing its many tags is slow.
@functools.lru_cache(maxsize=16)
def _open_in_place_cached(
    path: str | Path, stamp: object, first_page_only: bool, max_pixels: int, max_bytes: int
) -> StoredImage | None:
    """Open a TIFF or an .npy file without reading its pixels. `stamp` is only a cache key.

    Return None if it is in neither format, cannot be read, or is over `max_bytes` and not a scene.
    """
    stored = None
    with suppress(OSError):  # The caller then reads the whole file, which reports the error.
        with archives.open_file(path) as file:
            magic = file.read(8)
        if magic.startswith(geotiff.TIFF_MAGICS):
            stored = tiff.open_tiff(path, first_page_only, max_pixels)
        elif magic.startswith(deep_formats.NPY_MAGIC) and os.path.isfile(path):
            stored = deep_formats.open_npy(path)

    if stored and (stored.is_scene or archives.get_file_size(path) <= max_bytes):
        return replace(stored, path=str(path))
    return None


def _choose_no_reduction(height: int, width: int) -> int:
    """Return the reduction factor 1 for any size, so that an image is decoded in full."""
    return 1


@contextmanager
def _name_file_in_errors(file: File | StoredImage) -> Iterator[None]:
    """Add a file's path, if it has one, to any `DataError` that is raised in the block."""
    try:
        yield
    except DataError as error:
        if isinstance(file, bytes | StoredImage):
            raise
        path = file[0] if isinstance(file, tuple) else file
        raise error.with_location(path) from error.__cause__
