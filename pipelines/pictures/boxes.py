"""Boxes on their images."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pipelines.core import Batch
from pipelines.core.fields.mask import COLOURS
from pipelines.pictures.fonts import with_font

Colour = tuple[int, ...]
CROWD = (170, 170, 170)


class Drawn(NamedTuple):
    box: np.ndarray  # in the picture's pixels
    colour: Colour
    text: str = ""


def colour_of(label: float) -> Colour:
    return tuple(COLOURS[1 + int(label) % 255].tolist())


def true_boxes(example: Batch, size: tuple[int, int]) -> list[Drawn]:
    """Crowds are grey."""
    pairs = zip(example["boxes"], example["box_labels"], strict=True)
    return [
        Drawn(box * (size * 2), colour_of(k) if k >= 0 else CROWD) for box, k in pairs if box.any()
    ]


def legend_of(labels: Iterable[float], names: Sequence[str]) -> dict[str, Colour]:
    return {names[at]: colour_of(at) for at in sorted({int(each) for each in labels if each >= 0})}


def with_boxes(picture: Image.Image, boxes: Iterable[Drawn], zoom: float = 1) -> Image.Image:
    picture = picture.copy()
    draw, line = ImageDraw.Draw(picture), max(1, round(1.5 * zoom))
    for box, colour, text in boxes:
        x0, y0, x1, y1 = box.tolist()
        draw.rectangle((x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), None, colour, line)
        if text:
            text, file = with_font(text[:60])
            font = ImageFont.truetype(file, round(10 * zoom))
            width, height = font.getlength(text) + 2, 12 * zoom
            x = min(x0, picture.width - width) if x1 <= picture.width else x0
            y = y0 - height if y0 >= height or y0 < 0 else y0
            draw.rectangle((x, y, x + width, y + height), colour)
            draw.text(
                (x + 1, y), text, "black" if np.dot(colour, (3, 6, 1)) > 1100 else "white", font
            )
    return picture
