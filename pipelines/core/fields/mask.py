"""Masks of ids. They are images that are never blended, and are drawn in colours."""

import colorsys

import numpy as np
import PIL.Image

from pipelines.core.fields.base import Kind
from pipelines.core.fields.image import Image

# For files, Pascal VOC's: an id's bits are dealt out to red, green and blue, from the top bit down.
_BITS = np.arange(256)[:, None, None] >> np.arange(9).reshape(3, 3) & 1
PALETTE = (_BITS * [[128], [64], [32]]).sum(axis=1).astype(np.uint8)
# For the eye: bright, with each hue far from the last.
_HUES = ((at * 0.381966 % 1, (1, 0.55)[at // 8 % 2], 255) for at in range(255))
COLOURS = np.array([(0, 0, 0), *(colorsys.hsv_to_rgb(*each) for each in _HUES)]).astype(np.uint8)
TINT = 0.3


class Mask(Image):
    @property
    def may_mix(self) -> bool:
        """By pasting alone."""
        return self.spec.kind is not Kind.TARGET

    def picture(self, pixels: np.ndarray) -> PIL.Image.Image:
        ids = pixels[..., 0]
        colours = COLOURS[ids]
        colours[(ids == self.spec.fill) & (self.spec.fill > 0)] = 255
        return PIL.Image.fromarray(colours)

    def over(self, pixels: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Each class is tinted and outlined, but for the first. Ignored pixels are made pale."""
        from scipy.ndimage import maximum_filter

        ids = _at_size(ids[..., 0].astype(np.uint8), pixels.shape[:2], self.spec.fill)
        is_ignored = ids == self.spec.fill
        ids = np.where(is_ignored, 0, ids)
        colours = np.where(is_ignored[..., None], 255, COLOURS[ids])
        tinted = np.maximum(pixels, pixels * (1 - TINT) + colours * TINT).astype(np.uint8)
        # Around an object rather than on it, so that a tiny one is still seen.
        grown = maximum_filter(ids, 3)
        return np.where((grown != ids)[..., None], COLOURS[grown], tinted)


def with_palette(ids: np.ndarray) -> PIL.Image.Image:
    image = PIL.Image.fromarray(ids[..., 0].astype(np.uint8, copy=False))
    image.putpalette(PALETTE.tobytes())
    return image


def _at_size(ids: np.ndarray, size: tuple[int, ...], ignored: int) -> np.ndarray:
    """Shrinking loses no object, however small."""
    resized = np.array(
        PIL.Image.fromarray(ids).resize((size[1], size[0]), PIL.Image.Resampling.NEAREST)
    )
    if size[0] < len(ids):
        ys, xs = np.nonzero((ids > 0) & (ids != ignored))
        resized[ys * size[0] // ids.shape[0], xs * size[1] // ids.shape[1]] = ids[ys, xs]
    return resized
