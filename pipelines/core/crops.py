"""Random windows for training. They are drawn in NumPy, so only their pixels are ever copied."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import PositiveFloat

from pipelines.core.geometry import Frame


class Crop(ABC):
    """Draws each training example's window."""

    uniforms: ClassVar[int]  # how many it needs an example
    # Its windows are shares of the image, so they can be cut from the original's detail.
    is_relative: ClassVar[bool] = False

    @abstractmethod
    def windows(self, uniform: np.ndarray, sizes: np.ndarray, frame: Frame) -> np.ndarray: ...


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
