"""Glyphs from the DejaVu and STIX fonts that Matplotlib ships."""

import string

from pipelines.io.glyphs import Font
from pipelines.pictures.fonts import FONTS
from pipelines.preparing.glyphs import write_triplets
from pipelines.preparing.writer import DatasetWriter

SOURCE = "DejaVuSans.ttf"
TARGETS = ("DejaVuSans-Bold.ttf", "DejaVuSans-Oblique.ttf", "DejaVuSerif.ttf", "STIXGeneralBol.ttf")
GREEK, CYRILLIC = range(0x3B1, 0x3CA), range(0x410, 0x450)
CHARACTERS = string.ascii_letters + string.digits + "".join(map(chr, [*GREEK, *CYRILLIC]))


def write_fonts(writer: DatasetWriter) -> None:
    targets = [Font(FONTS / name) for name in TARGETS]
    write_triplets(writer, Font(FONTS / SOURCE), targets, CHARACTERS, 128, 0.1)
