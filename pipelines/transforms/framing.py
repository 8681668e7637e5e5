"""Cutting images of any size to one size.

This runs in NumPy as a batch is read, so that only the pixels inside each window are copied.
A window is top, left, height, width; where it passes the image's edge, it has the field's fill.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import tensorflow as tf
from pydantic import PositiveFloat

from pipelines.core.fields import PLAIN_IMAGE, FieldSpec
from pipelines.core.schema import Size, scaled
from pipelines.system.arrays import aligned_array
from pipelines.transforms.antialiasing import resampled, resampled_in_graph
from pipelines.transforms.resizing import Method, method_for, resize


@dataclass(frozen=True, kw_only=True)
class Frame:
    """A dataset's way to its fixed size, unless a crop draws the window."""

    size: Size
    window: Size | None = None  # cut this much, then resize to `size`
    anchor: Literal["centre", "top_left", "whole"] = "centre"
    method: Method = "bilinear"

    @property
    def extent(self) -> Size:
        return self.window or self.size

    def windows(self, sizes: np.ndarray) -> np.ndarray:
        if self.anchor == "whole":
            return np.hstack([np.zeros_like(sizes), sizes])
        slack = sizes - self.extent
        corners = np.trunc(slack / 2).astype(int) * (self.anchor == "centre")
        return np.hstack([corners, np.broadcast_to(self.extent, sizes.shape)])

    def real_boxes(self, sizes: np.ndarray, windows: np.ndarray) -> np.ndarray:
        """Where in the frame each image lies: top, left, bottom, right."""
        corners, extents = windows[:, :2], windows[:, 2:]
        ends = (np.maximum(corners, 0), np.minimum(corners + extents, sizes))
        return np.hstack([(end - corners) * self.size // extents for end in ends])

    def cut(
        self, images: Sequence[np.ndarray], windows: np.ndarray, spec: FieldSpec = PLAIN_IMAGE
    ) -> np.ndarray:
        size, method = scaled(self.size, spec.scale), method_for(spec, self.method)
        batch = aligned_array((len(images), *size, images[0].shape[-1]), np.uint8)
        for slot, image, window in zip(batch, images, (windows * spec.scale).tolist(), strict=True):
            part = _window_of(image, window, spec.fill)
            slot[:] = part if part.shape == slot.shape else resize(part, size, method)
        return batch

    def cut_from_originals(
        self,
        images: Sequence[np.ndarray],
        originals: np.ndarray,
        sizes: np.ndarray,
        windows: np.ndarray,
    ) -> np.ndarray:
        """As `cut` would, had the images been resized to `sizes`, but in one resampling."""
        corners, extents = windows[:, :2], windows[:, 2:]
        low, high = np.maximum(corners, 0), np.minimum(corners + extents, sizes)
        zoom, reduction, offset = originals[:, :2] / sizes, originals[:, 2:3], originals[:, 3:]
        boxes = np.hstack([low * zoom + offset, (high - low) * zoom]) / reduction
        places = self.real_boxes(sizes, windows)
        batch = aligned_array((len(images), *self.size, images[0].shape[-1]), np.uint8)
        if (high - low != extents).any():
            batch[:] = 0
        for slot, image, box, place in zip(
            batch, images, boxes.tolist(), places.tolist(), strict=True
        ):
            top, left, bottom, right = place
            slot[top:bottom, left:right] = resampled(image, box, (bottom - top, right - left))
        return batch

    def cut_resized_in_graph(self, image: tf.Tensor, resized: tf.Tensor) -> tf.Tensor:
        """What `cut_from_originals` does to one image with the frame's own window."""
        return resampled_in_graph(image, resized, self._corner(resized), self.size)

    def cut_in_graph(self, image: tf.Tensor, spec: FieldSpec = PLAIN_IMAGE) -> tf.Tensor:
        """What `windows` and `cut` do to one image, as ops that can be exported."""
        if self.anchor != "whole":
            extent = tf.constant(self.extent)
            corner = self._corner(tf.shape(image)[:2] // spec.scale)
            (top, left), (height, width) = (tf.unstack(x * spec.scale) for x in (corner, extent))
            image = image[tf.maximum(top, 0) : top + height, tf.maximum(left, 0) : left + width]
            before = tf.maximum(-corner * spec.scale, 0)
            after = extent * spec.scale - before - tf.shape(image)[:2]
            padding = tf.pad(tf.stack([before, after], axis=1), [[0, 1], [0, 0]])
            image = tf.pad(image, padding, constant_values=spec.fill)
            if self.extent == self.size:
                return image
        return resize(image, scaled(self.size, spec.scale), method_for(spec, self.method))

    def _corner(self, sides: tf.Tensor) -> tf.Tensor:
        slack = tf.cast(sides, tf.int32) - self.extent
        return tf.truncatediv(slack, 2) * int(self.anchor == "centre")


def _window_of(image: np.ndarray, window: list[int], fill: int) -> np.ndarray:
    top, left, height, width = window
    part = image[max(top, 0) : top + height, max(left, 0) : left + width]
    if part.shape[:2] == (height, width):
        return part
    above, before = max(-top, 0), max(-left, 0)
    below, after = height - above - part.shape[0], width - before - part.shape[1]
    return np.pad(part, [(above, below), (before, after), (0, 0)], constant_values=fill)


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
