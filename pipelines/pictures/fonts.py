"""Choosing a font that has all the characters of a caption."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from pipelines.core.errors import warn_once
from pipelines.core.names import LINE_BREAK, to_printable

BUNDLED_FONTS_FOLDER = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
DEFAULT_FONT_FILE = str(BUNDLED_FONTS_FOLDER / "DejaVuSans.ttf")


def choose_font(text: str) -> tuple[str, str]:
    """Return the text as one drawable line, and the path of a font that has its characters.

    If no installed font has them all, warn once, and return the default font. The characters that
    it lacks are then replaced by their escape codes.
    """
    text = LINE_BREAK.sub(" ", to_printable(text))
    needed_code_points = {ord(character) for character in text if character.isprintable()}
    default_code_points = _read_code_points(DEFAULT_FONT_FILE)
    if needed_code_points <= default_code_points:
        return text, DEFAULT_FONT_FILE

    for font_file in _list_installed_fonts():
        if needed_code_points <= _read_code_points(font_file):
            return text, font_file

    warn_once(
        "No installed font has all the characters of your names, so pictures show their codes. "
        "For Chinese, Japanese and Korean, install Noto Sans CJK (apt install fonts-noto-cjk)."
    )
    escaped_text = "".join(
        character if ord(character) in default_code_points else ascii(character)[1:-1]
        for character in text
    )
    return escaped_text, DEFAULT_FONT_FILE


@cache
def _list_installed_fonts() -> list[str]:
    """Return the paths of the system's fonts, with the regular and sans-serif ones first."""
    font_files = font_manager.findSystemFonts()
    return sorted(font_files, key=lambda path: ("Regular" not in path, "Sans" not in path, path))


@cache
def _read_code_points(font_file: str) -> frozenset[int]:
    """Return the code points that a font can draw, or none if it is unreadable or unsuitable."""
    with suppress(OSError, RuntimeError):
        font = FT2Font(font_file)
        # The LastResort font lists every character, but draws only placeholders.
        if font.scalable and "LastResort" not in font_file:
            return frozenset(font.get_charmap())
    return frozenset()
