"""Glyphs from the DejaVu and STIX fonts that Matplotlib ships."""

import string

from pipelines.formats.glyphs import Font
from pipelines.pictures.grid import FONTS
from pipelines.preparing.glyphs import write_triplets
from pipelines.preparing.workshop import Workshop

SOURCE = "DejaVuSans.ttf"
TARGETS = ("DejaVuSans-Bold.ttf", "DejaVuSans-Oblique.ttf", "DejaVuSerif.ttf", "STIXGeneralBol.ttf")


def write_fonts(shop: Workshop) -> None:
    targets = [Font(FONTS / name) for name in TARGETS]
    write_triplets(shop, Font(FONTS / SOURCE), targets, string.ascii_letters, 128, 0.1)
