"""Random crops for training.

Crop windows are sampled in NumPy before a batch is built, so only their pixels are ever copied.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import PositiveFloat

from pipelines.core.geometry import CORNER, WINDOW_SIZE, Frame
from pipelines.core.mask_search import MaskSearch
from pipelines.core.schema import Schema
from pipelines.core.settings import Probability

# Given a position in the batch, it returns a search for the rare classes of that example's mask.
MaskSearchGetter = Callable[[int], MaskSearch]


class Crop(ABC):
    """A random choice of the window of each training image that fills the frame (the input)."""

    num_uniforms: ClassVar[int]  # the count of uniform random numbers that one example needs
    # True if windows scale with the image. They can then be cut from the full-resolution original.
    is_relative: ClassVar[bool] = False

    @abstractmethod
    def sample_windows(self, uniform: np.ndarray, sizes: np.ndarray, frame: Frame) -> np.ndarray:
        """Return one crop window for each image, as [batch, 4]: top, left, height and width.

        `uniform` is [batch, count] random numbers in [0, 1). `sizes` is [batch, 2], each image's
        height and width. A window may reach past the edges of its image.
        """

    def adjust_windows(  # noqa: B027
        self, windows: np.ndarray, uniform: np.ndarray, get_search: MaskSearchGetter, schema: Schema
    ) -> None:
        """Move the crop windows in place, according to the masks. By default, do nothing.

        A window that is inside its image must stay inside it.
        """


def _pick_offsets(uniform: np.ndarray, max_offsets: np.ndarray) -> np.ndarray:
    """Map uniform numbers in [0, 1) to integers from 0 to `max_offsets`, inclusive."""
    return np.floor(uniform.astype(float) * (max_offsets + 1)).astype(int)


def _to_log_uniform(uniform: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    """Map uniform numbers in [0, 1) to log-uniform numbers between the two limits."""
    return np.exp(np.interp(uniform, (0, 1), np.log(limits)))


@dataclass(frozen=True, kw_only=True)
class RandomCrop(Crop):
    """Crop to the frame (the model's input size) at a random position.

    Along an axis on which the image is too short, the frame's anchor decides the position.
    """

    num_uniforms = 2

    def sample_windows(self, uniform: np.ndarray, sizes: np.ndarray, frame: Frame) -> np.ndarray:
        """Return a frame-sized crop window at a random position in each image."""
        windows = frame.compute_windows(sizes)
        slack = sizes - windows[:, WINDOW_SIZE]
        windows[:, CORNER] = np.where(slack > 0, _pick_offsets(uniform, slack), windows[:, CORNER])
        return windows


@dataclass(frozen=True, kw_only=True)
class RareClassCrop(Crop):
    """Crop a patch at a random position, and move some patches onto a pixel of a rare class.

    A patch is moved only if the example's mask has a rare class.
    """

    num_uniforms = 5  # They decide y, x, the class, the pixel and the scale, in that order.

    share: Probability = 0.5  # the fraction of patches that are moved onto a rare class
    scale: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)  # patch size divided by frame size

    def sample_windows(self, uniform: np.ndarray, sizes: np.ndarray, frame: Frame) -> np.ndarray:
        """Return a randomly scaled and placed window for each image, before `adjust_windows`."""
        position_draws = uniform[:, :2]
        scale_draws = uniform[:, 4:]

        scales = _to_log_uniform(scale_draws, self.scale)
        window_sizes = np.rint(scales * frame.window_size).astype(int).clip(1)

        slack = sizes - window_sizes
        centred_corners = -(-slack // 2)
        corners = np.where(slack > 0, _pick_offsets(position_draws, slack), centred_corners)
        return np.hstack([corners, window_sizes])

    def adjust_windows(
        self, windows: np.ndarray, uniform: np.ndarray, get_search: MaskSearchGetter, schema: Schema
    ) -> None:
        """Move a fraction of the windows, in place, so that each holds a pixel of a rare class."""
        targets = self._pick_rare_pixels(uniform, get_search, schema)
        if not len(targets):
            return
        rows, pixels, mask_sizes = targets[:, 0], targets[:, 1:3], targets[:, 3:]
        window_sizes = windows[rows, WINDOW_SIZE]
        position_draws = uniform[rows, :2]

        # The pixel may be anywhere in the window, or the network would learn to look in the middle.
        new_corners = pixels - _pick_offsets(position_draws, window_sizes - 1)
        slack = mask_sizes - window_sizes
        old_corners = windows[rows, CORNER]
        windows[rows, CORNER] = np.where(slack > 0, new_corners.clip(0, slack), old_corners)

    def _pick_rare_pixels(
        self, uniform: np.ndarray, get_search: MaskSearchGetter, schema: Schema
    ) -> np.ndarray:
        """Pick a pixel of a rare class for each example whose window is to be moved.

        Each row of the result has the position in the batch, the pixel's y and x, and the mask's
        height and width.
        """
        targets = []
        for row, (class_draw, pixel_draw) in enumerate(uniform[:, 2:4].tolist()):
            if class_draw < self.share and schema.rare_ids:
                search = get_search(row)
                class_ids = search.present_ids
                if class_ids:
                    class_id = class_ids[int(class_draw / self.share * len(class_ids))]
                    targets.append(
                        (row, *search.pick_pixel(class_id, pixel_draw), *search.mask.shape)
                    )
        return np.array(targets)


@dataclass(frozen=True, kw_only=True)
class ScaleJitter(Crop):
    """Resize by a random scale, keeping the aspect ratio, and crop or pad at a random position.

    At a scale of 1, the whole image just fits in the frame (the model's input size).
    """

    num_uniforms = 3
    is_relative = True

    scale: tuple[PositiveFloat, PositiveFloat] = (0.75, 1.33)

    def sample_windows(self, uniform: np.ndarray, sizes: np.ndarray, frame: Frame) -> np.ndarray:
        """Return each image's letterbox window, randomly scaled and shifted."""
        position_draws = uniform[:, :2]
        scale_draws = uniform[:, 2:]

        scales = _to_log_uniform(scale_draws, self.scale)
        letterbox_sizes = (sizes / frame.size).max(axis=1, keepdims=True) * frame.size
        window_sizes = np.rint(letterbox_sizes / scales).astype(int).clip(1)

        slack = sizes - window_sizes
        corners = np.sign(slack) * _pick_offsets(position_draws, abs(slack))
        return np.hstack([corners, window_sizes])


@dataclass(frozen=True, kw_only=True)
class RandomResizedCrop(Crop):
    """Crop a random fraction of the area at a random aspect ratio, and resize it to the frame."""

    attempts: ClassVar[int] = 10
    num_uniforms = 2 + 2 * attempts
    is_relative = True

    area: tuple[PositiveFloat, PositiveFloat] = (0.08, 1.0)
    aspect: tuple[PositiveFloat, PositiveFloat] = (3 / 4, 4 / 3)  # width divided by height

    def sample_windows(self, uniform: np.ndarray, sizes: np.ndarray, frame: Frame) -> np.ndarray:
        """Return a window of random area and aspect ratio in each image, as torchvision does."""
        position_draws, area_draws, aspect_draws = np.split(uniform, [2, 2 + self.attempts], axis=1)
        areas = np.interp(area_draws, (0, 1), self.area) * sizes.prod(axis=1, keepdims=True)
        log_aspect_range = [math.log(limit) for limit in self.aspect]
        aspects = np.exp(np.interp(aspect_draws, (0, 1), log_aspect_range))

        # Each image uses the first of its attempts that fits inside it.
        squared_sizes = np.stack([areas / aspects, areas * aspects], axis=-1)
        attempted_sizes = np.rint(np.sqrt(squared_sizes)).astype(int)  # [batch, attempts, 2]
        fits = ((attempted_sizes > 0) & (attempted_sizes <= sizes[:, None])).all(axis=-1)
        window_sizes = attempted_sizes[np.arange(len(sizes)), fits.argmax(axis=1)]
        corners = _pick_offsets(position_draws, sizes - window_sizes)

        return np.where(
            fits.any(axis=1, keepdims=True),
            np.hstack([corners, window_sizes]),
            self._compute_fallback_windows(sizes),
        )

    def _compute_fallback_windows(self, sizes: np.ndarray) -> np.ndarray:
        """Return each image's largest centred window that has an allowed aspect ratio."""
        min_aspect, max_aspect = self.aspect
        window_sizes = np.minimum(sizes, np.ceil(sizes[:, ::-1] * (1 / min_aspect, max_aspect)))
        return np.hstack([(sizes - window_sizes) // 2, window_sizes]).astype(int)
