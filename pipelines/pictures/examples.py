"""Drawing one example, whatever its fields."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from pipelines.core import Batch, Kind, Schema
from pipelines.core.fields.mask import COLOURS
from pipelines.core.names import printable
from pipelines.pictures import boxes
from pipelines.pictures.grid import Tile, side_by_side, with_legend
from pipelines.transforms.normalization import as_stored

SHOWN_SIDE = 96
SHOWN_SIDE_WITH_POINTS = 192
LARGEST_SIDE = 512


def examples_of(batch: Batch) -> list[Batch]:
    arrays = {name: np.asarray(values) for name, values in batch.items()}
    return [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]


def to_picture(image: np.ndarray, schema: Schema, field: str = "") -> Image.Image:
    """An image of that field, or of the first. Small ones are enlarged by whole pixels."""
    own = schema.image_fields[field or schema.images[0]]
    picture = own.picture(np.asarray(as_stored(image[None], own.spec)[0]))
    wanted = SHOWN_SIDE_WITH_POINTS if schema.named(Kind.POINTS, Kind.BOXES) else SHOWN_SIDE
    zoom = math.ceil(wanted / max(picture.size))
    picture = ImageOps.scale(picture, zoom, Image.Resampling.NEAREST)
    picture.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    return picture


def class_name(value: np.ndarray, schema: Schema) -> str:
    """From a slot, or a vector over the slots."""
    slot = int(value.argmax() if value.ndim else value)
    return printable(schema.classes[slot]) if slot < len(schema.classes) else f"spare {slot}"


def tag_names(vector: np.ndarray, names: Sequence[str]) -> str:
    return "; ".join(name for name, value in zip(names, vector, strict=True) if value > 0.5)


def number(value: np.floating, digits: int = 4) -> str:
    """A value is float64 only where its later digits matter."""
    return f"{value:.{12 if value.dtype == np.float64 else digits}g}"


def legend_of(masks: Sequence[np.ndarray], schema: Schema) -> dict[str, tuple[int, ...]]:
    """The classes in these masks, but for the first, which gets no colour."""
    spec = next((each for each in schema.fields.values() if each.holds_ids and each.channels), None)
    ids = sorted({at for mask in masks for at in np.unique(mask).tolist()})
    shown = (at for at in ids if spec and 0 < at < len(spec.classes) and at != spec.fill)
    return {printable(spec.classes[at]): tuple(COLOURS[at].tolist()) for at in shown if spec}


def tile_of(example: Batch, schema: Schema) -> Tile:
    panels = [to_picture(example[name], schema, name) for name in schema.images]
    # Fields of other scales are shown at one size.
    largest = max(panel.size for panel in panels)
    panels = [panel.resize(largest, Image.Resampling.NEAREST) for panel in panels]
    for name, own in schema.spatial.items():
        own.draw_on(panels[0], example[name])
    caption = class_name(example[schema.class_field], schema) if schema.class_field else ""
    for name in (name for name in schema.named(Kind.VALUE) if schema.fields[name].classes):
        numbers = " ".join(map(number, example[name][:4]))
        caption = tag_names(example[name], schema.entries_of(name)) if name == "tags" else numbers
    if (weight := example.get("label_weight", 1)) < 0.995:
        partner = class_name(example["partner_label"], schema)
        caption = f"{weight:.0%} {caption}\n{1 - weight:.0%} {partner}"
    masks = [example[name] for name in schema.images if schema.fields[name].holds_ids]
    legend = legend_of(masks, schema)
    if "box_labels" in example:
        panels[0] = boxes.with_boxes(panels[0], boxes.true_boxes(example, largest))
        legend |= boxes.legend_of(example["box_labels"], schema.output_names)
    return Tile(with_legend(side_by_side(panels), legend), caption)
