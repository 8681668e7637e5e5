"""Masks and points on their images: drawn for `predict`, or as layers for a logger."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

from pipelines.core import Batch, FieldSpec, Kind, Schema
from pipelines.core.fields.mask import Mask
from pipelines.core.fields.points import PREDICTED
from pipelines.io.images import to_pillow
from pipelines.pictures.grid import side_by_side

DRAWN = {"mask", "points", "candidates"}
MOST_LAYERED = 4


def on_original(pixels: np.ndarray, prediction: Batch, schema: Schema) -> np.ndarray:
    """The pixels are RGB."""
    if "mask" in prediction:
        spec = schema.fields.get("mask", FieldSpec(Kind.MASK, fill=255))
        pixels = Mask("mask", spec).over(pixels, prediction["mask"])
    picture = to_pillow(pixels)
    draw, radius = ImageDraw.Draw(picture), max(1, min(picture.size) / 150)
    for x, y in prediction.get("points", ()):
        draw.circle((x, y), radius, PREDICTED)
    return np.asarray(picture)


def layered(
    images: Sequence[Image.Image],
    masks: Mapping[str, Sequence[np.ndarray]],
    names: Sequence[str],
    ignored: int,
) -> Image.Image:
    """A row of the images, with the masks in its `info` as W&B takes them."""
    images = images[:MOST_LAYERED]
    row = side_by_side(images, gap=0)
    row.info["masks"] = {}
    for layer, each in masks.items():
        sheet, left = Image.new("L", row.size, ignored), 0
        for image, ids in zip(images, each, strict=False):
            own = Image.fromarray(ids[..., 0].astype(np.uint8))
            sheet.paste(own.resize(image.size, Image.Resampling.NEAREST), (left, 0))
            left += image.width
        labels = dict(enumerate(names)) | {ignored: "ignored"}
        row.info["masks"][layer] = {"mask_data": np.asarray(sheet), "class_labels": labels}
    return row
