"""What datasets of photographs share: training decodes only the detail that it needs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Literal, Self

import numpy as np
from pydantic import PositiveFloat

from pipelines.core import Example, Frame, Size
from pipelines.core.crops import Crop, RandomCrop
from pipelines.core.fields import NormalizationName
from pipelines.core.resizing import resampled
from pipelines.datasets.base import Dataset, Side, as_size
from pipelines.datasets.examples import ORIGINAL, REDUCED, Examples
from pipelines.datasets.load_steps import LoadStep, ResizeKeepingAspect, Resizing
from pipelines.io.decoding import File
from pipelines.io.images import MAX_PIXELS, Reduction
from pipelines.io.stored import Stored

# Decoding leaves this many times the resized side. A crop of 8% of the area then still has about
# a pixel for each of the frame's, and a 12-megapixel photograph takes under 3 MB.
DETAIL = 2.5


@dataclass(frozen=True, kw_only=True)
class Photographs(Dataset):
    """One image an example, whose only load step is a resize."""

    # These are no settings.
    keeps_detail: bool = False
    decodes_whole: bool = False

    def for_evaluation(self) -> Self:
        is_due = self._antialiasing_resize
        return replace(self, keeps_detail=False, decodes_whole=True) if is_due else self

    def for_relative_crop(self) -> Self:
        is_due = self._antialiasing_resize and not self.late_resize
        return replace(self, keeps_detail=True) if is_due else self

    def load_example(self, examples: Examples, row: int) -> Example:
        return self.photograph(self.encoded_image(examples, row))

    def photograph(self, file: File | Stored) -> Example:
        """The whole file is decoded: neither damage nor a cached pixel may depend on the crop."""
        if (step := self._antialiasing_resize) is None:
            return {"image": self.decode_and_fit(file)}
        pixels, original = self.decoder.reduced(file, self._reduction)
        reduced = {REDUCED: np.array(True)} if original.reduction > 1 else {}
        if self.late_resize:
            return reduced | {"image": pixels, ORIGINAL: np.array(original)}
        if not reduced:
            return {"image": self.fit(pixels)}
        box = [each / original.reduction for each in (*original[3:], *original[:2])]
        height, width = step.size_for(np.array(original[:2])).tolist()
        return reduced | {"image": resampled(pixels, box, (height, width))}

    @cached_property
    def late_resize(self) -> Resizing | None:
        step = self._antialiasing_resize
        pays = self.keeps_detail or isinstance(step, ResizeKeepingAspect)
        return step if pays and self._frame and not self.redefines("frame") else None

    @cached_property
    def _antialiasing_resize(self) -> Resizing | None:
        # A subclass's `read` gets one `load` for every split, and expects it to resize.
        is_plain = self.decodes_whole or self.has_own_fit or self.redefines("read")
        steps = () if is_plain else self.preprocessing()
        step = steps[0] if len(steps) == 1 else None
        return step if isinstance(step, Resizing) and step.method == "antialias" else None

    @cached_property
    def _frame(self) -> Frame | None:
        return self.frame(lambda: (1, 1))

    @cached_property
    def _reduction(self) -> Reduction:
        step, framed = self._antialiasing_resize, max(self._frame.size) if self._frame else 1
        assert step is not None
        return partial(_reduction_for, step, framed)


@lru_cache(maxsize=4096)
def _reduction_for(step: Resizing, framed: int, height: int, width: int) -> int:
    if min(sides := np.array([height, width])) < 2 * DETAIL * framed:
        return 1
    spare = min(*sides / step.size_for(sides), min(sides) / framed) / DETAIL
    return 1 << max(0, int(spare).bit_length() - 1)


@dataclass(frozen=True, kw_only=True)
class CroppedPhotographs(Photographs):
    """conf/dataset/_photographs.yaml explains the options."""

    normalization: NormalizationName = "vgg"
    size: Side = 224
    resize: Literal["shorter", "longer", "none"] | None = "shorter"
    scale: PositiveFloat | None = None
    crop: Literal["centre", "center", "top_left", "random", "none"] | None = "centre"

    def preprocessing(self) -> list[LoadStep]:
        # A limit lowered to keep large files out says nothing against enlarging small ones.
        limit = max(self.max_pixels, MAX_PIXELS)
        if self.scale:
            return [ResizeKeepingAspect("both", self.scale, self.resizing, limit)]
        if self.resize in ("shorter", "longer"):
            return [ResizeKeepingAspect(self.resize, self.size, self.resizing, limit)]
        return []

    def frame(self, first_size: Callable[[], Size]) -> Frame | None:
        if self.crop in ("none", None):
            return None
        anchor: Literal["centre", "top_left"] = "top_left" if self.crop == "top_left" else "centre"
        return Frame(size=as_size(self.size), anchor=anchor, method=self.resizing)

    def training_crop(self) -> Crop | None:
        return RandomCrop() if self.crop == "random" else None
