"""Drawing one example with its annotations and a caption, whatever fields it has."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from pipelines.core import Batch, Kind, Schema
from pipelines.core.fields.mask import CLASS_COLOURS
from pipelines.core.names import format_tags, to_printable
from pipelines.pictures.boxes import (
    RgbColour,
    build_box_legend,
    draw_boxes,
    list_ground_truth_boxes,
)
from pipelines.pictures.grid import Tile, add_legend, join_side_by_side
from pipelines.pictures.outlines import draw_outlines
from pipelines.transforms.normalization import to_stored_pixels

# The limits on a picture's longer side, in pixels.
MIN_PICTURE_SIZE = 96
MIN_PICTURE_SIZE_WITH_POINTS_OR_BOXES = 192
MAX_PICTURE_SIZE = 512
MAX_CAPTION_VALUES = 4
MIN_UNMIXED_WEIGHT = 0.995  # A label's weight from here on would be shown as 100%.


def unbatch(batch: Batch) -> list[Batch]:
    """Split a batch into its examples, each a dict of NumPy values."""
    arrays = {name: np.asarray(values) for name, values in batch.items()}
    return [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]


def to_picture(image: np.ndarray, schema: Schema, field: str = "") -> Image.Image:
    """Convert a normalized [height, width, channels] image to a picture of a size fit for viewing.

    `field` names the image's field, which is by default the first image field. A small image is
    enlarged by a whole factor, and a large one is shrunk.
    """
    image_field = schema.image_fields[field or schema.image_names[0]]
    pixels = np.asarray(to_stored_pixels(image[None], image_field.spec)[0])
    picture = image_field.to_picture(pixels)

    if schema.get_field_names(Kind.POINTS, Kind.BOXES):
        min_size = MIN_PICTURE_SIZE_WITH_POINTS_OR_BOXES
    else:
        min_size = MIN_PICTURE_SIZE
    zoom = math.ceil(min_size / max(picture.size))
    picture = ImageOps.scale(picture, zoom, Image.Resampling.NEAREST)
    picture.thumbnail((MAX_PICTURE_SIZE, MAX_PICTURE_SIZE))
    return picture


def format_class(label: np.ndarray, schema: Schema) -> str:
    """Return the printable name of a class, given its index or a vector with a score per class."""
    index = int(label.argmax() if label.ndim else label)
    if index < len(schema.classes):
        return to_printable(schema.classes[index])
    return f"spare {index}"


def format_number(value: np.floating, digits: int = 4) -> str:
    """Return a number as text with this many significant digits, or with 12 if it is a float64.

    Values are float64 only where their later digits matter.
    """
    if value.dtype == np.float64:
        digits = 12
    return f"{value:.{digits}g}"


def get_file_name(example: Batch) -> str:
    """Return the last part of an example's path, or "" if it has no path."""
    return example.get("path", b"").decode().rpartition("/")[2]


def build_mask_legend(masks: Sequence[np.ndarray], schema: Schema) -> dict[str, RgbColour]:
    """Return the colour of each class in the masks, by name, except class 0, which has none."""
    mask_specs = [spec for spec in schema.fields.values() if spec.holds_ids and spec.channels]
    if not mask_specs:
        return {}

    spec = mask_specs[0]
    labels = sorted({label for mask in masks for label in np.unique(mask).tolist()})
    return {
        to_printable(spec.classes[label]): tuple(CLASS_COLOURS[label].tolist())
        for label in labels
        if 0 < label < len(spec.classes) and label != spec.fill
    }


def draw_example(example: Batch, schema: Schema) -> Tile:
    """Draw an example's images side by side, with its annotations, a legend and a caption."""
    names = [name for name in schema.image_names if name != schema.instances_field]
    panels = [to_picture(example[name], schema, name) for name in names]
    # Fields may have different scales, and are all shown at the same size.
    panel_size = max(panel.size for panel in panels)
    panels = [panel.resize(panel_size, Image.Resampling.NEAREST) for panel in panels]
    for name, field in schema.spatial_fields.items():
        field.draw_on(panels[0], example[name])

    caption = _build_caption(example, schema)
    masks = [example[name] for name in names if schema.fields[name].holds_ids]
    legend = build_mask_legend(masks, schema)
    if "box_labels" in example:
        if schema.instances_field:
            numbers = example[schema.instances_field]
            panels[0] = draw_outlines(panels[0], numbers, example["box_labels"])
        else:
            panels[0] = draw_boxes(panels[0], list_ground_truth_boxes(example, panel_size))
        legend |= build_box_legend(example["box_labels"], schema.output_names)
    return Tile(add_legend(join_side_by_side(panels), legend), caption)


def _build_caption(example: Batch, schema: Schema) -> str:
    """Return an example's class, tags or values. After MixUp or CutMix, give both classes."""
    caption = ""
    if schema.class_field:
        caption = format_class(example[schema.class_field], schema)

    for name in schema.get_field_names(Kind.VALUE):
        if not schema.fields[name].classes:
            continue
        if name == "tags":
            caption = format_tags(example[name], schema.get_entry_names(name))
        else:
            values = example[name][:MAX_CAPTION_VALUES]
            caption = " ".join(format_number(value) for value in values)

    weight = example.get("label_weight", 1)
    if weight < MIN_UNMIXED_WEIGHT:
        partner_class = format_class(example["partner_label"], schema)
        caption = f"{weight:.0%} {caption}\n{1 - weight:.0%} {partner_class}"
    return caption
