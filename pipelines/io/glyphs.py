"""Rendering the characters of a font file as glyph images, white on black."""

import struct
from pathlib import Path

import numpy as np
from fontTools.ttLib import TTFont, TTLibError
from PIL import Image, ImageDraw, ImageFont

from pipelines.core import DataError

# The font size, as a fraction of the image's size. It leaves a margin for the random crop.
FONT_SIZE_FRACTION = 0.72


class Font:
    """A TrueType or OpenType font file. Opening any other file raises a `DataError`."""

    def __init__(self, path: Path) -> None:
        """Read a font's name and characters. Raise a `DataError` if the file is not a font."""
        self.path = path
        try:
            with path.open("rb") as file:
                self.code_points = set(TTFont(file, fontNumber=0).getBestCmap() or ())
            family_and_style = ImageFont.truetype(path).getname()
            self.name = " ".join(part for part in family_and_style if part)
        except (OSError, TTLibError, AssertionError, struct.error) as error:
            cause = f"not a TrueType or OpenType font ({error})."
            raise DataError(cause, kind="missing file", where=path) from error

    def has_glyph(self, character: str) -> bool:
        """Return whether the font draws a visible glyph for a character.

        Some fonts list characters that they draw as nothing.
        """
        return ord(character) in self.code_points and bool(self.render(character, 32).any())

    def render(self, character: str, size: int) -> np.ndarray:
        """Draw a character as uint8 [size, size], centred on a baseline that all fonts share."""
        image = Image.new("L", (size, size))
        face = ImageFont.truetype(self.path, FONT_SIZE_FRACTION * size)
        baseline_centre = (size / 2, size * (0.5 + 0.33 * FONT_SIZE_FRACTION))
        ImageDraw.Draw(image).text(baseline_centre, character, 255, face, anchor="ms")
        return np.asarray(image)
