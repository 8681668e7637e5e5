"""Coloured shapes on pieces of photographs, in YOLO's layout."""

import numpy as np
from PIL import Image, ImageDraw

from pipelines.preparing.samples.photographs import as_jpeg, pieces
from pipelines.preparing.writer import DatasetWriter

SHAPES = ("ring", "square", "triangle")
SIZE = np.array([128, 96])
PLACES = [(x, y) for x in (0, 42, 84) for y in (2, 50)]  # each with room for one


def write_boxes(writer: DatasetWriter) -> None:
    writer.write_lines(
        "data.yaml", ["train: train/images", "val: val/images", f"names: {[*SHAPES]}"]
    )
    random = np.random.RandomState(11)
    for split, count in (("train", 160), ("val", 32)):
        grounds = [each for name in ("gravel", "brick") for each in pieces(name, split, count // 2)]
        for number, ground in enumerate(grounds):
            image, lines = ground.resize(SIZE.tolist()), []
            for place in random.permutation(PLACES)[: random.randint(5)]:
                label, side = random.randint(len(SHAPES)), random.randint(16, 36)
                sides = side + random.randint(5, size=2)
                corner = place + random.randint(44 - sides)
                colour = random.permutation([255, 30, random.randint(256)]).tolist()
                _draw(image, SHAPES[label], corner, sides, tuple(colour))
                values = np.append((corner + sides / 2) / SIZE, sides / SIZE)
                lines.append(" ".join([str(label), *(f"{each:.5f}" for each in values)]))
            writer.write(f"{split}/images/{number:03d}.jpg", as_jpeg(image))
            writer.write_lines(f"{split}/labels/{number:03d}.txt", lines)


def _draw(
    image: Image.Image, shape: str, corner: np.ndarray, sides: np.ndarray, colour: tuple[int, ...]
) -> None:
    draw, (x0, y0), (x1, y1) = ImageDraw.Draw(image), corner.tolist(), (corner + sides - 1).tolist()
    if shape == "triangle":
        draw.polygon([x0, y1, x1, y1, (x0 + x1) / 2, y0], colour)
    elif shape == "ring":
        draw.ellipse([x0, y0, x1, y1], None, colour, 4)
    else:
        draw.rectangle([x0, y0, x1, y1], colour)
