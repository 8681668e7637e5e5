"""Mask files as ids."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from pipelines.core import DataError
from pipelines.io.images import Decoder, pillow_errors_explained

Colour = tuple[int, int, int]
WHITE = 255


class Mask(NamedTuple):
    ids: np.ndarray  # uint8 [height, width, 1], as stored
    orientation: int
    is_lossy: bool


def read_mask(
    path: Path, decoder: Decoder, colours: Mapping[Colour, int], as_brightness: bool = False
) -> Mask:
    """A palette's indices, grey levels, or colours looked up in the table."""
    data = decoder.content(path)
    try:
        with pillow_errors_explained(data):
            image = decoder.opened(data)
            ids = _ids(image, colours, as_brightness)
            orientation = decoder.orientation(data, image)
        if not 0 <= ids.min() <= ids.max() <= WHITE:
            raise DataError(f"its ids reach {ids.max()}, and 255 is the most.", kind="unknown id")
    except DataError as fault:
        raise fault.at(path) from fault.__cause__
    return Mask(ids.astype(np.uint8)[..., None], orientation, image.format in ("JPEG", "MPO"))


def _ids(image: Image.Image, colours: Mapping[Colour, int], as_brightness: bool) -> np.ndarray:
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
        if (values % 1).any():
            raise DataError("it has fractions, and ids are whole numbers.", kind="unknown id")
        is_deep = values.max() > WHITE and (as_brightness or np.isin(values, (0, 65535)).all())
        return values // 256 if is_deep else values
    if image.mode in ("1", "L"):
        return np.asarray(image.convert("L"))
    # Saving a GIF renumbers its palette, so only its colours mean anything.
    if image.mode == "P" and image.format != "GIF" and not as_brightness:
        return _from_palette(image, colours)
    rgba = np.asarray(image.convert("RGBA"))
    rgb, alpha = rgba[..., :3], rgba[..., 3]
    is_cut_out = alpha.min() < WHITE and (rgb == rgb[0, 0]).all()
    if is_cut_out and not colours:
        return alpha
    return np.asarray(image.convert("L")) if as_brightness else _from_colours(rgb, colours)


def _from_palette(image: Image.Image, colours: Mapping[Colour, int]) -> np.ndarray:
    """The indices. A colour table only says which are void, and must not contradict them."""
    indices, ids = np.asarray(image), np.arange(256, dtype=np.uint8)
    if not colours:
        return indices
    table, palette = list(colours), (image.getpalette() or []) + [0] * 768
    for at in np.flatnonzero(np.bincount(indices.ravel())).tolist():
        colour = (palette[3 * at], palette[3 * at + 1], palette[3 * at + 2])
        if colour in colours and table.index(colour) != at != colours[colour]:
            cause = f"its index {at} is {colour}, which the table has as {table.index(colour)}."
            raise DataError(f"{cause} Reorder that, or save masks as RGB.", kind="unknown id")
    ids[: len(table)] = list(colours.values())
    return ids[indices]


def _from_colours(pixels: np.ndarray, colours: Mapping[Colour, int]) -> np.ndarray:
    if not colours and (pixels == pixels[..., :1]).all():
        return pixels[..., 0].astype(np.int32)
    weights = np.array([1 << 16, 1 << 8, 1], np.int32)
    packed, places = np.unique(pixels @ weights, return_inverse=True)
    found = [(each >> 16, each >> 8 & 255, each & 255) for each in packed.tolist()]
    if odd := [each for each in found if each not in colours]:
        cause = f"{len(odd):,} of its colours, such as {odd[-1]}, are no class's."
        mend = "Give each as a line `NAME RED GREEN BLUE` in classes.txt."
        raise DataError(f"{cause} {mend}", kind="unknown id")
    return np.array([colours[each] for each in found])[places].reshape(pixels.shape[:2])
