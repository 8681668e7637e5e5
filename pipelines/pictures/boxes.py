"""Drawing bounding boxes and their captions on an image."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pipelines.core import Batch
from pipelines.core.fields.mask import CLASS_COLOURS
from pipelines.core.scenes import Pixels

RgbColour = tuple[int, ...]
CROWD_COLOUR = (170, 170, 170)
MAX_CAPTION_LENGTH = 60
CAPTION_HEIGHT = 12  # in pixels, before any zoom
LUMA_WEIGHTS = (3, 6, 1)  # of red, green and blue, in tenths
MAX_DARK_LUMA = 1100  # with those weights, so white is 2550


class BoxToDraw(NamedTuple):
    """A box with the colour and the caption that it is drawn with."""

    box: np.ndarray  # x0 y0 x1 y1, in the picture's pixels
    colour: RgbColour
    caption: str = ""


def get_class_colour(label: float) -> RgbColour:
    """Return the colour in which the boxes with this class index are drawn."""
    return tuple(CLASS_COLOURS[1 + int(label) % 255].tolist())


def list_ground_truth_boxes(example: Batch, size: tuple[int, int]) -> list[BoxToDraw]:
    """Return an example's boxes, scaled to a picture of this (width, height). Crowds are grey."""
    width, height = size
    boxes = []
    for box, label in zip(example["boxes"], example["box_labels"], strict=True):
        if box.any():  # A box of zeros is padding.
            colour = get_class_colour(label) if label >= 0 else CROWD_COLOUR
            boxes.append(BoxToDraw(box * (width, height, width, height), colour))
    return boxes


def build_box_legend(labels: Iterable[float], class_names: Sequence[str]) -> dict[str, RgbColour]:
    """Return the colour of each class among the labels, by name. Negative labels are ignored."""
    present_labels = sorted({int(label) for label in labels if label >= 0})
    return {class_names[label]: get_class_colour(label) for label in present_labels}


def draw_boxes(picture: Image.Image, boxes: Iterable[BoxToDraw], zoom: float = 1) -> Image.Image:
    """Return a copy of the picture with the boxes drawn on it. `zoom` scales lines and captions."""
    picture = picture.copy()
    canvas = ImageDraw.Draw(picture)
    line_width = max(1, round(1.5 * zoom))
    for box, colour, caption in boxes:
        x0, y0, x1, y1 = box.tolist()
        outline = x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)
        canvas.rectangle(outline, outline=colour, width=line_width)
        if caption:
            _draw_caption(canvas, BoxToDraw(box, colour, caption), picture.width, zoom)
    return picture


def draw_captions(rgb_image: Pixels, captions: Mapping[int, str]) -> np.ndarray:
    """Return an RGB image with lines of text in its top left corner.

    `captions` has each line under the index of the class whose colour it gets.
    """
    picture = Image.fromarray(np.array(rgb_image))
    canvas = ImageDraw.Draw(picture)
    zoom = max(1, min(picture.size) / 160)
    for line, (label, caption) in enumerate(captions.items(), 1):
        # A caption is drawn above its box, so an empty box at the line's bottom places it.
        box = np.array([0, CAPTION_HEIGHT * zoom * line] * 2)
        _draw_caption(canvas, BoxToDraw(box, get_class_colour(label), caption), picture.width, zoom)
    return np.asarray(picture)


def _draw_caption(
    canvas: ImageDraw.ImageDraw, captioned_box: BoxToDraw, picture_width: int, zoom: float
) -> None:
    """Draw a box's caption above its top left corner, or inside the box at the picture's top."""
    # Finding a font imports Matplotlib, which `predict` should not wait for unless it draws.
    from pipelines.pictures.fonts import choose_font

    box, colour, caption = captioned_box
    x0, y0, x1, _ = box.tolist()
    text, font_file = choose_font(caption[:MAX_CAPTION_LENGTH])
    font = ImageFont.truetype(font_file, round(10 * zoom))
    width = font.getlength(text) + 2
    height = CAPTION_HEIGHT * zoom

    # The caption is moved to fit in the picture, unless the box itself passes that edge, as it may
    # in a window of a scene.
    x = min(x0, picture_width - width) if x1 <= picture_width else x0
    y = y0 if 0 <= y0 < height else y0 - height
    canvas.rectangle((x, y, x + width, y + height), fill=colour)

    text_colour = "black" if np.dot(colour, LUMA_WEIGHTS) > MAX_DARK_LUMA else "white"
    canvas.text((x + 1, y), text, text_colour, font)
