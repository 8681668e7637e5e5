"""Captioned tiles in a grid."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from PIL import Image, ImageDraw, ImageFont

from pipelines.pictures.fonts import with_font

LINE = 15
WIDEST = 1600
INK, GOOD, BAD = "#222222", "#117733", "#cc3311"


@dataclass(frozen=True)
class Tile:
    image: Image.Image
    caption: str = ""
    colour: str = INK


def grid(tiles: Sequence[Tile], title: str = "", gap: int = 6) -> Image.Image:
    title, title_file = with_font(title)
    font = _font(title_file)
    lines = max(len(tile.caption.splitlines()) for tile in tiles)
    width = max(tile.image.width for tile in tiles) + gap
    height = max(tile.image.height for tile in tiles) + lines * LINE + gap
    squarish = math.ceil(math.sqrt(len(tiles) * height / width))
    # A power of two, as counts of pictures mostly are.
    columns = min(len(tiles), 2 ** max(0, int(math.log2(min(WIDEST / width, 2 * squarish - 1)))))
    top = gap + (LINE + gap if title else 0)
    sheet_width = max(columns * width + gap, math.ceil(font.getlength(title)) + 2 * gap)
    sheet = Image.new("RGB", (sheet_width, top + math.ceil(len(tiles) / columns) * height), "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((gap, gap), title, INK, font)
    for number, tile in enumerate(tiles):
        x, y = gap + number % columns * width, top + number // columns * height
        sheet.paste(tile.image, (x, y))
        for row, line in enumerate(tile.caption.splitlines()):
            place = (x, y + tile.image.height + 1 + row * LINE)
            text, file = with_font(line[:200])
            draw.text(place, _fitted(text, _font(file), width - gap), tile.colour, _font(file))
    return sheet


def side_by_side(images: Sequence[Image.Image], gap: int = 2) -> Image.Image:
    size = sum(image.width + gap for image in images) - gap, max(image.height for image in images)
    row, x = Image.new("RGB", size, "white"), 0
    for image in images:
        row.paste(image, (x, 0))
        x += image.width + gap
    return row


def with_legend(image: Image.Image, colours: Mapping[str, tuple[int, ...]]) -> Image.Image:
    """Below it, in as many lines as it needs."""
    entries, x, y = [], 0.0, image.height + 2
    for name, colour in colours.items():
        text, file = with_font(name[:30])
        width = LINE + _font(file).getlength(text) + 8
        x, y = (0, y + LINE) if x and x + width > image.width else (x, y)
        entries.append((x, y, text, file, colour))
        x += width
    if not entries:
        return image
    sheet = Image.new("RGB", (image.width, y + LINE), "white")
    sheet.paste(image)
    draw = ImageDraw.Draw(sheet)
    for x, y, text, file, colour in entries:
        draw.rectangle((x, y + 2, x + 10, y + 12), colour, INK)
        draw.text((x + LINE, y), text, INK, _font(file))
    return sheet


@cache
def _font(file: str) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, 11)


def _fitted(line: str, font: ImageFont.FreeTypeFont, width: int) -> str:
    while len(line) > 2 and font.getlength(line) > width:
        line = line[:-2] + "…"
    return line
