"""The sample for instance masks: touching cells of two shapes, as polygons in COCO's JSON."""

import json
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from pipelines.data.formats.base import compute_bounding_box, compute_ellipse
from pipelines.preparing.samples.photographs import encode_jpeg
from pipelines.preparing.writer import DatasetWriter

IMAGE_SIZE = np.array([128, 96])  # The width and the height.
RADII = {"round": (7, 6), "long": (13, 4)}  # along each class's two axes, before a random scale
COLOURS = {"round": (120, 60, 150), "long": (170, 70, 110)}
PLACING_ATTEMPTS = 60
MAX_HIDDEN_FRACTION = 0.08  # Cells may touch, and overlap by this much.


def write_instances(writer: DatasetWriter) -> None:
    """Write images with up to about 25 cells each, and a COCO file for each split."""
    random = np.random.RandomState(13)
    categories = [{"id": index, "name": name} for index, name in enumerate(RADII, 1)]
    for split, count in (("train", 96), ("val", 24)):
        images = []
        annotations: list[dict[str, Any]] = []
        for index in range(count):
            picture, cells = _draw_cells(random)
            name = f"{index:03d}.jpg"
            writer.write(f"{split}/{name}", encode_jpeg(picture))
            images.append({"id": index, "file_name": name, "width": 128, "height": 96})
            for cell in cells:
                annotations.append({"id": len(annotations) + 1, "image_id": index} | cell)
        document = {"images": images, "categories": categories, "annotations": annotations}
        writer.write_lines(f"{split}/annotations.json", [json.dumps(document)])


def _draw_cells(random: np.random.RandomState) -> tuple[Image.Image, list[dict[str, Any]]]:
    """Return one image, and the COCO annotation of each cell in it."""
    picture = Image.new("RGB", IMAGE_SIZE.tolist(), (235, 215, 225))
    is_taken = np.zeros(IMAGE_SIZE[::-1], bool)
    cells = []
    for _ in range(random.randint(PLACING_ATTEMPTS)):
        label = random.randint(len(RADII))
        name = list(RADII)[label]
        x, y = random.uniform(8, IMAGE_SIZE - 8)
        rx, ry = np.multiply(RADII[name], random.uniform(0.8, 1.3))
        points = np.reshape(compute_ellipse(x, y, rx, ry, random.uniform(0, 180)), (-1, 2))[::2]
        polygon = points.clip(0, IMAGE_SIZE).round(1).ravel().tolist()
        drawn = [value - 0.5 for value in polygon]  # Pillow's coordinates are pixels' centres.

        mask = Image.new("1", picture.size)
        ImageDraw.Draw(mask).polygon(drawn, fill=1)
        is_inside = np.asarray(mask)
        if is_taken[is_inside].mean() > MAX_HIDDEN_FRACTION:
            continue
        is_taken |= is_inside
        colour = np.add(COLOURS[name], random.randint(-25, 25))
        ImageDraw.Draw(picture).polygon(
            drawn, tuple(colour.tolist()), tuple((colour - 25).tolist())
        )

        x0, y0, x1, y1 = compute_bounding_box(polygon)
        box = [x0, y0, round(x1 - x0, 1), round(y1 - y0, 1)]
        cell = {"category_id": label + 1, "segmentation": [polygon], "bbox": box}
        cells.append(cell | {"area": int(is_inside.sum()), "iscrowd": 0})

    pixels = np.asarray(picture.filter(ImageFilter.GaussianBlur(0.7)))
    noisy = pixels + random.normal(0, 6, pixels.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8)), cells
