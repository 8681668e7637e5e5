"""A fast path for ordinary JPEGs. Pillow's header parser holds the interpreter lock too long."""

import struct
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from pipelines.core.arrays import allocate_aligned_array

MAGIC = b"\xff\xd8\xff"
END_MARKER = b"\xff\xd9"
APP1_MARKER = 0xE1  # Its segments hold EXIF or XMP data.
START_OF_SCAN_MARKER = 0xDA
ORIENTATION_TAG = ExifTags.Base.Orientation
MAX_REDUCTION = 8


class JpegHeader(NamedTuple):
    """A JPEG's size as stored, its number of channels and its EXIF orientation."""

    height: int
    width: int
    channels: int
    orientation: int


def read_header(data: bytes) -> JpegHeader | None:
    """Return an ordinary JPEG's header, or None for any file that Pillow might read differently."""
    if not data.startswith(MAGIC):
        return None
    try:
        height, width, colour_space, _ = simplejpeg.decode_jpeg_header(data)
        channels = {"Gray": 1, "YCbCr": 3, "RGB": 3}[colour_space]
        return JpegHeader(height, width, channels, _find_orientation(data))
    except (ValueError, KeyError, SyntaxError, TypeError, struct.error):
        return None


def decode(data: bytes, header: JpegHeader, reduction: int) -> np.ndarray | None:
    """Decode a JPEG to [height, width, channels] as stored, or return None if it is damaged.

    The height and the width are divided by `reduction`, rounding up.
    """
    height = -(-header.height // reduction)
    width = -(-header.width // reduction)
    buffer = allocate_aligned_array((height, width, header.channels), np.uint8)
    colour_space = "GRAY" if header.channels == 1 else "RGB"
    size_options = {"min_height": height, "min_width": width} if reduction > 1 else {}
    try:
        return simplejpeg.decode_jpeg(data, colour_space, buffer=buffer, **size_options)
    except ValueError:
        return None


def _find_orientation(data: bytes) -> int:
    """Return the EXIF orientation in a JPEG's segments, or 1 if there is none.

    Raise a `ValueError` for an unusual file, whose orientation is left for Pillow to find.
    """
    offset = 2
    orientation = None
    has_xmp_orientation = False
    while True:
        prefix, marker, length = struct.unpack_from(">BBH", data, offset)
        if marker == START_OF_SCAN_MARKER:
            break
        if prefix != 0xFF or marker == 0xFF:
            raise ValueError("bytes between segments")

        end = offset + 2 + length
        if marker == APP1_MARKER:
            if not data.startswith(b"Exif\0\0", offset + 4):
                has_xmp_orientation |= data.find(b"tiff:Orientation", offset, end) > 0
            elif not orientation:
                orientation = _parse_exif_orientation(data[offset + 4 : end])
        offset = end

    if orientation is None and has_xmp_orientation:
        raise ValueError("an orientation that only XMP gives")
    return orientation or 1


def _parse_exif_orientation(segment: bytes) -> int | None:
    """Return the orientation in an EXIF segment, or None if it has none."""
    exif = Image.Exif()
    exif.load(segment)
    return int(exif[ORIENTATION_TAG]) if ORIENTATION_TAG in exif else None
