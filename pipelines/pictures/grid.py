"""Arranging pictures in a grid or a row, with captions and legends."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from PIL import Image, ImageDraw, ImageFont

from pipelines.pictures.fonts import choose_font

LINE_HEIGHT = 15
FONT_SIZE = 11
MAX_GRID_WIDTH = 1600
MAX_CAPTION_LINE_LENGTH = 200
MAX_LEGEND_NAME_LENGTH = 30

INK = "#222222"  # the default colour of text
CORRECT_COLOUR = "#117733"
WRONG_COLOUR = "#cc3311"


@dataclass(frozen=True)
class Tile:
    """One picture in a grid, with the caption that is drawn below it."""

    image: Image.Image
    caption: str = ""
    colour: str = INK  # of the caption


def draw_grid(tiles: Sequence[Tile], title: str = "", gap: int = 6) -> Image.Image:
    """Draw the tiles and their captions in a grid, `gap` pixels apart, below an optional title."""
    title, title_font_file = choose_font(title)
    title_font = _load_font(title_font_file)

    caption_lines = max(len(tile.caption.splitlines()) for tile in tiles)
    cell_width = max(tile.image.width for tile in tiles) + gap
    cell_height = max(tile.image.height for tile in tiles) + caption_lines * LINE_HEIGHT + gap
    column_count = _choose_column_count(len(tiles), cell_width, cell_height)
    row_count = math.ceil(len(tiles) / column_count)

    top = gap
    if title:
        top += LINE_HEIGHT + gap
    title_width = math.ceil(title_font.getlength(title)) + 2 * gap
    sheet_width = max(column_count * cell_width + gap, title_width)
    sheet = Image.new("RGB", (sheet_width, top + row_count * cell_height), "white")
    canvas = ImageDraw.Draw(sheet)
    canvas.text((gap, gap), title, INK, title_font)

    for index, tile in enumerate(tiles):
        row, column = divmod(index, column_count)
        x = gap + column * cell_width
        y = top + row * cell_height
        sheet.paste(tile.image, (x, y))
        _draw_caption(canvas, tile, x, y + tile.image.height + 1, cell_width - gap)
    return sheet


def join_side_by_side(images: Sequence[Image.Image], gap: int = 2) -> Image.Image:
    """Join the images in one row, `gap` pixels apart, on a white background."""
    width = sum(image.width + gap for image in images) - gap
    height = max(image.height for image in images)
    row = Image.new("RGB", (width, height), "white")

    x = 0
    for image in images:
        row.paste(image, (x, 0))
        x += image.width + gap
    return row


def add_legend(image: Image.Image, colours: Mapping[str, tuple[int, ...]]) -> Image.Image:
    """Return the image with a legend of the named colours below it, in as many lines as needed."""
    if not colours:
        return image

    entries = []
    x = 0.0
    y = image.height + 2
    for name, colour in colours.items():
        text, font_file = choose_font(name[:MAX_LEGEND_NAME_LENGTH])
        font = _load_font(font_file)
        entry_width = LINE_HEIGHT + font.getlength(text) + 8
        if x > 0 and x + entry_width > image.width:
            x = 0
            y += LINE_HEIGHT
        entries.append((x, y, text, font, colour))
        x += entry_width

    sheet = Image.new("RGB", (image.width, y + LINE_HEIGHT), "white")
    sheet.paste(image)
    canvas = ImageDraw.Draw(sheet)
    for x, y, text, font, colour in entries:
        canvas.rectangle((x, y + 2, x + 10, y + 12), fill=colour, outline=INK)
        canvas.text((x + LINE_HEIGHT, y), text, INK, font)
    return sheet


def _choose_column_count(tile_count: int, cell_width: int, cell_height: int) -> int:
    """Return a number of columns that makes the grid roughly square, and not too wide.

    A power of two is preferred, because the number of pictures is usually one too.
    """
    columns_for_square = math.ceil(math.sqrt(tile_count * cell_height / cell_width))
    max_columns = min(MAX_GRID_WIDTH / cell_width, 2 * columns_for_square - 1)
    exponent = max(0, int(math.log2(max_columns)))
    return min(tile_count, 2**exponent)


def _draw_caption(canvas: ImageDraw.ImageDraw, tile: Tile, x: int, y: int, max_width: int) -> None:
    """Draw a tile's caption with its top left corner at (x, y), truncating lines that are wide."""
    for line_index, line in enumerate(tile.caption.splitlines()):
        text, font_file = choose_font(line[:MAX_CAPTION_LINE_LENGTH])
        font = _load_font(font_file)
        position = x, y + line_index * LINE_HEIGHT
        canvas.text(position, _truncate_to_width(text, font, max_width), tile.colour, font)


@cache
def _load_font(font_file: str) -> ImageFont.FreeTypeFont:
    """Load a font at the size of captions."""
    return ImageFont.truetype(font_file, FONT_SIZE)


def _truncate_to_width(line: str, font: ImageFont.FreeTypeFont, max_width: int) -> str:
    """Return the line, cut short with an ellipsis if it is wider than `max_width` pixels."""
    while len(line) > 2 and font.getlength(line) > max_width:
        line = line[:-2] + "…"
    return line
