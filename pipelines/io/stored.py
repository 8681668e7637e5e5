"""An image file that has been opened, with its bands and its depth as they are stored."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pipelines.core import DataError
from pipelines.core.raster import Form
from pipelines.core.scenes import Scene
from pipelines.io.place import Place


@dataclass(frozen=True)
class Stored:
    pixels: Scene
    dtype: np.dtype
    valid: Scene | None = None  # GDAL's mask: whether each pixel, or each of its bands, has data
    nodata: float | None = None  # the value that the file names, which `valid` already allows for
    orientation: int = 1
    has_alpha: bool = False  # by its tags, which are often wrong about near infrared
    is_coded: bool = False  # its samples are no brightness, but a palette's indices or the like
    is_windowed: bool = False  # it can be read in parts
    path: str = ""  # for messages, where it is read in place
    place: Place | None = None  # None unless it is a TIFF

    def __post_init__(self) -> None:
        if self.dtype.kind not in "biuf" or 0 in self.pixels.shape:
            raise undecodable(f"it holds {self.dtype} {list(self.pixels.shape)}, not pixels.")

    @classmethod
    def of(cls, pixels: np.ndarray, **facts: Any) -> "Stored":
        pixels = np.atleast_3d(pixels)
        return cls(Scene(pixels.shape, pixels.__getitem__), pixels.dtype, **facts)

    @property
    def form(self) -> Form:
        return Form(self.pixels.shape[2], self.dtype.name)

    @property
    def is_scene(self) -> bool:
        return self.is_windowed and self.pixels.is_vast and self.orientation < 2

    def is_picture(self) -> bool:
        if self.dtype != np.uint8 or self.form.bands - self.has_alpha not in (1, 3):
            return False
        return not self.has_alpha or self.has_true_alpha()

    def has_true_alpha(self) -> bool:
        """Real alpha is mostly opaque wherever it is not clear, and near infrared is not."""
        top, left = (max(side // 2 - 512, 0) for side in self.pixels.shape[:2])
        alpha = self.pixels[top : top + 1024, left : left + 1024][..., -1]
        return bool(2 * np.isin(alpha, (255, 65535)).sum() >= np.count_nonzero(alpha))


def undecodable(cause: str) -> DataError:
    return DataError(cause, kind="undecodable image")
