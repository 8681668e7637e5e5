"""Decoding and encoding 8-bit grey and RGB images.

Pillow's result defines the correct pixels. A faster decoder is used where it gives the same ones.
"""

import io
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from pipelines.core import DataError
from pipelines.io import archives, jpeg, pillow
from pipelines.standalone.reading import apply_orientation

MAX_PIXELS = 150_000_000
MAX_RECORD_BYTES = 1 << 30

TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)  # These swap the height and the width.
# These bring a stored image's last row or column to the top, or to the left.
END_AT_TOP_ORIENTATIONS = (3, 4, 7, 8)
END_AT_LEFT_ORIENTATIONS = (2, 3, 6, 7)

Result = TypeVar("Result")
# It takes the upright height and width, and returns a power of two to divide them by.
ChooseReduction = Callable[[int, int], int]


class OriginalSize(NamedTuple):
    """The upright size of an image before it was reduced, and how the reduced pixels map to it."""

    height: int
    width: int
    reduction: int = 1
    # The offset of the image in the reduced pixels, counted in original pixels. A reduced size is
    # rounded up, and an EXIF orientation can bring that padded edge to the top or the left.
    top: int = 0
    left: int = 0


@dataclass(frozen=True)
class EightBitDecoder:
    """Decodes ordinary image files to upright uint8 pixels, within limits on their size."""

    channels: int = 3
    exif: bool = True  # Whether the EXIF orientation is applied.
    background: tuple[int, int, int] = (255, 255, 255)  # It shows through transparent pixels.
    max_pixels: int = MAX_PIXELS
    max_bytes: int = MAX_RECORD_BYTES
    tf1: bool = False  # Whether to decode as TensorFlow 1 did, ignoring EXIF and alpha.

    def decode_8_bit(
        self, data: bytes, choose_reduction: ChooseReduction
    ) -> tuple[np.ndarray, OriginalSize]:
        """Decode a file's bytes to upright [height, width, 1 or 3] pixels, with the original size.

        The image is shrunk by at most the factor that `choose_reduction` gives. An animation gives
        its first frame.
        """
        decoded = self._decode_plain_jpeg(data, choose_reduction)
        if decoded is None:
            return self._decode_with_pillow(data, choose_reduction)
        return decoded

    def read_bytes(self, path: str | Path) -> bytes:
        """Return a file's bytes, or raise a `DataError` if it is unreadable or over `max_bytes`."""
        try:
            if archives.get_file_size(path) > self.max_bytes:
                cause = f"the file is over {self.max_bytes:,} bytes (dataset.max_record_bytes)."
                raise DataError(cause, kind="over a limit", where=path)
            with archives.open_file(path) as file:
                return file.read()
        except OSError as error:
            raise DataError(f"{error.strerror}.", kind="missing file", where=path) from error

    def read_with_pillow(self, data: bytes, read: Callable[[Image.Image, int], Result]) -> Result:
        """Open a file's bytes with Pillow, and return `read(image, orientation)`.

        The image is as stored, with no EXIF orientation applied. Any failure raises a `DataError`.
        """

        def open_and_read() -> Result:
            """Open the bytes with Pillow, check the size, and read the pixels and orientation."""
            image = Image.open(io.BytesIO(data), formats=pillow.choose_formats(data))
            self.check_size(image.height, image.width)

            # For a PNG, `getexif` decodes every pixel in search of a late chunk.
            is_png_without_exif = image.format == "PNG" and b"eXIf" not in data and not image.info
            orientation = 1 if is_png_without_exif else self._read_exif_orientation(image)

            # Pillow would rotate a TIFF while loading it. A copy has the size as stored.
            if image.format == "TIFF" and image.getexif().pop(jpeg.ORIENTATION_TAG, 1) != 1:
                tags = image.tag_v2  # type: ignore[attr-defined]
                image = image.copy()  # type: ignore[assignment]
                image.format = "TIFF"
                vars(image)["tag_v2"] = tags
            return read(image, orientation)

        return pillow.run_guarded(open_and_read, self.max_pixels, is_empty=not data)

    def convert_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Convert uint8 [height, width, 1 to 4] pixels to `channels` channels, without alpha.

        The result is the same as decoding a file that holds those pixels.
        """
        return convert_channels(self._remove_alpha(pixels), self.channels)

    def check_size(self, height: int, width: int) -> None:
        """Raise a `DataError` if an image of this size has over `max_pixels` pixels."""
        if height * width > self.max_pixels:
            cause = f"{width}x{height} is over {self.max_pixels:,} pixels (dataset.max_pixels)."
            raise DataError(cause, kind="over a limit")

    def _decode_plain_jpeg(
        self, data: bytes, choose_reduction: ChooseReduction
    ) -> tuple[np.ndarray, OriginalSize] | None:
        """Decode an ordinary JPEG on the fast path. Return None if the file needs Pillow."""
        if self.tf1:
            return None
        header = jpeg.read_header(data)
        if header is None:
            return None
        self.check_size(header.height, header.width)

        orientation = header.orientation if self.exif else 1
        height, width = header.height, header.width
        if orientation in TRANSPOSING_ORIENTATIONS:
            height, width = width, height
        reduction = min(choose_reduction(height, width), jpeg.MAX_REDUCTION)
        pixels = jpeg.decode(data, header, reduction)
        if pixels is None:
            return None

        top = -height % reduction if orientation in END_AT_TOP_ORIENTATIONS else 0
        left = -width % reduction if orientation in END_AT_LEFT_ORIENTATIONS else 0
        original = OriginalSize(height, width, reduction, top, left)
        return apply_orientation(pixels, orientation), original

    def _decode_with_pillow(
        self, data: bytes, choose_reduction: ChooseReduction
    ) -> tuple[np.ndarray, OriginalSize]:
        """Decode any format that Pillow reads at full size, and then reduce the upright pixels."""

        def read_upright(image: Image.Image, orientation: int) -> np.ndarray:
            """Return a Pillow image's upright pixels, without alpha."""
            pixels = self._decode_like_tf1(data, image) if self.tf1 else None
            if pixels is None:
                pixels = self._to_array(image)
            return apply_orientation(self._remove_alpha(pixels), orientation)

        pixels = self.read_with_pillow(data, read_upright)
        height, width, _ = pixels.shape
        reduction = choose_reduction(height, width)
        if reduction > 1:
            pixels = convert_channels(pixels, self.channels)
            pixels = np.atleast_3d(np.asarray(to_pillow(pixels).reduce(reduction)))
        return pixels, OriginalSize(height, width, reduction)

    def _read_exif_orientation(self, image: Image.Image) -> int:
        """Return a Pillow image's EXIF orientation, or 1 if absent, damaged or not applied."""
        # Viewers also show a file with damaged EXIF data as it is stored.
        with suppress(SyntaxError, ValueError, TypeError):
            if self.exif and not self.tf1:
                return int(image.getexif().get(jpeg.ORIENTATION_TAG, 1))
        return 1

    def _decode_like_tf1(self, data: bytes, image: Image.Image) -> np.ndarray | None:
        """Decode a JPEG or a PNG with TensorFlow 1's defaults. Return None if that fails."""
        import tensorflow as tf

        # After an error, Pillow either reads the file or explains what is wrong with it.
        with suppress(tf.errors.InvalidArgumentError, ValueError):
            if image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L"):
                return np.asarray(tf.io.decode_jpeg(data, self.channels, dct_method="INTEGER_FAST"))
            if image.format == "PNG":
                return np.asarray(tf.io.decode_png(data, channels=self.channels))
        return None

    def _to_array(self, image: Image.Image) -> np.ndarray:
        """Return a Pillow image as [height, width, channels]: opaque grey or RGB, or else RGBA."""
        is_plain = image.mode in ("RGB", "L") and "transparency" not in image.info
        return np.atleast_3d(np.asarray(image if is_plain else image.convert("RGBA")))

    def _remove_alpha(self, pixels: np.ndarray) -> np.ndarray:
        """Blend pixels that have alpha over the background, giving RGB. Return others unchanged."""
        if pixels.shape[-1] in (1, 3):
            return pixels
        rgba = pixels if pixels.shape[-1] == 4 else pixels[..., [0, 0, 0, 1]]
        rgb, alpha = rgba[..., :3], rgba[..., 3]
        if self.tf1 or alpha.min() == 255:
            return rgb

        foreground = Image.fromarray(rgba)
        background = Image.new("RGBA", foreground.size, (*self.background, 255))
        return np.asarray(Image.alpha_composite(background, foreground))[..., :3]


def convert_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Convert uint8 [height, width, 1 or 3] pixels to grey (1 channel) or RGB (3 channels)."""
    if pixels.shape[-1] == channels:
        return pixels
    if channels == 3:
        return np.repeat(pixels, 3, axis=-1)
    return np.asarray(Image.fromarray(pixels).convert("L"))[..., None]


def to_pillow(pixels: np.ndarray) -> Image.Image:
    """Return [height, width] or [height, width, channels] pixels as a Pillow image."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def encode_image(pixels: np.ndarray, image_format: str = "PNG", **options: int) -> bytes:
    """Return the bytes of an image file that holds the pixels. `options` go to Pillow's `save`."""
    buffer = io.BytesIO()
    to_pillow(pixels).save(buffer, image_format, **options)
    return buffer.getvalue()
