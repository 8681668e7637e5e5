"""Image files to uint8 pixels. Pillow defines the right ones; this module picks the decoder."""

import functools
import io
import logging
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import simplejpeg
import tensorflow as tf
from PIL import ExifTags, Image, UnidentifiedImageError

from pipelines.core.errors import DataError
from pipelines.system.arrays import aligned_array

log = logging.getLogger(__name__)

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF")
MAX_PIXELS = 150_000_000
MAX_RECORD_BYTES = 1 << 30
PNG_DEPTH_BYTE = 24
# EXIF orientation: (mirror first, quarter turns anticlockwise).
TURNS = {2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 1), 6: (0, 3), 7: (1, 3), 8: (0, 1)}

# Decoder.max_pixels takes the place of Pillow's own limit, which no call can raise.
Image.MAX_IMAGE_PIXELS = None


@dataclass(frozen=True, kw_only=True)
class Decoder:
    channels: int = 3
    exif: bool = True
    background: tuple[int, int, int] = (255, 255, 255)
    white_level: int | None = None
    max_pixels: int = MAX_PIXELS
    max_bytes: int = MAX_RECORD_BYTES
    tf1: bool = False

    def read(self, path: str | Path) -> np.ndarray:
        try:
            with open(path, "rb", buffering=0) as file:
                if os.fstat(file.fileno()).st_size > self.max_bytes:
                    cause = f"over {self.max_bytes:,} bytes (dataset.max_record_bytes)."
                    raise DataError(cause, kind="over a limit")
                return self.decode(file.read())
        except OSError as error:
            raise DataError(f"{error.strerror}.", kind="missing file", where=path) from error
        except DataError as error:
            raise error.at(path) from error

    def decode(self, data: bytes) -> np.ndarray:
        """[height, width, channels]. The first frame, where there are several."""
        try:
            image = Image.open(io.BytesIO(data), formats=FORMATS)
            if image.width * image.height > self.max_pixels:
                size = f"{image.width}x{image.height}"
                cause = f"{size} is over {self.max_pixels:,} pixels (dataset.max_pixels)."
                raise DataError(cause, kind="over a limit")
            pixels = self._native(data, image)
            if pixels is None:
                pixels = self._flattened(self._rgba(data, image))
            if self.exif and not self.tf1:
                pixels = _upright(pixels, _orientation(data, image))
        except DataError:
            raise
        except UnidentifiedImageError as error:
            cause = f"not an image in any of {', '.join(FORMATS)}." if data else "empty."
            raise DataError(cause, kind="undecodable image") from error
        except Exception as error:  # Pillow's plugins raise many types on damaged files
            raise DataError(f"a damaged image ({error}).", kind="undecodable image") from error
        return with_channels(pixels, self.channels)

    def converted(self, pixels: np.ndarray) -> np.ndarray:
        """Grey, RGB or RGBA pixels, as a file of them would be decoded."""
        flat = self._flattened(pixels) if pixels.shape[-1] == 4 else pixels
        return with_channels(flat, self.channels)

    def recover(self, data: bytes) -> np.ndarray | None:
        """What is left of a truncated JPEG, or None if nothing is."""
        try:
            pixels = self._tensorflow_jpeg(
                data, try_recover_truncated=True, acceptable_fraction=0.0
            )
        except tf.errors.InvalidArgumentError:
            return None
        return with_channels(pixels, self.channels)

    def _native(self, data: bytes, image: Image.Image) -> np.ndarray | None:
        """Quicker decoders, for the files that they read as Pillow does."""
        ordinary = image.mode in ("RGB", "L") and "transparency" not in image.info
        try:
            if image.format in ("JPEG", "MPO") and ordinary:
                return self._tensorflow_jpeg(data) if self.tf1 else _turbo_jpeg(data, image)
            if image.format == "PNG" and self.tf1:
                return np.asarray(tf.io.decode_png(data, channels=self.channels))
            if image.format == "PNG" and ordinary and data[PNG_DEPTH_BYTE] == 8:
                return np.asarray(tf.io.decode_png(tf.constant(data)))
        except (tf.errors.InvalidArgumentError, ValueError):
            pass  # Pillow reads it after all, or says what is wrong
        return None

    def _tensorflow_jpeg(self, data: bytes, **options: float) -> np.ndarray:
        channels, method = (self.channels, "INTEGER_FAST") if self.tf1 else (0, "INTEGER_ACCURATE")
        return np.asarray(
            tf.io.decode_jpeg(tf.constant(data), channels, dct_method=method, **options)
        )

    def _rgba(self, data: bytes, image: Image.Image) -> np.ndarray:
        if image.format == "PNG" and data[PNG_DEPTH_BYTE] == 16:
            image.load()
            # Pillow keeps only the high byte of 16-bit colour.
            deep = np.asarray(tf.io.decode_png(data, channels=4, dtype=tf.uint16))
            return np.dstack([self._to_8_bits(deep[..., :3]), deep[..., 3] >> 8]).astype(np.uint8)
        if image.mode == "F":
            cause = "floating-point pixels have no fixed range. Save it with 8 or 16 bits."
            raise DataError(cause, kind="undecodable image")
        if image.format == "TIFF" and not self.exif:
            image.getexif().pop(ExifTags.Base.Orientation, None)  # else loading applies it
        if image.mode.startswith("I"):
            image = Image.fromarray(self._to_8_bits(np.asarray(image)))
        return np.asarray(image.convert("RGBA"))

    def _to_8_bits(self, deep: np.ndarray) -> np.ndarray:
        white = self.white_level or 65535
        if deep.min() < 0 or deep.max() > white:
            cause = f"values {deep.min()} to {deep.max()} pass 0 to {white} (dataset.white_level)."
            raise DataError(cause, kind="undecodable image")
        if self.white_level is None and 0 < deep.max() < 4096:
            _warn_of_dark_16_bits()
        return np.rint(deep * (255 / white)).astype(np.uint8)

    def _flattened(self, rgba: np.ndarray) -> np.ndarray:
        if self.tf1 or rgba[..., 3].min() == 255:
            return rgba[..., :3]
        front = Image.fromarray(rgba)
        back = Image.new("RGBA", front.size, (*self.background, 255))
        return np.asarray(Image.alpha_composite(back, front))[..., :3]


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    if pixels.shape[-1] == channels:
        return pixels
    if channels == 3:
        return np.repeat(pixels, 3, axis=-1)
    return np.asarray(Image.fromarray(pixels).convert("L"))[..., None]


def to_pillow(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def encode(pixels: np.ndarray, image_format: str = "PNG", **options: int) -> bytes:
    buffer = io.BytesIO()
    to_pillow(pixels).save(buffer, image_format, **options)
    return buffer.getvalue()


def _turbo_jpeg(data: bytes, image: Image.Image) -> np.ndarray:
    space, channels = ("GRAY", 1) if image.mode == "L" else ("RGB", 3)
    room = aligned_array((image.height, image.width, channels), np.uint8)
    return simplejpeg.decode_jpeg(data, space, buffer=room)


def _orientation(data: bytes, image: Image.Image) -> int:
    # A PNG's getexif decodes every pixel in search of a late chunk.
    if image.format == "PNG" and b"eXIf" not in data and not image.info:
        return 1
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError):  # viewers show such a file as it is stored
        return 1


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    mirror, turns = TURNS.get(orientation, (0, 0))
    pixels = pixels[:, ::-1] if mirror else pixels
    return np.rot90(pixels, turns) if turns else pixels


@functools.cache
def _warn_of_dark_16_bits() -> None:
    log.warning(
        "A 16-bit image has no value over 4095, so it loads nearly black. "
        "For 12-bit data, set dataset.white_level=4095."
    )
