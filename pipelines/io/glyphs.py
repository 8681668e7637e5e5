"""Font files to glyph images, white on black."""

import struct
from pathlib import Path

import numpy as np
from fontTools.ttLib import TTFont, TTLibError
from PIL import Image, ImageDraw, ImageFont

from pipelines.core import DataError

EM = 0.72  # of the side, which leaves room for the random crop


class Font:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                self.code_points = set(TTFont(file, fontNumber=0).getBestCmap() or ())
            self.name = " ".join(filter(None, ImageFont.truetype(path).getname()))
        except (OSError, TTLibError, AssertionError, struct.error) as error:
            cause = f"not a TrueType or OpenType font ({error})."
            raise DataError(cause, kind="missing file", where=path) from error

    def has(self, character: str) -> bool:
        """Some fonts list characters that they draw as nothing."""
        return ord(character) in self.code_points and bool(self.render(character, 32).any())

    def render(self, character: str, side: int) -> np.ndarray:
        """Centred across, on a baseline that all fonts share."""
        image = Image.new("L", (side, side))
        face = ImageFont.truetype(self.path, EM * side)
        place = (side / 2, side * (0.5 + 0.33 * EM))
        ImageDraw.Draw(image).text(place, character, 255, face, anchor="ms")
        return np.asarray(image)
