"""Which formats Pillow may read, and its errors and limits in our terms."""

import functools
import importlib.util
import threading
from collections.abc import Callable
from typing import TypeVar

from PIL import Image, PngImagePlugin, UnidentifiedImageError

from pipelines.core.errors import DataError, missing_extra

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "AVIF", "JPEG2000", "PPM")
HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
TOO_LARGE = (Image.DecompressionBombError, Image.DecompressionBombWarning)
Result = TypeVar("Result")
_raising = threading.Lock()


def formats_for(data: bytes) -> tuple[str, ...]:
    if data[4:8] == b"ftyp" and data[8:12] in HEIC_BRANDS and b"avif" not in data[:64]:
        return _heic_format()
    return _available()


def guarded(read: Callable[[], Result], max_pixels: int, is_empty: bool) -> Result:
    try:
        try:
            return read()
        except (*TOO_LARGE, ValueError) as error:
            if isinstance(error, ValueError) and "too large" not in str(error).lower():
                raise
            return _within_our_limits(read, max_pixels)
    except DataError:
        raise
    except TOO_LARGE as error:
        cause = f"it is over {max_pixels:,} pixels (dataset.max_pixels)."
        raise DataError(cause, kind="over a limit") from error
    except UnidentifiedImageError as error:
        cause = "empty." if is_empty else f"not an image in any of {', '.join(_available())}, HEIC."
        raise DataError(cause, kind="undecodable image") from error
    except Exception as error:  # Pillow's plugins raise many types on damaged files
        raise DataError(f"a damaged image ({error}).", kind="undecodable image") from error


def _within_our_limits(read: Callable[[], Result], max_pixels: int) -> Result:
    """Pillow's limits belong to the whole process, so they are raised for this one image."""
    with _raising:
        pixels, text = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
        Image.MAX_IMAGE_PIXELS = max_pixels
        PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # a profile can pass 1 MB
        try:
            return read()
        finally:
            Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = pixels, text


@functools.cache
def _available() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in FORMATS if name in Image.OPEN)


@functools.cache
def _heic_format() -> tuple[str, ...]:
    if not importlib.util.find_spec("pillow_heif"):
        raise DataError(missing_extra("a HEIC image", "heic"), kind="undecodable image")
    import pillow_heif

    pillow_heif.register_heif_opener()
    return ("HEIF",)
