"""Random windows for training. They are drawn in NumPy, so only their pixels are ever copied."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import PositiveFloat

from pipelines.core.geometry import Frame
from pipelines.core.mask_search import MaskSearch
from pipelines.core.schema import Schema
from pipelines.core.settings import Probability

SearchOf = Callable[[int], MaskSearch]  # for the rare classes of the mask at a place in the batch


class Crop(ABC):
    """Draws each training example's window."""

    uniforms: ClassVar[int]  # how many it needs an example
    # Its windows are shares of the image, so they can be cut from the original's detail.
    is_relative: ClassVar[bool] = False

    @abstractmethod
    def windows(self, uniform: np.ndarray, sizes: np.ndarray, frame: Frame) -> np.ndarray: ...

    def aim(  # noqa: B027
        self, windows: np.ndarray, uniform: np.ndarray, search_of: SearchOf, schema: Schema
    ) -> None:
        """Move the windows, by what the examples show. One that lies inside its image stays so."""


def _anywhere(uniform: np.ndarray, slack: np.ndarray) -> np.ndarray:
    return np.floor(uniform.astype(float) * (slack + 1)).astype(int)


@dataclass(frozen=True, kw_only=True)
class RandomCrop(Crop):
    """The frame at a random place. A side that is too short stays where the frame puts it."""

    uniforms = 2

    def windows(self, uniform: np.ndarray, sizes: np.ndarray, frame: Frame) -> np.ndarray:
        windows = frame.windows(sizes)
        slack = sizes - windows[:, 2:]
        windows[:, :2] = np.where(slack > 0, _anywhere(uniform, slack), windows[:, :2])
        return windows


@dataclass(frozen=True, kw_only=True)
class RareClassCrop(Crop):
    """A patch at a random place. `share` of them hold a pixel of a rare class, if there is one."""

    uniforms = 5

    share: Probability = 0.5
    scale: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)  # a window's side, over the frame's

    def windows(self, uniform: np.ndarray, sizes: np.ndarray, frame: Frame) -> np.ndarray:
        factors = np.exp(np.interp(uniform[:, 4:], (0, 1), np.log(self.scale)))
        extents = np.rint(factors * frame.extent).astype(int).clip(1)
        slack = sizes - extents
        corners = np.where(slack > 0, _anywhere(uniform[:, :2], slack), -(-slack // 2))
        return np.hstack([corners, extents])

    def aim(
        self, windows: np.ndarray, uniform: np.ndarray, search_of: SearchOf, schema: Schema
    ) -> None:
        aimed = []
        for row, (class_draw, pixel_draw) in enumerate(uniform[:, 2:4].tolist()):
            if class_draw < self.share and schema.rare_ids:
                search = search_of(row)
                if present := search.present:
                    class_id = present[int(class_draw / self.share * len(present))]
                    aimed.append((row, *search.pixel(class_id, pixel_draw), *search.mask.shape))
        if aimed:
            table = np.array(aimed)
            rows, pixels, sizes = table[:, 0], table[:, 1:3], table[:, 3:]
            corners, extents = windows[rows, :2], windows[rows, 2:]
            # Anywhere in the window, or the network would learn to look in the middle.
            moved, slack = pixels - _anywhere(uniform[rows, :2], extents - 1), sizes - extents
            windows[rows, :2] = np.where(slack > 0, moved.clip(0, slack), corners)


@dataclass(frozen=True, kw_only=True)
class ScaleJitter(Crop):
    """The image at a random place and in its proportions. At a scale of 1 it fits the frame."""

    uniforms = 3
    is_relative = True

    scale: tuple[PositiveFloat, PositiveFloat] = (0.75, 1.33)

    def windows(self, uniform: np.ndarray, sizes: np.ndarray, frame: Frame) -> np.ndarray:
        factors = np.exp(np.interp(uniform[:, 2:], (0, 1), np.log(self.scale)))
        fitting = (sizes / frame.size).max(axis=1, keepdims=True) * frame.size
        extents = np.rint(fitting / factors).astype(int).clip(1)
        slack = sizes - extents
        return np.hstack([np.sign(slack) * _anywhere(uniform[:, :2], abs(slack)), extents])


@dataclass(frozen=True, kw_only=True)
class RandomResizedCrop(Crop):
    """A random share of the area, at a random aspect, resized to the frame."""

    attempts: ClassVar[int] = 10
    uniforms = 2 + 2 * attempts
    is_relative = True

    area: tuple[PositiveFloat, PositiveFloat] = (0.08, 1.0)
    aspect: tuple[PositiveFloat, PositiveFloat] = (3 / 4, 4 / 3)

    def windows(self, uniform: np.ndarray, sizes: np.ndarray, frame: Frame) -> np.ndarray:
        place, area, aspect = np.split(uniform, [2, 2 + self.attempts], axis=1)
        area = np.interp(area, (0, 1), self.area) * sizes.prod(axis=1, keepdims=True)
        aspect = np.exp(np.interp(aspect, (0, 1), [math.log(end) for end in self.aspect]))
        tried = np.rint(np.sqrt(np.stack([area / aspect, area * aspect], axis=-1))).astype(int)
        fits = ((tried > 0) & (tried <= sizes[:, None])).all(axis=-1)
        drawn = tried[np.arange(len(sizes)), fits.argmax(axis=1)]
        # If no attempt fits: the largest centred window of an allowed aspect.
        largest = np.minimum(sizes, np.ceil(sizes[:, ::-1] * (1 / self.aspect[0], self.aspect[1])))
        return np.where(
            fits.any(axis=1, keepdims=True),
            np.hstack([_anywhere(place, sizes - drawn), drawn]),
            np.hstack([(sizes - largest) // 2, largest]).astype(int),
        )
