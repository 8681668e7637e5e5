"""Images of more than 8 bits, of whose colour Pillow keeps only the high byte."""

import io
from typing import Any

import imagecodecs
import numpy as np
import tifffile

from pipelines.core import DataError

PNG_DEPTH_BYTE = 24
BITS_PER_SAMPLE, PLANAR_CONFIGURATION = 258, 284
JPEG_2000_SIZE_MARKER, JPEG_2000_DEPTH_BYTE = b"\xff\x4f\xff\x51", 42
FULL = 65535


def deep_colour(data: bytes, image: Any, white_level: int | None) -> np.ndarray | None:
    """As uint8 RGB or RGBA, for a file that Pillow has opened. None where Pillow will do."""
    is_narrow = white_level not in (None, FULL)
    if image.format == "PNG" and data[PNG_DEPTH_BYTE] == 16:
        image.load()
        deep = np.atleast_3d(imagecodecs.png_decode(data))
        deep = deep[..., [0, 0, 0, 1][: deep.shape[-1] + 2]] if deep.shape[-1] < 3 else deep
    elif image.format == "TIFF" and image.mode in ("RGB", "RGBA"):
        if image.tag_v2[BITS_PER_SAMPLE][0] != 16:
            return None
        is_planar = image.tag_v2.get(PLANAR_CONFIGURATION) == 2
        deep = tifffile.imread(io.BytesIO(data), key=0)
        deep = (np.moveaxis(deep, 0, -1) if is_planar else deep)[..., : len(image.mode)]
    elif image.format == "PPM" and is_narrow and (start := _deep_netpbm(data, image)):
        shape = (image.height, image.width, len(image.getbands()))
        deep = np.frombuffer(data, ">u2", int(np.prod(shape)), start).reshape(shape)
    elif image.format == "JPEG2000" and is_narrow and image.mode in ("RGB", "RGBA"):
        if data[data.find(JPEG_2000_SIZE_MARKER) + JPEG_2000_DEPTH_BYTE] & 0x7F < 15:
            return None
        cause = "dataset.white_level cannot reach 16-bit colour in JPEG 2000. Save it as PNG."
        raise DataError(cause, kind="undecodable image")
    else:
        return None
    alpha = (deep[..., 3:] >> 8).astype(np.uint8)
    return np.dstack([to_8_bits(deep[..., :3], white_level), alpha])


def to_8_bits(deep: np.ndarray, white_level: int | None) -> np.ndarray:
    white = white_level or FULL
    if deep.min() < 0 or deep.max() > white:
        cause = f"values {deep.min()} to {deep.max()} pass 0 to {white} (dataset.white_level)."
        raise DataError(cause, kind="undecodable image")
    if white_level is None and 0 < deep.max() < 4096:
        cause = f"its 16 bits reach only {deep.max()}, so it would load nearly black."
        mend = "Set dataset.white_level=4095 for 12-bit data, or 65535 if it is that dark."
        raise DataError(f"{cause} {mend}", kind="no white level")
    return np.rint(deep * (255 / white)).astype(np.uint8)


def _deep_netpbm(data: bytes, image: Any) -> int:
    """Where the samples of a binary file start, if they take two bytes each."""
    start = image.tile[0][2]
    return start if data[:2] in (b"P5", b"P6") and int(data[:start].split()[-1]) > 255 else 0
