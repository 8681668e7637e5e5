"""Drawing a heatmap over its image."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from PIL import Image

HEAT_COLOURS = matplotlib.colormaps["autumn"](np.arange(256), bytes=True)[:, :3]
PEAK_OPACITY = 0.75


def draw_heatmap(
    pixels: np.ndarray, heatmaps: Sequence[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """Return the RGB image with the sum of the heatmaps drawn over it, each with the same weight.

    Each [height, width] heatmap is paired with `to_source`, which says where its frame (the model's
    input) is in the image. `_warp_to_image` gives its layout.
    The image is shown in grey, so that all colour is heat. Parts outside every frame are pale.
    """
    grey_image = Image.fromarray(pixels).convert("L")
    heat = sum(
        _warp_to_image(_normalize_above_median(heatmap), to_source, grey_image.size)
        for heatmap, to_source in heatmaps
    )
    frame_coverage = sum(
        _warp_to_image(np.ones((1, 1)), to_source, grey_image.size) for _, to_source in heatmaps
    )
    heat_levels = np.uint8(255 * np.divide(heat, np.max(heat) or 1))

    grey_levels = np.asarray(grey_image)
    pale_levels = grey_levels // 3 + 170
    background = Image.fromarray(np.where(frame_coverage, grey_levels, pale_levels)).convert("RGB")
    foreground = Image.fromarray(HEAT_COLOURS[heat_levels])
    opacity = Image.fromarray(np.uint8(PEAK_OPACITY * heat_levels))
    return np.asarray(Image.composite(foreground, background, opacity))


def _normalize_above_median(heatmap: np.ndarray) -> np.ndarray:
    """Rescale a heatmap so that its maximum is 1, and its median and all lower values are 0."""
    excess = (heatmap - np.median(heatmap)).clip(0)
    return excess / (excess.max() or 1)


def _warp_to_image(heatmap: np.ndarray, to_source: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resample a heatmap that covers a frame to an image of this (width, height), with 0 outside.

    `to_source` is [2, 2]: the frame's height and width, then its top and left, in image pixels.
    """
    frame_size, (top, left) = to_source[0], to_source[1]
    scale_y, scale_x = np.divide(heatmap.shape, frame_size)
    image_to_heatmap = scale_x, 0, -left * scale_x, 0, scale_y, -top * scale_y

    heatmap_image = Image.fromarray(heatmap.astype(np.float32))
    return np.asarray(
        heatmap_image.transform(
            size, Image.Transform.AFFINE, image_to_heatmap, Image.Resampling.BILINEAR
        )
    )
