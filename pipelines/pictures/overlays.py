"""Attaching masks to a picture, so that a logger can show them as layers."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from pipelines.pictures.grid import join_side_by_side

MAX_IMAGES = 4


def build_mask_overlay(
    images: Sequence[Image.Image],
    masks_by_layer: Mapping[str, Sequence[np.ndarray]],
    class_names: Sequence[str],
    ignore_index: int,
) -> Image.Image:
    """Return the first few images in a row, with their masks in its `info` in W&B's format.

    Each layer, such as "predicted", has one [height, width, 1] mask of class indices per image.
    """
    images = images[:MAX_IMAGES]
    row = join_side_by_side(images, gap=0)

    row.info["masks"] = {}
    for layer_name, masks in masks_by_layer.items():
        layer = Image.new("L", row.size, ignore_index)
        left = 0
        for image, mask in zip(images, masks, strict=False):
            mask_image = Image.fromarray(mask[..., 0].astype(np.uint8))
            layer.paste(mask_image.resize(image.size, Image.Resampling.NEAREST), (left, 0))
            left += image.width

        labels = dict(enumerate(class_names)) | {ignore_index: "ignored"}
        row.info["masks"][layer_name] = {"mask_data": np.asarray(layer), "class_labels": labels}
    return row
