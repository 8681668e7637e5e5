"""Pictures: image files as uint8 pixels. Pillow defines the right ones; this picks the decoder."""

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

MAX_PIXELS = 150_000_000
MAX_RECORD_BYTES = 1 << 30
# EXIF orientation: (mirror first, quarter turns anticlockwise).
TURNS = {2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 1), 6: (0, 3), 7: (1, 3), 8: (0, 1)}
# The orientations that bring a stored image's last row or column to the top, and to the left.
ENDS_AT_TOP, ENDS_AT_LEFT = (3, 4, 7, 8), (2, 3, 6, 7)

Result = TypeVar("Result")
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
class PictureDecoder:
    channels: int = 3
    exif: bool = True
    background: tuple[int, int, int] = (255, 255, 255)
    max_pixels: int = MAX_PIXELS
    max_bytes: int = MAX_RECORD_BYTES
    tf1: bool = False

    def picture(self, data: bytes, choose: Reduction) -> tuple[np.ndarray, Original]:
        """Grey or RGB. The first frame, where there are several."""
        return self._plain_jpeg(data, choose) or self._by_pillow(data, choose)

    def content(self, path: str | Path) -> bytes:
        try:
            if archives.size_of(path) > self.max_bytes:
                cause = f"over {self.max_bytes:,} bytes (dataset.max_record_bytes)."
                raise DataError(cause, kind="over a limit", where=path)
            with archives.open_file(path) as file:
                return file.read()
        except OSError as error:
            raise DataError(f"{error.strerror}.", kind="missing file", where=path) from error

    def with_pillow(self, data: bytes, read: Callable[[Image.Image, int], Result]) -> Result:
        """`read` gets the image as it is stored, and its orientation."""

        def attempt() -> Result:
            image = Image.open(io.BytesIO(data), formats=pillow.formats_for(data))
            self.require_size(image.height, image.width)
            # A PNG's getexif decodes every pixel in search of a late chunk.
            has_none = image.format == "PNG" and b"eXIf" not in data and not image.info
            turn = 1 if has_none else self._orientation(image)
            # Loading would turn a TIFF. Its copy has the size as stored.
            if image.format == "TIFF" and image.getexif().pop(jpeg.ORIENTATION, 1) != 1:
                tags, image = image.tag_v2, image.copy()  # type: ignore[attr-defined,assignment]
                image.format, vars(image)["tag_v2"] = "TIFF", tags
            return read(image, turn)

        return pillow.guarded(attempt, self.max_pixels, is_empty=not data)

    def converted(self, pixels: np.ndarray) -> np.ndarray:
        """Grey or RGB pixels, with alpha or without, as a file of them would be decoded."""
        return with_channels(self._flattened(pixels), self.channels)

    def _plain_jpeg(self, data: bytes, choose: Reduction) -> tuple[np.ndarray, Original] | None:
        if self.tf1 or (header := jpeg.read_header(data)) is None:
            return None
        self.require_size(header.height, header.width)
        turn = header.orientation if self.exif else 1
        height, width = header[1::-1] if 5 <= turn <= 8 else header[:2]
        reduction = min(choose(height, width), jpeg.LARGEST_REDUCTION)
        if (pixels := jpeg.decode(data, header, reduction)) is None:
            return None
        top = -height % reduction * (turn in ENDS_AT_TOP)
        left = -width % reduction * (turn in ENDS_AT_LEFT)
        return upright(pixels, turn), Original(height, width, reduction, top, left)

    def _by_pillow(self, data: bytes, choose: Reduction) -> tuple[np.ndarray, Original]:
        def read(image: Image.Image, turn: int) -> np.ndarray:
            pixels = self._as_tensorflow_1(data, image) if self.tf1 else None
            return upright(self._flattened(self._pixels(image) if pixels is None else pixels), turn)

        pixels = self.with_pillow(data, read)
        height, width, _ = pixels.shape
        if (reduction := choose(height, width)) > 1:
            pixels = with_channels(pixels, self.channels)
            pixels = np.atleast_3d(np.asarray(to_pillow(pixels).reduce(reduction)))
        return pixels, Original(height, width, reduction)

    def _orientation(self, image: Image.Image) -> int:
        with suppress(SyntaxError, ValueError, TypeError):  # viewers show such a file as stored
            if self.exif and not self.tf1:
                return int(image.getexif().get(jpeg.ORIENTATION, 1))
        return 1

    def require_size(self, height: int, width: int) -> None:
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
        is_plain = image.mode in ("RGB", "L") and "transparency" not in image.info
        return np.atleast_3d(np.asarray(image if is_plain else image.convert("RGBA")))

    def _flattened(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.shape[-1] in (1, 3):
            return pixels
        rgba = pixels if pixels.shape[-1] == 4 else pixels[..., [0, 0, 0, 1]]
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
