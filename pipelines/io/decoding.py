"""From any image file to a set's kind of pixels: an 8-bit picture, or a raster's values."""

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
from pipelines.core.scenes import Pixels, Scene, Window
from pipelines.io import archives, deep_formats, geotiff, jpeg, storage, tiff
from pipelines.io.images import Original, PictureDecoder, Reduction, upright, with_channels
from pipelines.io.place import Place, on_grid_of
from pipelines.io.stored import Stored, undecodable

File = str | Path | bytes | tuple[str | Path, ...]  # the last has a file for each band
Opened = Stored | bytes  # bytes are left to Pillow
AS_PICTURES = " dataset.white_level=65535 reads 16 bits as 8-bit pictures."
USUAL_NODATA = (-9999, -32768)
FAR = 1000  # A value that has no other this near is no measurement.


@dataclass(frozen=True)
class Decoder(PictureDecoder):
    white_level: int | None = None  # with one, every file is a picture
    raster: Raster | None = None
    takes_pictures: bool = True
    nodata: float | Literal["none"] | None = None  # as dataset.nodata

    def decode(self, file: File | Stored) -> np.ndarray:
        """[height, width, channels]"""
        return self.reduced(file, _unreduced)[0]

    def lazily(self, file: File | Stored) -> Pixels:
        """As `decode`, but a vast scene is read only as its windows are taken."""
        with _placed(file):
            if isinstance(opened := self.open(file), Stored) and opened.is_scene:
                return self._finished(opened)
            return self.decode(opened)

    def reduced(self, file: File | Stored, choose: Reduction) -> tuple[np.ndarray, Original]:
        with _placed(file):
            if isinstance(opened := self.open(file), bytes):
                if self.takes_pictures and not self.raster:
                    pixels, original = self.picture(opened, choose)
                    return with_channels(pixels, self.channels), original
                opened = Stored.of(self.picture(opened, _unreduced)[0])
            self.require_size(*opened.pixels.shape[:2])
            pixels = upright(self._finished(opened)[:, :], self.turn_of(opened))
        return pixels, Original(*pixels.shape[:2])

    def open(self, file: File | Stored) -> Opened:
        if isinstance(file, Stored | tuple):
            return file if isinstance(file, Stored) else self._stacked(file)
        with _placed(file):
            if not isinstance(file, bytes):
                if (stored := self.in_place(file)) and self._suits(stored):
                    return stored
                file = self.content(file)
            stored = None if file.startswith(jpeg.MAGIC) else self._in_memory(file)
        return stored if stored and self._suits(stored) else file

    def in_place(self, path: str | Path) -> Stored | None:
        """A TIFF or an .npy file, with no pixel read."""
        if not str(path).lower().endswith((*tiff.ENDINGS, ".npy")):
            return None
        limits = self.max_pixels, self.max_bytes
        return _remembered(path, stamps_of(path), bool(self.white_level), *limits)

    def place_of(self, file: File) -> Place | None:
        """Where a TIFF lies on the map, if that still holds for its decoded pixels."""
        file = file[0] if isinstance(file, tuple) else file
        stored = None if isinstance(file, bytes) else self.in_place(file)
        if not stored or stored.place is None:
            return None
        return stored.place if self.turn_of(stored) < 2 else Place()

    def turn_of(self, opened: Opened) -> int:
        """Its EXIF orientation, if that is applied."""
        if isinstance(opened, bytes):
            return self.with_pillow(opened, lambda _, turn: turn)
        return opened.orientation if self.exif and not self.tf1 else 1

    def sides_of(self, opened: Opened) -> tuple[int, int]:
        """Upright, and with no pixel decoded."""
        if isinstance(opened, bytes):
            height, width = self.with_pillow(opened, lambda image, _: image.size[::-1])
        else:
            height, width = opened.pixels.shape[:2]
        return (width, height) if 5 <= self.turn_of(opened) <= 8 else (height, width)

    def of_image(self, image: Image.Image) -> np.ndarray:
        """As its file would be decoded. Pillow has dropped what is past 8 bits of colour."""
        with suppress(OSError, ValueError), Image.open(getattr(image, "filename", "")) as saved:
            if (saved.tobytes(), saved.getpalette()) == (image.tobytes(), image.getpalette()):
                return self.decode(saved.filename)
        pixels = (
            np.asarray(image) if image.mode[0] in "IF" else self._flattened(self._pixels(image))
        )
        return self.decode(Stored.of(pixels, orientation=self._orientation(image)))

    def recover(self, data: bytes) -> np.ndarray | None:
        """What is left of a truncated JPEG, or None if nothing is."""
        try:
            return self.decode(data + jpeg.END)
        except DataError:
            return None

    def _in_memory(self, data: bytes) -> Stored | None:
        if data[128:132] == b"DICM":
            raise undecodable(deep_formats.DICOM)
        if data.startswith(geotiff.MAGICS):
            return tiff.open_tiff(data, bool(self.white_level), self.max_pixels)
        if self.tf1 and data.startswith(deep_formats.PNG):
            return None
        stored = deep_formats.open_deep(data, self.require_size)
        if stored and data.startswith(deep_formats.PNG) and b"eXIf" in data:
            return replace(stored, orientation=self.turn_of(data))
        return stored

    def _suits(self, stored: Stored) -> bool:
        """Whether its own samples are the pixels. Pillow knows palettes, inks and the like."""
        is_plain_tiff = (
            stored.place is not None and stored.dtype == np.uint8 and not stored.is_scene
        )
        return not (stored.is_coded or (self.white_level and is_plain_tiff))

    def _stacked(self, files: tuple[str | Path, ...]) -> Stored:
        def one_band(file: str | Path) -> Stored:
            with _placed(file):
                if isinstance(opened := self.open(file), bytes):
                    return Stored.of(with_channels(self.picture(opened, _unreduced)[0], 1))
                return opened

        first, *_ = bands = list(map(one_band, files))
        told = ["{1}x{0}, ".format(*each.pixels.shape) + str(each.form) for each in bands]
        for file, own in zip(files, told, strict=True):
            if own != told[0]:
                raise DataError(f"it is {told[0]}, and {file} is {own}.", kind="unequal pair")
        size = first.pixels.shape[0], first.pixels.shape[1]
        for file, band in zip(files, bands, strict=True):
            with _placed(file):
                if (
                    on_grid_of(band.pixels, band.place or Place(), first.place or Place(), size)
                    is not band.pixels
                ):
                    cause = f"on the map, it has another grid than {files[0]}. Warp it to that one."
                    raise DataError(cause, kind="unequal pair")

        def read_valid(window: Window) -> np.ndarray:
            shape = *(span.stop - span.start for span in window), first.form.bands
            masks = (band.valid[window] if band.valid else True for band in bands)
            return np.dstack([np.broadcast_to(mask, shape) for mask in masks])

        shape = *size, first.form.bands * len(bands)
        valid = Scene(shape, read_valid) if any(band.valid for band in bands) else None
        pixels = Scene(shape, lambda window: np.dstack([each.pixels[window] for each in bands]))
        is_windowed = all(each.is_windowed for each in bands)
        return replace(first, pixels=pixels, valid=valid, has_alpha=False, is_windowed=is_windowed)

    def _finished(self, stored: Stored) -> Scene:
        """The error for a file of another kind has the file, so that a set's kind can be found."""
        form = stored.form
        if self.raster and form == self.raster.form:
            shape = *stored.pixels.shape[:2], len(self.raster.bands)
            return Scene(shape, functools.partial(self._read_values, self.raster, stored))
        if not self.raster and self.takes_pictures:
            if self.white_level and form.bands <= 4:
                in_8_bits = functools.partial(self._in_8_bits, has_alpha=stored.has_alpha)
                return stored.pixels.mapped(
                    lambda part: self.converted(in_8_bits(part)), self.channels
                )
            if stored.is_picture():
                return stored.pixels.mapped(self.converted, self.channels)
        forms = [form, self.raster.form] if self.raster else [form]
        others = f"have {forms[1]}" if self.raster else "are 8-bit pictures"
        could_be = all(own.bands <= 4 and own.dtype in ("uint8", "uint16") for own in forms)
        cause = f"it has {form}, and the training images {others}. Save them all alike."
        if self.white_level:
            cause = f"it has {form}, which make no picture. Leave dataset.white_level out."
        fault = DataError(cause + AS_PICTURES * could_be, kind="mixed bands or depths")
        fault.found = stored
        raise fault

    def _read_values(self, raster: Raster, stored: Stored, window: Window) -> np.ndarray:
        nodata = None if self.nodata == "none" else self.nodata
        valid = stored.valid[window] if stored.valid else None
        values = raster.values(stored.pixels[window], nodata, valid)
        if self.nodata is None and not raster.window and stored.dtype.kind in "if":
            _refuse_undeclared_nodata(values, stored.path)
        return values

    def _in_8_bits(self, pixels: np.ndarray, has_alpha: bool) -> np.ndarray:
        colour, white = pixels[..., : 1 if pixels.shape[2] < 3 else 3], self.white_level or 0
        if pixels.dtype == np.uint8:
            return pixels if has_alpha else colour
        if not 0 <= colour.min() <= colour.max() <= white:
            found = f"values {colour.min()} to {colour.max()}"
            raise undecodable(f"{found} pass 0 to {white} (dataset.white_level).")
        alpha = [pixels[..., -1:] // 256] * (has_alpha and pixels.dtype == np.uint16)
        return np.dstack([np.rint(colour * (255 / white)), *alpha]).astype(np.uint8)


def stamps_of(path: str | Path) -> tuple[object, ...]:
    """Return a value that changes whenever an image does, or a file that is read with it."""
    sidecars = geotiff.sidecars_of(path) if str(path).lower().endswith(tiff.ENDINGS) else ()
    return *storage.stamp(path), *map(storage.stamp, sidecars)


def stamps_of_all(paths: Iterable[str]) -> Iterator[tuple[object, ...]]:
    """As `stamps_of`, for many images. Listing a folder is quicker than asking about each."""
    folders: dict[str, None] = {}
    for path in paths:
        yield storage.stamp(path)
        if path.lower().endswith(tiff.ENDINGS):
            folders[os.path.dirname(path)] = None
    for folder in folders:
        yield from map(storage.stamp, geotiff.sidecars_in(folder))


def _refuse_undeclared_nodata(values: np.ndarray, path: str) -> None:
    """It is no `DataError`, since the whole set needs the answer and skipping would hide that."""
    lowest = np.fmin.reduce(values, axis=None)
    for nodata in USUAL_NODATA:
        if lowest <= nodata and (values == nodata).any():
            is_near = np.abs(values - nodata) < FAR
            if (values[is_near] == nodata).all():
                raise UserError(
                    f"{path or 'An image'} has the value {nodata}, far from all its others, and "
                    f"does not mark it as missing. Set dataset.nodata={nodata} if it means no "
                    "data, or dataset.nodata=none if it is a measurement."
                )


@functools.lru_cache(maxsize=16)  # a scene is opened for each patch, and its tags are many
def _remembered(
    path: str | Path, stamp: object, first_page: bool, max_pixels: int, max_bytes: int
) -> Stored | None:
    stored = None
    with suppress(OSError):  # which reading it whole explains
        with archives.open_file(path) as file:
            start = file.read(8)
        if start.startswith(geotiff.MAGICS):
            stored = tiff.open_tiff(path, first_page, max_pixels)
        elif start.startswith(deep_formats.NPY) and os.path.isfile(path):
            stored = deep_formats.open_npy(path)
    if stored and (stored.is_scene or archives.size_of(path) <= max_bytes):
        return replace(stored, path=str(path))
    return None


def _unreduced(height: int, width: int) -> int:
    return 1


@contextmanager
def _placed(file: File | Stored) -> Iterator[None]:
    try:
        yield
    except DataError as fault:
        if isinstance(file, bytes | Stored):
            raise
        raise fault.at(file[0] if isinstance(file, tuple) else file) from fault.__cause__
