"""The field for masks of class ids, and the colours in which masks are drawn."""

import colorsys

import numpy as np
import PIL.Image

from pipelines.core.fields.base import Kind
from pipelines.core.fields.image import ImageField

OVERLAY_OPACITY = 0.3


def _make_display_colours() -> np.ndarray:
    """Return uint8 [256, 3] colours: black, then bright ones, each with a hue far from the last."""
    colours: list[tuple[float, float, float]] = [(0, 0, 0)]
    for index in range(255):
        hue = index * 0.381966 % 1  # This step is the golden angle.
        saturation = 0.55 if index // 8 % 2 else 1
        colours.append(colorsys.hsv_to_rgb(hue, saturation, 255))
    return np.array(colours).astype(np.uint8)


CLASS_COLOURS = _make_display_colours()  # for pictures that people look at


class MaskField(ImageField):
    """An image of class ids, [height, width, 1]. It is never interpolated, and is drawn in colours.

    Pixels whose id is the spec's `fill` are ignored.
    """

    @property
    def can_mix(self) -> bool:
        """Whether CutMix can paste into this mask. Ids are never blended as in MixUp."""
        return self.spec.kind is not Kind.TARGET

    def to_picture(self, pixels: np.ndarray) -> PIL.Image.Image:
        """Draw a mask with one colour for each class, and white for ignored pixels."""
        ids = pixels[..., 0]
        colours = CLASS_COLOURS[ids]
        if self.spec.fill > 0:
            colours[ids == self.spec.fill] = 255
        return PIL.Image.fromarray(colours)

    def draw_overlay(self, pixels: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Return an RGB image with every class of a mask, except class 0, tinted and outlined.

        `pixels` is uint8 [height, width, 3]. `ids` is a one-channel mask of any size. Ignored
        pixels are made pale.
        """
        from scipy.ndimage import maximum_filter

        ids = _resize_ids(ids[..., 0].astype(np.uint8), pixels.shape[:2], self.spec.fill)
        is_ignored = ids == self.spec.fill
        ids = np.where(is_ignored, 0, ids)

        colours = np.where(is_ignored[..., None], 255, CLASS_COLOURS[ids])
        blended = pixels * (1 - OVERLAY_OPACITY) + colours * OVERLAY_OPACITY
        tinted = np.maximum(pixels, blended).astype(np.uint8)

        # The outline is drawn around an object rather than on it, so that a tiny one stays visible.
        dilated_ids = maximum_filter(ids, 3)
        is_outline = dilated_ids != ids
        return np.where(is_outline[..., None], CLASS_COLOURS[dilated_ids], tinted)


def _resize_ids(ids: np.ndarray, size: tuple[int, ...], ignored_id: int) -> np.ndarray:
    """Resize a [height, width] mask by nearest neighbour, but lose no object when it shrinks."""
    height, width = size[:2]
    resized = np.array(
        PIL.Image.fromarray(ids).resize((width, height), PIL.Image.Resampling.NEAREST)
    )
    if height < len(ids):
        ys, xs = np.nonzero((ids > 0) & (ids != ignored_id))
        resized[ys * height // ids.shape[0], xs * width // ids.shape[1]] = ids[ys, xs]
    return resized
