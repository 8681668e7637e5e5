"""The resizes, crops and padding that bring an image to the network's input size."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from pipelines.standalone.common import UserError

Step = dict[str, Any]  # an entry of `steps` in export.json
PILLOW_FILTERS = {
    "antialias": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "area": Image.Resampling.BOX,
}
MAX_RESIZED_PIXELS = 150_000_000


class Placement(NamedTuple):
    """Where preprocessed pixels lie in their original image. Each pair is y, then x."""

    original_size: tuple[int, ...]
    scale: Any = (1.0, 1.0)
    shift: Any = (0.0, 0.0)

    def to_original(self, points: np.ndarray) -> np.ndarray:
        """Map [..., 2] points, as x y, from the preprocessed pixels to those of the original."""
        return (points * self.scale[::-1] + self.shift[::-1]).astype(np.float32)


def apply_steps(image: np.ndarray, steps: Sequence[Step]) -> tuple[np.ndarray, Placement]:
    """Return a [height, width, channels] image after an export's steps, and its placement."""
    original_size = image.shape[:2]
    scale, shift = np.ones(2), np.zeros(2)
    for step in steps:
        size = np.array(image.shape[:2])
        if step["step"] == "Pad":
            corner = -np.maximum((step["side"] - size + 1) // 2, 0)
            image = crop(image, corner, size - 2 * corner, step["level"])
            shift = shift + scale * corner
        elif step["step"] == "Crop":
            slack = size - step["size"]
            corner = np.sign(slack) * (abs(slack) // 2) if step["anchor"] == "centre" else 0 * size
            image = crop(image, corner, step["size"])
            shift = shift + scale * corner
        else:
            image = resize(image, _compute_resized_size(size, step), step["method"])
            scale = scale * size / image.shape[:2]
    return image, Placement(original_size, scale, shift)


def crop(image: np.ndarray, corner: Any, size: Any, fill: int = 0) -> np.ndarray:
    """Cut a window at `corner` (top, left). Past the image it has `fill`, or NaN if it is float."""
    (top, left), (height, width) = corner, size
    padding = np.nan if image.dtype.kind == "f" else fill
    window = np.full((height, width, image.shape[2]), padding, image.dtype)
    patch = image[max(top, 0) : top + height, max(left, 0) : left + width]
    y, x = max(-top, 0), max(-left, 0)
    window[y : y + patch.shape[0], x : x + patch.shape[1]] = patch
    return window


def resize(image: np.ndarray, size: Any, method: str) -> np.ndarray:
    """Resize a uint8 or float32 [height, width, channels] image. NaN marks a missing value."""
    height, width = map(int, size)
    if (height, width) == image.shape[:2]:
        return image
    if method == "nearest":
        return image[_find_nearest(image.shape[0], height)][:, _find_nearest(image.shape[1], width)]

    if image.dtype == np.uint8 and method == "antialias":
        rows = _filter_rows(image, height)
        return _filter_rows(rows.swapaxes(0, 1), width).swapaxes(0, 1)
    if image.dtype == np.uint8 and method == "area":
        sums = _sum_rows_by_area(_sum_rows_by_area(image, height).swapaxes(0, 1), width)
        return (sums.swapaxes(0, 1) / np.prod(image.shape[:2]) + 0.5).astype(np.uint8)

    if image.dtype != np.uint8 and (is_missing := np.isnan(image)).any():
        weights = resize(1 - is_missing.astype(np.float32), size, method)
        sums = resize(np.where(is_missing, np.float32(0), image), size, method)
        return sums / np.where(weights >= 0.5, weights, np.float32(np.nan))
    planes = map(Image.fromarray, np.moveaxis(image, 2, 0))
    resized = (plane.resize((width, height), PILLOW_FILTERS[method]) for plane in planes)
    return np.dstack([np.asarray(plane) for plane in resized])


def _filter_rows(image: np.ndarray, height: int) -> np.ndarray:
    """Resize a uint8 image's height with the antialiased bilinear filter.

    The weights are 16-bit integers, as in training. Pillow would round some pixels the other way.
    """
    step = len(image) / height
    radius = max(step, 1)
    centres = (np.arange(height)[:, None] + 0.5) * step
    rows = np.floor(centres - radius).astype(int) + np.arange(2 * int(radius) + 3)
    is_inside = (rows >= 0) & (rows < len(image))
    weights = (1 - abs(rows + 0.5 - centres) / radius).clip(0) * is_inside
    weights /= weights.sum(axis=1, keepdims=True)

    bits = max(bits for bits in range(22) if round(weights.max() * 2**bits) < 2**15)
    integer_weights = np.floor(weights * 2**bits + 0.5).astype(np.int32)
    image = np.ascontiguousarray(image)
    sums = np.full((height, *image.shape[1:]), 1 << (bits - 1), np.int32)
    for row, weight in zip(rows.T.clip(0, len(image) - 1), integer_weights.T, strict=True):
        sums += image[row] * weight[:, None, None]
    return (sums >> bits).clip(0, 255).astype(np.uint8)


def _sum_rows_by_area(image: np.ndarray, height: int) -> np.ndarray:
    """Return `height` rows, each the sum of an image's rows times how far they overlap it."""
    rows, parts = np.divmod(np.arange(height + 1) * len(image), height)
    padded = np.pad(image, [(1, 1), (0, 0), (0, 0)])
    sums_above = padded.cumsum(axis=0, dtype=np.int64)[rows] * height
    return np.diff(sums_above + padded[rows + 1] * parts[:, None, None], axis=0)


def _find_nearest(old_length: int, new_length: int) -> np.ndarray:
    """Return the index of the old pixel that is nearest to each new one, along one axis.

    The arithmetic is in float32, so that it picks the same pixels as TensorFlow.
    """
    step = np.float32(old_length) / np.float32(new_length)
    centres = (np.arange(new_length, dtype=np.float32) + 0.5) * step
    return centres.astype(int).clip(max=old_length - 1)


def _compute_resized_size(size: np.ndarray, step: Step) -> np.ndarray:
    """Return the height and width to which a resize step brings an image of this size."""
    if step["step"] == "Resize":
        return np.array(step["size"])

    if step["side"] == "both":
        new_size = (size * float(step["amount"])).astype(int)
    else:
        height, width = np.broadcast_to(step["amount"], 2)
        choose = np.maximum if step["side"] == "shorter" else np.minimum
        new_size = choose(size * height // size[0], size * width // size[1])
    if new_size.prod() > MAX_RESIZED_PIXELS:
        raise UserError(f"after resizing, it would be over {MAX_RESIZED_PIXELS:,} pixels.")
    return np.maximum(new_size, 1)
