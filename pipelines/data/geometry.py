"""A dataset's geometry: how a decoded image is brought to the frame (the model's input size)."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Literal, Self

import numpy as np

from pipelines.core import Crop, FieldSpec, Frame, Size
from pipelines.core.arrays import Array
from pipelines.core.runtime import place_on_host
from pipelines.data.load_steps import LoadStep, ResizeKeepingAspect, Resizing
from pipelines.io.images import ChooseReduction

# An image that is decoded at a reduced scale stays at least this many times larger than its
# resized version. A crop of 8% of the area then still has about one pixel for each pixel of the
# frame, and a 12-megapixel photograph takes under 3 MB.
MIN_OVERSAMPLING = 2.5

TileUse = Literal["patches", "scoring"]


@dataclass(frozen=True, kw_only=True)
class Geometry:
    """A dataset's load steps and frame, and the shortcuts that training may take with them."""

    steps: tuple[LoadStep, ...]
    # The argument returns the first image's size, for a frame whose size depends on the data.
    choose_frame: Callable[[Callable[[], Size]], Frame | None]
    # A user's `fit`, which replaces the steps.
    custom_fit: Callable[[Array], Array] | None = None
    # dataset.size, which the frame must match.
    required_size: Size | None = None
    # The size of the training frame, if it differs from that of validation.
    training_size: Size | None = None
    # The crop to train with if the augmentation preset has none.
    training_crop: Crop | None = None
    # Whether val and test use whole images in place of the frame.
    scores_whole_images: bool = False
    # Whether training may decode a photograph at a reduced scale, if the only step shrinks it.
    may_decode_reduced: bool = False
    # Whether that resize may be left to the crop, which then resamples only its window, once.
    may_defer_resize: bool = True
    # Whether crop sizes are relative to the image. Such a crop can use detail that a resize loses.
    has_relative_crop: bool = False
    # What a scene's tiles are loaded for, which decides the margin around each tile.
    tile_use: TileUse | None = None

    def fit(self, image: Array, spec: FieldSpec) -> Array:
        """Return an image after the user's `fit`, or after the load steps if there is none."""
        if self.custom_fit is None:
            return self.apply_steps(image, spec)

        # TensorFlow operations in a user's `fit` would otherwise run on the GPU during loading.
        if isinstance(image, np.ndarray) and "tensorflow" in sys.modules:
            with place_on_host():
                return self.custom_fit(image)
        return self.custom_fit(image)

    def apply_steps(self, image: Array, spec: FieldSpec) -> Array:
        """Apply the load steps in order to a [height, width, channels] array or tensor."""
        for step in self.steps:
            image = step(image, spec)
        return image

    @property
    def changes_pixels(self) -> bool:
        """Whether there is any load step or a user's `fit`."""
        return bool(self.steps or self.custom_fit)

    def get_split_frame(self, split: str, frame: Frame) -> Frame | None:
        """Return the frame of a split's batches, or None if they hold whole images."""
        if split == "train":
            return replace(frame, size=self.training_size or frame.size)
        return None if self.scores_whole_images else frame

    def for_evaluation(self) -> Self:
        """Return a geometry that decodes at full scale, and so loads images as `predict` does."""
        if self.reducible_resize:
            return replace(self, may_decode_reduced=False)
        return self

    @cached_property
    def reducible_resize(self) -> Resizing | None:
        """The only load step, if it is a resize that allows decoding at a reduced scale."""
        if not self.may_decode_reduced or len(self.steps) != 1:
            return None
        [step] = self.steps
        if isinstance(step, Resizing) and step.method == "antialias":
            return step
        return None

    @cached_property
    def deferred_resize(self) -> Resizing | None:
        """The resize step that is left to the crop and not applied on loading, or None."""
        step = self.reducible_resize
        is_worthwhile = self.has_relative_crop or isinstance(step, ResizeKeepingAspect)
        if step and is_worthwhile and self.may_defer_resize and self._frame:
            return step
        return None

    @cached_property
    def reduction(self) -> ChooseReduction:
        """A function from an image's height and width to the factor that decoding shrinks by."""
        assert self.reducible_resize is not None
        frame_side = max(self._frame.size) if self._frame else 1
        return partial(_choose_reduction, self.reducible_resize, frame_side)

    @cached_property
    def _frame(self) -> Frame | None:
        """The frame as far as it is known without data: a size that depends on data is 1x1."""
        return self.choose_frame(lambda: (1, 1))


def compute_load_size(size: Size, default_load_size: Size, default_size: Size) -> Size:
    """Return the size to resize an image to before a crop of `size`, keeping the default ratio.

    With defaults of 256 and 224, a crop of 112 gives 128.
    """
    height, width = np.multiply(size, default_load_size) / default_size
    return round(height), round(width)


@lru_cache(maxsize=4096)
def _choose_reduction(step: Resizing, frame_side: int, height: int, width: int) -> int:
    """Return the largest power of two by which decoding may shrink an image of this size.

    The result stays `MIN_OVERSAMPLING` times as large as the resized image and as `frame_side`,
    which is the model's input size.
    """
    size = np.array([height, width])
    if min(size) < 2 * MIN_OVERSAMPLING * frame_side:
        return 1

    resize_factors = size / step.compute_size(size)
    frame_factor = min(size) / frame_side
    max_factor = min(*resize_factors, frame_factor) / MIN_OVERSAMPLING
    return 1 << max(0, int(max_factor).bit_length() - 1)
