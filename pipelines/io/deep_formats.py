"""Formats, other than TIFF, that hold more bits or bands than Pillow keeps.

They are .npy, and PNG, JPEG 2000 and PPM with more than 8 bits for each sample.
"""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import imagecodecs
import numpy as np

from pipelines.core import DataError
from pipelines.core.scenes import Scene
from pipelines.io.stored import StoredImage, make_decode_error

NPY_MAGIC = b"\x93NUMPY"
PNG_MAGIC = b"\x89PNG"
PNG_DEPTH_OFFSET = 24
PNG_COLOUR_TYPE_OFFSET = 25
PNG_BANDS_BY_COLOUR_TYPE = {0: 1, 2: 3, 4: 2, 6: 4}
# A JPEG 2000 file is a bare codestream, or a JP2 container that holds one.
JP2_MAGIC = b"\0\0\0\x0cjP  "
CODESTREAM_MAGIC = b"\xff\x4f\xff\x51"
# The groups are the type (5 for grey, 6 for RGB), the width, the height and the maximum value.
NETPBM_HEADER = re.compile(rb"P([56])" + rb"(?:\s|#.*+\n)++(\d{1,10})" * 3 + rb"\s")
MAX_LIKELY_BANDS = 16
DICOM_MESSAGE = (
    "DICOM is not supported. Save each slice as .npy, with its rescale applied: "
    "np.save(NAME, pydicom.pixels.apply_modality_lut(scan.pixel_array, scan))."
)

SizeCheck = Callable[[int, int], None]  # It takes a height and a width, and raises if too large.


def open_deep_image(data: bytes, check_size: SizeCheck) -> StoredImage | None:
    """Open the bytes of a file in one of this module's formats. Return None for any other file."""
    with _explain_damage():
        if data.startswith(NPY_MAGIC):
            return open_npy(data)
        if data.startswith(PNG_MAGIC):
            return _open_deep_png(data, check_size)
        if data.startswith((JP2_MAGIC, CODESTREAM_MAGIC)):
            return _open_deep_jpeg_2000(data, check_size)
        return _open_deep_netpbm(data)


def open_npy(file: str | Path | bytes) -> StoredImage:
    """Open an .npy file as [height, width, bands]. A file on disk is read one window at a time."""
    with _explain_damage():
        loaded = np.load(io.BytesIO(file)) if isinstance(file, bytes) else None

    def open_array() -> np.ndarray:
        """Return the array with its bands last. A file on disk is memory-mapped."""
        if loaded is not None:
            return _move_bands_last(loaded)
        # The file is mapped again for each read, because the pages that a map has touched count
        # as the process's memory.
        assert not isinstance(file, bytes)
        return _move_bands_last(np.load(file, mmap_mode="r"))

    with _explain_damage():
        array = open_array()
        dtype = array.dtype.newbyteorder("=")
    pixels = Scene(array.shape, lambda window: np.array(open_array()[window], dtype))
    return StoredImage(pixels, dtype, is_windowed=True)


def _open_deep_png(data: bytes, check_size: SizeCheck) -> StoredImage | None:
    """Decode a 16-bit PNG. Return None if the PNG has another bit depth."""
    if data[PNG_DEPTH_OFFSET : PNG_DEPTH_OFFSET + 1] != bytes([16]):
        return None
    width = int.from_bytes(data[16:20])
    height = int.from_bytes(data[20:24])
    check_size(height, width)

    bands = PNG_BANDS_BY_COLOUR_TYPE[data[PNG_COLOUR_TYPE_OFFSET]]
    pixels = np.atleast_3d(imagecodecs.png_decode(data))[..., :bands]
    return StoredImage.from_array(pixels, has_alpha=bands in (2, 4))


def _open_deep_jpeg_2000(data: bytes, check_size: SizeCheck) -> StoredImage | None:
    """Decode a JPEG 2000 file of over 8 bits. Return None if it has 8 bits or fewer."""
    header = data[data.find(CODESTREAM_MAGIC) :][:43]
    bit_depth = (header[42] & 0x7F) + 1
    if bit_depth <= 8:
        return None
    width = int.from_bytes(header[8:12])
    height = int.from_bytes(header[12:16])
    check_size(height, width)
    return StoredImage.from_array(imagecodecs.jpeg2k_decode(data))


def _open_deep_netpbm(data: bytes) -> StoredImage | None:
    """Decode a binary PGM or PPM file of over 8 bits. Return None for any other file."""
    header = NETPBM_HEADER.match(data)
    if not header:
        return None
    netpbm_type, width, height, max_value = map(int, header.groups())
    if max_value <= 255:
        return None

    shape = height, width, 3 if netpbm_type == 6 else 1
    samples = np.frombuffer(data, ">u2", int(np.prod(shape)), header.end())
    return StoredImage.from_array(samples.reshape(shape).astype(np.uint16))


def _move_bands_last(array: np.ndarray) -> np.ndarray:
    """Return a 2-D or 3-D array as [height, width, bands], guessing the band axis from its shape.

    Raise a `DataError` if it has any other number of dimensions.
    """
    if array.ndim not in (2, 3):
        raise make_decode_error(
            f"it has the shape {list(array.shape)}, but an image has 2 or 3 dimensions. "
            "Save each image as a file."
        )
    array = np.atleast_3d(array)
    first, middle, last = array.shape

    has_short_first_axis = first < last and first <= MAX_LIKELY_BANDS
    ends_with_a_square = middle == last > MAX_LIKELY_BANDS
    if (has_short_first_axis or ends_with_a_square) and first != middle:
        return np.moveaxis(array, 0, -1)
    return array


@contextmanager
def _explain_damage() -> Iterator[None]:
    """Turn any error from a codec into a `DataError` that says the image is damaged."""
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # Each codec has its own error types.
        raise make_decode_error(f"a damaged image ({error}).") from error
