"""Base classes for datasets that resize and crop their images in the same way."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import PositiveFloat

from pipelines.core import Frame, Size
from pipelines.core.crops import RandomCrop
from pipelines.core.fields import NormalizationName
from pipelines.data.dataset import Dataset
from pipelines.data.geometry import Geometry
from pipelines.data.load_steps import LoadStep, ResizeKeepingAspect
from pipelines.data.settings import Side, to_size
from pipelines.io.images import MAX_PIXELS


@dataclass(frozen=True, kw_only=True)
class PatchDataset(Dataset):
    """A dataset for dense prediction, which trains on patches and validates on whole images."""

    anchor = "centre"

    size: Side = 32
    whole_images: bool = True

    def build_geometry(self) -> Geometry:
        """Return the geometry, set to validate on whole images if `whole_images` is true."""
        return replace(super().build_geometry(), scores_whole_images=self.whole_images)


@dataclass(frozen=True, kw_only=True)
class Photographs(Dataset):
    """A dataset with one image per example, which training may decode at a reduced scale."""

    def build_geometry(self) -> Geometry:
        """Return the geometry, allowing large photographs to be decoded at a reduced size."""
        return replace(super().build_geometry(), may_decode_reduced=True)


@dataclass(frozen=True, kw_only=True)
class CroppedPhotographs(Photographs):
    """A dataset of photographs of any size, which are resized and then cropped.

    conf/dataset/_photographs.yaml explains the settings.
    """

    normalization: NormalizationName = "vgg"
    size: Side = 224
    resize: Literal["shorter", "longer", "none"] | None = "shorter"
    scale: PositiveFloat | None = None
    crop: Literal["centre", "center", "top_left", "random", "none"] | None = "centre"

    def preprocessing(self) -> list[LoadStep]:
        """Return the resize that the `scale` or `resize` setting asks for, if any."""
        # A user who lowers the limit to reject large files may still want small ones enlarged.
        max_pixels = max(self.max_pixels, MAX_PIXELS)
        if self.scale:
            return [ResizeKeepingAspect("both", self.scale, self.resize_method, max_pixels)]
        if self.resize in ("shorter", "longer"):
            return [ResizeKeepingAspect(self.resize, self.size, self.resize_method, max_pixels)]
        return []

    def frame(self, first_size: Callable[[], Size]) -> Frame | None:
        """Return the model's input size and crop position, or None if images are not cropped."""
        if self.crop in ("none", None):
            return None
        anchor: Literal["centre", "top_left"] = "top_left" if self.crop == "top_left" else "centre"
        return Frame(size=to_size(self.size), anchor=anchor, method=self.resize_method)

    def build_geometry(self) -> Geometry:
        """Return the geometry, with a random training crop if `crop` is "random"."""
        crop = RandomCrop() if self.crop == "random" else None
        return replace(super().build_geometry(), training_crop=crop)
