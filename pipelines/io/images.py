"""Image files to uint8 pixels. Pillow defines the right ones; this module picks the decoder."""

import functools
import importlib.util
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from pipelines.core.errors import DataError, missing_extra
from pipelines.io import archives, jpeg
from pipelines.io.deep_images import deep_colour, to_8_bits

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "AVIF", "JPEG2000", "PPM")
HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
MAX_PIXELS = 150_000_000
MAX_RECORD_BYTES = 1 << 30
# EXIF orientation: (mirror first, quarter turns anticlockwise).
TURNS = {2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 1), 6: (0, 3), 7: (1, 3), 8: (0, 1)}
# The orientations that bring a stored image's last row or column to the top, and to the left.
ENDS_AT_TOP, ENDS_AT_LEFT = (3, 4, 7, 8), (2, 3, 6, 7)

# Decoder.max_pixels takes the place of Pillow's own limit, which no call can raise.
Image.MAX_IMAGE_PIXELS = None
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # a colour profile can pass 1 MB

File = str | Path | bytes
Reduction = Callable[[int, int], int]  # a power of two, from the upright height and width


class Original(NamedTuple):
    """The upright image that reduced pixels stand for, in its own pixels."""

    height: int
    width: int
    reduction: int = 1
    # Where it starts in them: a reduced side is rounded up, and a turn can put that end first.
    top: int = 0
    left: int = 0


@dataclass(frozen=True)
class Decoder:
    channels: int = 3
    exif: bool = True
    background: tuple[int, int, int] = (255, 255, 255)
    white_level: int | None = None
    max_pixels: int = MAX_PIXELS
    max_bytes: int = MAX_RECORD_BYTES
    tf1: bool = False

    def decode(self, file: File) -> np.ndarray:
        """[height, width, channels]. The first frame, where there are several."""
        return self.reduced(file, lambda height, width: 1)[0]

    def reduced(self, file: File, choose: Reduction) -> tuple[np.ndarray, Original]:
        try:
            data = file if isinstance(file, bytes) else self.content(file)
            pixels, original = self._plain_jpeg(data, choose) or self._by_pillow(data, choose)
        except DataError as fault:
            raise (fault if isinstance(file, bytes) else fault.at(file)) from fault.__cause__
        return with_channels(pixels, self.channels), original

    def content(self, path: str | Path) -> bytes:
        try:
            if archives.size_of(path) > self.max_bytes:
                cause = f"over {self.max_bytes:,} bytes (dataset.max_record_bytes)."
                raise DataError(cause, kind="over a limit", where=path)
            with archives.open_file(path) as file:
                return file.read()
        except OSError as error:
            raise DataError(f"{error.strerror}.", kind="missing file", where=path) from error

    def opened(self, data: bytes) -> Image.Image:
        is_heic = data[4:8] == b"ftyp" and data[8:12] in HEIC_BRANDS and b"avif" not in data[:64]
        image = Image.open(io.BytesIO(data), formats=_heic_format() if is_heic else FORMATS)
        self._require_size(image.height, image.width)
        return image

    def orientation(self, data: bytes, image: Image.Image) -> int:
        # A PNG's getexif decodes every pixel in search of a late chunk.
        has_none = image.format == "PNG" and b"eXIf" not in data and not image.info
        if has_none or not self.exif or self.tf1:
            return 1
        try:
            return int(image.getexif().get(ExifTags.Base.Orientation, 1))
        except (SyntaxError, ValueError, TypeError):  # viewers show such a file as it is stored
            return 1

    def converted(self, pixels: np.ndarray) -> np.ndarray:
        """Grey, RGB or RGBA pixels, as a file of them would be decoded."""
        flat = self._flattened(pixels) if pixels.shape[-1] == 4 else pixels
        return with_channels(flat, self.channels)

    def recover(self, data: bytes) -> np.ndarray | None:
        """What is left of a truncated JPEG, or None if nothing is."""
        try:
            return self.decode(data + jpeg.END)
        except DataError:
            return None

    def _plain_jpeg(self, data: bytes, choose: Reduction) -> tuple[np.ndarray, Original] | None:
        if self.tf1 or (header := jpeg.read_header(data)) is None:
            return None
        self._require_size(header.height, header.width)
        turn = header.orientation if self.exif else 1
        height, width = header[1::-1] if 5 <= turn <= 8 else header[:2]
        reduction = min(choose(height, width), jpeg.LARGEST_REDUCTION)
        if (pixels := jpeg.decode(data, header, reduction)) is None:
            return None
        top = -height % reduction * (turn in ENDS_AT_TOP)
        left = -width % reduction * (turn in ENDS_AT_LEFT)
        return upright(pixels, turn), Original(height, width, reduction, top, left)

    def _by_pillow(self, data: bytes, choose: Reduction) -> tuple[np.ndarray, Original]:
        with pillow_errors_explained(data):
            image = self.opened(data)
            pixels = self._as_tensorflow_1(data, image) if self.tf1 else None
            if pixels is None:
                pixels = deep_colour(data, image, self.white_level)
            pixels = self.converted(self._pixels(image) if pixels is None else pixels)
            pixels = upright(pixels, self.orientation(data, image))
        height, width, _ = pixels.shape
        if (reduction := choose(height, width)) > 1:
            pixels = np.atleast_3d(np.asarray(to_pillow(pixels).reduce(reduction)))
        return pixels, Original(height, width, reduction)

    def _require_size(self, height: int, width: int) -> None:
        if height * width > self.max_pixels:
            cause = f"{width}x{height} is over {self.max_pixels:,} pixels (dataset.max_pixels)."
            raise DataError(cause, kind="over a limit")

    def _as_tensorflow_1(self, data: bytes, image: Image.Image) -> np.ndarray | None:
        import tensorflow as tf

        # Pillow then reads it after all, or says what is wrong.
        with suppress(tf.errors.InvalidArgumentError, ValueError):
            if image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L"):
                return np.asarray(tf.io.decode_jpeg(data, self.channels, dct_method="INTEGER_FAST"))
            if image.format == "PNG":
                return np.asarray(tf.io.decode_png(data, channels=self.channels))
        return None

    def _pixels(self, image: Image.Image) -> np.ndarray:
        if image.mode == "F":
            cause = "floating-point pixels have no fixed range. Save it with 8 or 16 bits."
            raise DataError(cause, kind="undecodable image")
        if image.format == "TIFF" and not self.exif:
            image.getexif().pop(ExifTags.Base.Orientation, None)  # else loading applies it
            image = image.copy()  # which has the size as stored
        if image.mode.startswith("I"):
            image = Image.fromarray(to_8_bits(np.asarray(image), self.white_level))
        is_plain = image.mode in ("RGB", "L") and "transparency" not in image.info
        return np.atleast_3d(np.asarray(image if is_plain else image.convert("RGBA")))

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


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    mirror, turns = TURNS.get(orientation, (0, 0))
    pixels = pixels[:, ::-1] if mirror else pixels
    return np.rot90(pixels, turns) if turns else pixels


@contextmanager
def pillow_errors_explained(data: bytes) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except UnidentifiedImageError as error:
        cause = f"not an image in any of {', '.join(FORMATS)}, HEIC." if data else "empty."
        raise DataError(cause, kind="undecodable image") from error
    except Exception as error:  # Pillow's plugins raise many types on damaged files
        raise DataError(f"a damaged image ({error}).", kind="undecodable image") from error


@functools.cache
def _heic_format() -> tuple[str, ...]:
    if not importlib.util.find_spec("pillow_heif"):
        raise DataError(missing_extra("a HEIC image", "heic"), kind="undecodable image")
    import pillow_heif

    pillow_heif.register_heif_opener()
    return ("HEIF",)
