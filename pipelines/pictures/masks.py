"""Drawing masks of ids."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from pipelines.pictures.grid import side_by_side

# Pascal VOC's: an id's bits are dealt out to red, green and blue, from the top bit down.
_BITS = np.arange(256)[:, None, None] >> np.arange(9).reshape(3, 3) & 1
PALETTE = (_BITS * [[128], [64], [32]]).sum(axis=1).astype(np.uint8)
MOST_LAYERED = 4


def with_palette(ids: np.ndarray) -> Image.Image:
    image = Image.fromarray(ids[..., 0].astype(np.uint8, copy=False))
    image.putpalette(PALETTE.tobytes())
    return image


def overlaid(image: Image.Image, ids: np.ndarray, ignored: int) -> Image.Image:
    """Ignored pixels are white."""
    colours = np.where(ids == ignored, np.uint8(255), PALETTE[ids[..., 0]])
    return Image.blend(
        image, Image.fromarray(colours).resize(image.size, Image.Resampling.NEAREST), 0.6
    )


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
