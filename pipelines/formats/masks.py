"""Mask files as ids, and the files that name those."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipelines.core.errors import DataError
from pipelines.formats.images import Decoder, pillow_errors_explained
from pipelines.formats.text import read_lines

Colour = tuple[int, int, int]
NUMBER = r"[\s,;:]+(\d{1,3})"
NAME_THEN_COLOUR = re.compile(rf"(.*?\D.*?){NUMBER * 3}[\s,;:]*")
COLOUR_THEN_NAME = re.compile(rf"{NUMBER * 3}[\s,;:]+(.+)")
ID_THEN_NAME = re.compile(r"(\d+)[\s,;:]+(.+)")
HEADER = re.compile(
    r"#.*|(class[ _]?)?(name|label|id)s?([\s,;:]+(name|r|g|b|red|green|blue))+", re.I
)


class Mask(NamedTuple):
    ids: np.ndarray  # uint8 [height, width, 1], as stored
    orientation: int
    is_lossy: bool


def read_mask(path: Path, decoder: Decoder, colours: Mapping[Colour, int]) -> Mask:
    """A palette's indices, grey levels, or colours looked up in the table."""
    data = decoder.content(path)
    try:
        with pillow_errors_explained(data):
            image = decoder.opened(data)
            is_plain = image.mode in ("1", "L", "P") or image.mode.startswith("I")
            values = np.asarray(image if is_plain else image.convert("RGB"))
            orientation = decoder.orientation(data, image)
        ids = values.astype(np.int32) if is_plain else _from_colours(values, colours)
        if not 0 <= ids.min() <= ids.max() <= 255:
            raise DataError(f"its ids reach {ids.max()}, and 255 is the most.", kind="unknown id")
    except DataError as fault:
        raise fault.at(path) from fault.__cause__
    return Mask(ids.astype(np.uint8)[..., None], orientation, image.format in ("JPEG", "MPO"))


def read_classes(path: Path) -> tuple[list[str], list[Colour]]:
    """A name a line, in the order of the ids. Each may have its id, or its red, green and blue."""
    lines = [line for _, line in read_lines(path) if not HEADER.fullmatch(line)]
    if all(named := [NAME_THEN_COLOUR.fullmatch(line) for line in lines]):
        rows = [match.groups() for match in named if match]
    elif all(named := [COLOUR_THEN_NAME.fullmatch(f" {line}") for line in lines]):
        rows = [(match[4], *match.groups()[:3]) for match in named if match]
    elif all(named := [ID_THEN_NAME.fullmatch(line) for line in lines]):
        by_id = {int(match[1]): match[2] for match in named if match and int(match[1]) < 255}
        return [by_id.get(at, str(at)) for at in range(max(by_id, default=0) + 1)], []
    else:
        return lines, []
    return [row[0].strip('" ') for row in rows], [(int(r), int(g), int(b)) for _, r, g, b in rows]


def _from_colours(pixels: np.ndarray, colours: Mapping[Colour, int]) -> np.ndarray:
    if not colours and (pixels == pixels[..., :1]).all():
        return pixels[..., 0].astype(np.int32)
    packed, places = np.unique(
        pixels @ np.array([1 << 16, 1 << 8, 1], np.int32), return_inverse=True
    )
    found = [(each >> 16, each >> 8 & 255, each & 255) for each in packed.tolist()]
    if odd := [each for each in found if each not in colours]:
        raise DataError(
            f"{len(odd):,} of its colours, such as {odd[-1]}, are no class's. "
            "Give each as a line `NAME RED GREEN BLUE` in classes.txt.",
            kind="unknown id",
        )
    return np.array([colours[each] for each in found])[places].reshape(pixels.shape[:2])
