"""Drawing one example, whatever its fields."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from pipelines.core.fields import Kind
from pipelines.core.names import printable
from pipelines.core.schema import Batch, Schema
from pipelines.formats.images import to_pillow
from pipelines.pictures.grid import Tile, side_by_side
from pipelines.pictures.masks import PALETTE
from pipelines.transforms.normalization import to_pixels

SHOWN_SIDE = 96
SHOWN_SIDE_WITH_POINTS = 192
LARGEST_SIDE = 512
TRUE_POINTS, PREDICTED_POINTS = "#00ff66", "#ff3355"


def examples_of(batch: Batch) -> list[Batch]:
    arrays = {name: np.asarray(values) for name, values in batch.items()}
    return [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]


def to_picture(image: np.ndarray, schema: Schema, field: str = "") -> Image.Image:
    """An image of that field, or of the first. Small ones are enlarged by whole pixels."""
    spec = schema.fields[field or schema.images[0]]
    pixels = np.rint(to_pixels(image[None], spec)[0]).astype(np.uint8)
    if spec.holds_ids:
        pixels = PALETTE[pixels[..., 0]]
    picture = to_pillow(pixels[..., : 3 if pixels.shape[-1] > 2 else 1]).convert("RGB")
    wanted = SHOWN_SIDE_WITH_POINTS if schema.named(Kind.POINTS) else SHOWN_SIDE
    zoom = math.ceil(wanted / max(picture.size))
    picture = picture.resize(
        (picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST
    )
    picture.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    return picture


def draw_points(picture: Image.Image, points: np.ndarray, colour: str) -> None:
    draw = ImageDraw.Draw(picture)
    for x, y in points[~np.isnan(points).any(axis=1)].clip(-1, 2) * picture.size:
        draw.circle((x, y), 1.2, colour)


def class_name(value: np.ndarray, schema: Schema) -> str:
    """From a slot, or a vector over the slots."""
    slot = int(value.argmax() if value.ndim else value)
    return printable(schema.classes[slot]) if slot < len(schema.classes) else f"spare {slot}"


def tag_names(vector: np.ndarray, names: Sequence[str]) -> str:
    return "; ".join(name for name, value in zip(names, vector, strict=True) if value > 0.5)


def tile_of(example: Batch, schema: Schema) -> Tile:
    panels = [to_picture(example[name], schema, name) for name in schema.images]
    # Fields of other scales are shown at one size.
    largest = max(panel.size for panel in panels)
    panels = [panel.resize(largest, Image.Resampling.NEAREST) for panel in panels]
    for name in schema.named(Kind.POINTS):
        draw_points(panels[0], example[name], TRUE_POINTS)
    caption = class_name(example[schema.class_field], schema) if schema.class_field else ""
    for name in (name for name in schema.named(Kind.VALUE) if schema.fields[name].classes):
        numbers = " ".join(f"{value:.4g}" for value in example[name][:4])
        caption = tag_names(example[name], schema.entries_of(name)) if name == "tags" else numbers
    if (weight := example.get("label_weight", 1)) < 0.995:
        partner = class_name(example["partner_label"], schema)
        caption = f"{weight:.0%} {caption}\n{1 - weight:.0%} {partner}"
    return Tile(side_by_side(panels), caption)
