"""A font that has a caption's characters, or else a caption that the usual font can show."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from pipelines.core.errors import warn_once
from pipelines.core.names import LINE_BREAK, printable

FONTS = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
USUAL = str(FONTS / "DejaVuSans.ttf")


def with_font(text: str) -> tuple[str, str]:
    """Return the text to draw, which is one line, and the font's file."""
    text = LINE_BREAK.sub(" ", printable(text))
    wanted = {ord(each) for each in text if each.isprintable()}
    if wanted <= _characters(USUAL):
        return text, USUAL
    if font := next((each for each in _installed() if wanted <= _characters(each)), None):
        return text, font
    warn_once(
        "No installed font has all the characters of your names, so pictures show their codes. "
        "For Chinese, Japanese and Korean, install Noto Sans CJK (apt install fonts-noto-cjk)."
    )
    known = _characters(USUAL)
    return "".join(c if ord(c) in known else ascii(c)[1:-1] for c in text), USUAL


@cache
def _installed() -> list[str]:
    """Plain ones first."""
    return sorted(
        font_manager.findSystemFonts(), key=lambda f: ("Regular" not in f, "Sans" not in f, f)
    )


@cache
def _characters(path: str) -> frozenset[int]:
    with suppress(OSError, RuntimeError):
        if (font := FT2Font(path)).scalable and "LastResort" not in path:
            return frozenset(font.get_charmap())
    return frozenset()
