"""The formats that Pillow may read, and the translation of its errors and limits into ours."""

import functools
import importlib.util
import threading
from collections.abc import Callable
from typing import TypeVar

from PIL import Image, PngImagePlugin, UnidentifiedImageError

from pipelines.core.errors import DataError, describe_missing_extra
from pipelines.standalone.reading import PILLOW_FORMATS

HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
TOO_LARGE_ERRORS = (Image.DecompressionBombError, Image.DecompressionBombWarning)
Result = TypeVar("Result")
_limits_lock = threading.Lock()


def choose_formats(data: bytes) -> tuple[str, ...]:
    """Return the names of the formats that Pillow may try for a file's bytes."""
    if data[4:8] == b"ftyp" and data[8:12] in HEIC_BRANDS and b"avif" not in data[:64]:
        return _register_heic()
    return _list_available_formats()


def run_guarded(read: Callable[[], Result], max_pixels: int, is_empty: bool) -> Result:
    """Call a function that reads an image with Pillow, and turn any failure into a `DataError`.

    If Pillow's own size limits stop it, it is called again with `max_pixels` as the limit.
    `is_empty` says that the file has no bytes, for the error message.
    """
    try:
        try:
            return read()
        except (*TOO_LARGE_ERRORS, ValueError) as error:
            if isinstance(error, ValueError) and "too large" not in str(error).lower():
                raise
            return _run_with_our_limits(read, max_pixels)
    except DataError:
        raise
    except TOO_LARGE_ERRORS as error:
        cause = f"it is over {max_pixels:,} pixels (dataset.max_pixels)."
        raise DataError(cause, kind="over a limit") from error
    except UnidentifiedImageError as error:
        if is_empty:
            cause = "the file is empty."
        else:
            cause = f"not an image in any of {', '.join(_list_available_formats())}, HEIC."
        raise DataError(cause, kind="undecodable image") from error
    except Exception as error:  # Pillow's plugins raise many types for damaged files.
        raise DataError(f"a damaged image ({error}).", kind="undecodable image") from error


def _run_with_our_limits(read: Callable[[], Result], max_pixels: int) -> Result:
    """Call `read` with Pillow's limits raised, and then restore those process-wide limits."""
    with _limits_lock:
        previous_max_pixels = Image.MAX_IMAGE_PIXELS
        previous_max_chunk = PngImagePlugin.MAX_TEXT_CHUNK
        Image.MAX_IMAGE_PIXELS = max_pixels
        # A colour profile can be larger than the default of 1 MB.
        PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
        try:
            return read()
        finally:
            Image.MAX_IMAGE_PIXELS = previous_max_pixels
            PngImagePlugin.MAX_TEXT_CHUNK = previous_max_chunk


@functools.cache
def _list_available_formats() -> tuple[str, ...]:
    """Return the names in `PILLOW_FORMATS` that the installed Pillow can open."""
    Image.init()
    return tuple(name for name in PILLOW_FORMATS if name in Image.OPEN)


@functools.cache
def _register_heic() -> tuple[str, ...]:
    """Register Pillow's HEIC plugin and return its formats. Raise a `DataError` without it."""
    if not importlib.util.find_spec("pillow_heif"):
        raise DataError(describe_missing_extra("a HEIC image", "heic"), kind="undecodable image")
    import pillow_heif

    pillow_heif.register_heif_opener()
    return ("HEIF",)
