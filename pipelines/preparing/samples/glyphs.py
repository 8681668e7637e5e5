"""The sample of glyphs, from the DejaVu and STIX fonts that Matplotlib ships."""

import string

from pipelines.io.glyphs import Font
from pipelines.pictures.fonts import BUNDLED_FONTS_FOLDER
from pipelines.preparing.glyphs import write_triplets
from pipelines.preparing.writer import DatasetWriter

SOURCE_FILE = "DejaVuSans.ttf"
TARGET_FILES = (
    "DejaVuSans-Bold.ttf",
    "DejaVuSans-Oblique.ttf",
    "DejaVuSerif.ttf",
    "STIXGeneralBol.ttf",
)
GREEK = "".join(map(chr, range(0x3B1, 0x3CA)))
CYRILLIC = "".join(map(chr, range(0x410, 0x450)))
CHARACTERS = string.ascii_letters + string.digits + GREEK + CYRILLIC


def write_fonts(writer: DatasetWriter) -> None:
    """Write glyph triplets for digits and Latin, Greek and Cyrillic letters, in four styles."""
    targets = [Font(BUNDLED_FONTS_FOLDER / name) for name in TARGET_FILES]
    source = Font(BUNDLED_FONTS_FOLDER / SOURCE_FILE)
    write_triplets(writer, source, targets, CHARACTERS, size=128, test_fraction=0.1)
