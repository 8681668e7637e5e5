"""Masks of ids. They are images that are never blended, and are drawn with a palette."""

import numpy as np
import PIL.Image

from pipelines.core.fields.base import Kind
from pipelines.core.fields.image import Image

# Pascal VOC's: an id's bits are dealt out to red, green and blue, from the top bit down.
_BITS = np.arange(256)[:, None, None] >> np.arange(9).reshape(3, 3) & 1
PALETTE = (_BITS * [[128], [64], [32]]).sum(axis=1).astype(np.uint8)


class Mask(Image):
    @property
    def may_mix(self) -> bool:
        """By pasting alone."""
        return self.spec.kind is not Kind.TARGET

    def picture(self, pixels: np.ndarray) -> PIL.Image.Image:
        return with_palette(pixels).convert("RGB")

    def over(self, picture: PIL.Image.Image, ids: np.ndarray) -> PIL.Image.Image:
        """Ignored pixels are white."""
        colours = np.where(ids == self.spec.fill, np.uint8(255), PALETTE[ids[..., 0]])
        layer = PIL.Image.fromarray(colours).resize(picture.size, PIL.Image.Resampling.NEAREST)
        return PIL.Image.blend(picture, layer, 0.6)


def with_palette(ids: np.ndarray) -> PIL.Image.Image:
    image = PIL.Image.fromarray(ids[..., 0].astype(np.uint8, copy=False))
    image.putpalette(PALETTE.tobytes())
    return image
