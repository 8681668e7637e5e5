"""Formats other than TIFF that hold more than Pillow keeps: .npy, and deep PNG, JPEG 2000, PPM."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import imagecodecs
import numpy as np

from pipelines.core import DataError
from pipelines.core.scenes import Scene
from pipelines.io.stored import Stored, undecodable

NPY = b"\x93NUMPY"
PNG, PNG_DEPTH_BYTE = b"\x89PNG", 24
PNG_BANDS = {0: 1, 2: 3, 4: 2, 6: 4}  # by its colour type
JPEG_2000 = (b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51")  # the second starts its header in both
NETPBM = re.compile(rb"P([56])" + rb"(?:\s|#.*+\n)++(\d{1,10})" * 3 + rb"\s")
MOST_BANDS_FIRST = 16
DICOM = (
    "DICOM is not read. Save each slice as .npy, with its rescale applied: "
    "np.save(NAME, pydicom.pixels.apply_modality_lut(scan.pixel_array, scan))."
)


def open_deep(data: bytes, require_size: Callable[[int, int], None]) -> Stored | None:
    """None for a file that Pillow reads in full."""
    with _damage_explained():
        if data.startswith(NPY):
            return open_npy(data)
        if data.startswith(PNG) and data[PNG_DEPTH_BYTE : PNG_DEPTH_BYTE + 1] == b"\x10":
            require_size(int.from_bytes(data[20:24]), int.from_bytes(data[16:20]))
            bands = PNG_BANDS[data[PNG_DEPTH_BYTE + 1]]
            pixels = np.atleast_3d(imagecodecs.png_decode(data))[..., :bands]
            return Stored.of(pixels, has_alpha=bands in (2, 4))
        if data.startswith(JPEG_2000):
            header = data[data.find(JPEG_2000[1]) :][:43]
            if header[42] & 0x7F >= 8:
                require_size(int.from_bytes(header[12:16]), int.from_bytes(header[8:12]))
                return Stored.of(imagecodecs.jpeg2k_decode(data))
        elif (found := NETPBM.match(data)) and int(found[4]) > 255:
            shape = int(found[3]), int(found[2]), 3 if found[1] == b"6" else 1
            samples = np.frombuffer(data, ">u2", int(np.prod(shape)), found.end())
            return Stored.of(samples.reshape(shape).astype(np.uint16))
    return None


def open_npy(file: str | Path | bytes) -> Stored:
    def whole() -> np.ndarray:
        # Mapped anew each time, as the pages that a map has touched count as the process's memory.
        return _bands_last(held if isinstance(file, bytes) else np.load(file, mmap_mode="r"))

    with _damage_explained():
        held = np.load(io.BytesIO(file)) if isinstance(file, bytes) else np.zeros(0)
        shape, dtype = (first := whole()).shape, first.dtype.newbyteorder("=")
    pixels = Scene(shape, lambda window: np.array(whole()[window], dtype))
    return Stored(pixels, dtype, is_windowed=True)


def _bands_last(array: np.ndarray) -> np.ndarray:
    if array.ndim not in (2, 3):
        raise undecodable(f"it has the shape {list(array.shape)}. Save each image as a file.")
    first, middle, last = (array := np.atleast_3d(array)).shape
    are_first = first < min(last, MOST_BANDS_FIRST + 1) or middle == last > MOST_BANDS_FIRST
    return np.moveaxis(array, 0, -1) if are_first and first != middle else array


@contextmanager
def _damage_explained() -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # each codec has its own types
        raise undecodable(f"a damaged image ({error}).") from error
