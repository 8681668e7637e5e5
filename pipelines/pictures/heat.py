"""A heat map on its image."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from PIL import Image

COLOURS = matplotlib.colormaps["autumn"](np.arange(256), bytes=True)[:, :3]
OPACITY = 0.75  # at the peak


def with_heat(pixels: np.ndarray, maps: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Each map comes with the scale and the shift from its frame to the image. They count alike.

    The image is shown in grey, so that all colour is heat. What no frame held is made pale.
    """
    grey = Image.fromarray(pixels).convert("L")
    heat = sum(_placed(_above_usual(each), back, grey.size) for each, back in maps)
    seen = sum(_placed(np.ones((1, 1)), back, grey.size) for _, back in maps)
    levels = np.uint8(255 * np.divide(heat, np.max(heat) or 1))
    shades = np.asarray(grey)
    below = Image.fromarray(np.where(seen, shades, shades // 3 + 170)).convert("RGB")
    cover = Image.fromarray(np.uint8(OPACITY * levels))
    return np.asarray(Image.composite(Image.fromarray(COLOURS[levels]), below, cover))


def _above_usual(values: np.ndarray) -> np.ndarray:
    above = (values - np.median(values)).clip(0)
    return above / (above.max() or 1)


def _placed(values: np.ndarray, back: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    (down, across), (top, left) = np.divide(values.shape, back[0]), back[1]
    matrix = across, 0, -left * across, 0, down, -top * down
    small = Image.fromarray(values.astype(np.float32))
    return np.asarray(
        small.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
    )
