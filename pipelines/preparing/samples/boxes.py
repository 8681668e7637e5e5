"""The sample for detection: coloured shapes on crops of photographs, in YOLO's layout."""

import numpy as np
from PIL import Image, ImageDraw

from pipelines.preparing.samples.photographs import encode_jpeg, generate_crops
from pipelines.preparing.writer import DatasetWriter

SHAPES = ("ring", "square", "triangle")
IMAGE_SIZE = np.array([128, 96])  # The width and the height.
# An image has six cells, with at most one shape in each. These are their top left corners.
CELL_CORNERS = [(x, y) for x in (0, 42, 84) for y in (2, 50)]
CELL_SIZE = 44


def write_boxes(writer: DatasetWriter) -> None:
    """Write images with up to four shapes each, their YOLO label files and data.yaml."""
    writer.write_lines(
        "data.yaml", ["train: train/images", "val: val/images", f"names: {list(SHAPES)}"]
    )
    random = np.random.RandomState(11)
    for split, count in (("train", 160), ("val", 32)):
        backgrounds = [
            crop for name in ("gravel", "brick") for crop in generate_crops(name, split, count // 2)
        ]
        for index, background in enumerate(backgrounds):
            image = background.resize(IMAGE_SIZE.tolist())
            shuffled_cells = random.permutation(CELL_CORNERS)
            shape_count = random.randint(5)
            lines = [_add_shape(image, cell, random) for cell in shuffled_cells[:shape_count]]

            writer.write(f"{split}/images/{index:03d}.jpg", encode_jpeg(image))
            writer.write_lines(f"{split}/labels/{index:03d}.txt", lines)


def _add_shape(image: Image.Image, cell_corner: np.ndarray, random: np.random.RandomState) -> str:
    """Draw a random shape in one cell of an image, and return its YOLO line."""
    label = random.randint(len(SHAPES))
    base_size = random.randint(16, 36)
    size = base_size + random.randint(5, size=2)
    corner = cell_corner + random.randint(CELL_SIZE - size)
    colour = random.permutation([255, 30, random.randint(256)]).tolist()
    _draw_shape(image, SHAPES[label], corner, size, tuple(colour))

    normalized_box = np.append((corner + size / 2) / IMAGE_SIZE, size / IMAGE_SIZE)
    return " ".join([str(label), *(f"{value:.5f}" for value in normalized_box)])


def _draw_shape(
    image: Image.Image, shape: str, corner: np.ndarray, size: np.ndarray, colour: tuple[int, ...]
) -> None:
    """Draw a named shape that fills the box with this top left `corner`, width and height."""
    draw = ImageDraw.Draw(image)
    x0, y0 = corner.tolist()
    x1, y1 = (corner + size - 1).tolist()
    if shape == "triangle":
        draw.polygon([x0, y1, x1, y1, (x0 + x1) / 2, y0], fill=colour)
    elif shape == "ring":
        draw.ellipse([x0, y0, x1, y1], outline=colour, width=4)
    else:
        draw.rectangle([x0, y0, x1, y1], fill=colour)
