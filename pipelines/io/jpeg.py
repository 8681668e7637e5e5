"""Ordinary JPEGs, without Pillow, whose header parser holds the interpreter lock too long."""

import struct
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from pipelines.core.arrays import aligned_array

MAGIC, END = b"\xff\xd8\xff", b"\xff\xd9"
LARGEST_REDUCTION = 8
APP1, START_OF_SCAN = 0xE1, 0xDA
ORIENTATION = ExifTags.Base.Orientation


class Header(NamedTuple):
    height: int
    width: int
    channels: int
    orientation: int


def read_header(data: bytes) -> Header | None:
    """None for any file that Pillow might read otherwise."""
    if not data.startswith(MAGIC):
        return None
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(data)
        channels = {"Gray": 1, "YCbCr": 3, "RGB": 3}[space]
        return Header(height, width, channels, _orientation(data))
    except (ValueError, KeyError, SyntaxError, TypeError, struct.error):
        return None


def decode(data: bytes, header: Header, reduction: int) -> np.ndarray | None:
    """Each side is divided by the reduction, rounding up. None if the file is damaged."""
    height, width = -(-header.height // reduction), -(-header.width // reduction)
    room = aligned_array((height, width, header.channels), np.uint8)
    space = "GRAY" if header.channels == 1 else "RGB"
    least = {"min_height": height, "min_width": width} if reduction > 1 else {}
    try:
        return simplejpeg.decode_jpeg(data, space, buffer=room, **least)
    except ValueError:
        return None


def _orientation(data: bytes) -> int:
    at, found, in_xmp = 2, None, False
    while (segment := struct.unpack_from(">BBH", data, at))[1] != START_OF_SCAN:
        first, marker, length = segment
        if first != 0xFF or marker == 0xFF:
            raise ValueError("bytes between segments")
        if marker == APP1 and data.startswith(b"Exif\0\0", at + 4):
            found = found or _in_exif(data[at + 4 : at + 2 + length])
        elif marker == APP1:
            in_xmp |= data.find(b"tiff:Orientation", at, at + 2 + length) > 0
        at += 2 + length
    if found is None and in_xmp:
        raise ValueError("an orientation that only XMP gives")
    return found or 1


def _in_exif(segment: bytes) -> int | None:
    exif = Image.Exif()
    exif.load(segment)
    return int(exif[ORIENTATION]) if ORIENTATION in exif else None
