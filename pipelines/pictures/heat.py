"""A heat map on its image."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from PIL import Image

COLOURS = matplotlib.colormaps["inferno"](np.arange(256), bytes=True)[:, :3]
OPACITY = 0.6


def with_heat(pixels: np.ndarray, maps: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Each map comes with the scale and the shift from its frame to the image. They count alike.

    The image is shown in grey, so that all colour is heat. What no frame held is left pale.
    """
    picture = Image.fromarray(pixels).convert("L").convert("RGB")
    heat = sum(_placed(each / (each.max() or 1), back, picture.size) for each, back in maps)
    seen = sum(_placed(np.ones((1, 1)), back, picture.size) for _, back in maps)
    colours = COLOURS[np.uint8(255 * np.divide(heat, np.max(heat) or 1))]
    colours[np.equal(seen, 0)] = 255
    return np.asarray(Image.blend(picture, Image.fromarray(colours), OPACITY))


def _placed(values: np.ndarray, back: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    (down, across), (top, left) = np.divide(values.shape, back[0]), back[1]
    matrix = across, 0, -left * across, 0, down, -top * down
    small = Image.fromarray(values.astype(np.float32))
    return np.asarray(
        small.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
    )
