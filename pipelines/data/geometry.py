"""A dataset's geometry: how a decoded image gets to the frame (the model's input size)."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Literal, Self

import numpy as np

from pipelines.core import Crop, FieldSpec, Frame, Size
from pipelines.core.arrays import Array
from pipelines.core.runtime import on_host
from pipelines.data.load_steps import LoadStep, ResizeKeepingAspect, Resizing
from pipelines.io.images import Reduction

# Reduced decoding leaves this many times the resized side. A crop of 8% of the area then still has
# about a pixel for each of the frame's, and a 12-megapixel photograph takes under 3 MB.
DETAIL = 2.5

TileUse = Literal["patches", "scoring"]


@dataclass(frozen=True, kw_only=True)
class Geometry:
    steps: tuple[LoadStep, ...]
    # It gets a function that gives the first image's size, for frames that follow the data.
    choose_frame: Callable[[Callable[[], Size]], Frame | None]
    custom_fit: Callable[[Array], Array] | None = None  # a user's, which replaces the steps
    required_size: Size | None = None  # dataset.size, which the frame must have
    training_size: Size | None = None  # where training has another frame than validation
    training_crop: Crop | None = None  # for presets that have no crop
    scores_whole_images: bool = False
    # Training may decode a photograph at a smaller scale, if the only step shrinks it.
    may_decode_reduced: bool = False
    # That step may then be left to the crop, which resamples only its own window, once.
    may_defer_resize: bool = True
    has_relative_crop: bool = False  # whose windows can use the detail that the step would lose
    tile_use: TileUse | None = None  # decides the margin around a scene's tile

    def fit(self, image: Array, spec: FieldSpec) -> Array:
        """Apply the user's `fit` or else the load steps, to an array or a tensor."""
        if self.custom_fit is None:
            return self.apply_steps(image, spec)
        may_use_gpu = isinstance(image, np.ndarray) and "tensorflow" in sys.modules
        with on_host() if may_use_gpu else nullcontext():
            return self.custom_fit(image)

    def apply_steps(self, image: Array, spec: FieldSpec) -> Array:
        for step in self.steps:
            image = step(image, spec)
        return image

    @property
    def changes_pixels(self) -> bool:
        return bool(self.steps or self.custom_fit)

    def frame_for(self, split: str, frame: Frame) -> Frame | None:
        """Return the frame of a split's batches, or None if they hold whole images."""
        if split == "train":
            return replace(frame, size=self.training_size or frame.size)
        return None if self.scores_whole_images else frame

    def for_evaluation(self) -> Self:
        """Return a geometry that loads an image exactly as `predict` does."""
        return replace(self, may_decode_reduced=False) if self.reducible_resize else self

    @cached_property
    def reducible_resize(self) -> Resizing | None:
        """The only load step, if an image may be decoded at a smaller scale for it."""
        step = self.steps[0] if self.may_decode_reduced and len(self.steps) == 1 else None
        return step if isinstance(step, Resizing) and step.method == "antialias" else None

    @cached_property
    def deferred_resize(self) -> Resizing | None:
        """That step, if it is left to the crop."""
        step = self.reducible_resize
        is_worthwhile = self.has_relative_crop or isinstance(step, ResizeKeepingAspect)
        return step if step and is_worthwhile and self.may_defer_resize and self._frame else None

    @cached_property
    def reduction(self) -> Reduction:
        """A function from an image's height and width to the factor by which it is reduced."""
        assert self.reducible_resize is not None
        frame_side = max(self._frame.size) if self._frame else 1
        return partial(_choose_reduction, self.reducible_resize, frame_side)

    @cached_property
    def _frame(self) -> Frame | None:
        return self.choose_frame(lambda: (1, 1))


def load_size_for(size: Size, usual_load_size: Size, usual_size: Size) -> Size:
    """Return the size at which to load an image, so that a crop of `size` has the usual margin."""
    height, width = np.multiply(size, usual_load_size) / usual_size
    return round(height), round(width)


@lru_cache(maxsize=4096)
def _choose_reduction(step: Resizing, frame_side: int, height: int, width: int) -> int:
    sides = np.array([height, width])
    if min(sides) < 2 * DETAIL * frame_side:
        return 1
    spare = min(*sides / step.size_for(sides), min(sides) / frame_side) / DETAIL
    return 1 << max(0, int(spare).bit_length() - 1)
