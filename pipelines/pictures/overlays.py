"""Masks as layers over their images, for a logger."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from pipelines.pictures.grid import side_by_side

MOST_LAYERED = 4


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
