"""An opened image file, with its bands and its bit depth as they are stored."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pipelines.core import DataError
from pipelines.core.raster import Form
from pipelines.core.scenes import Scene
from pipelines.io.georeference import Georeference

ALPHA_SAMPLE_SIZE = 1024


@dataclass(frozen=True)
class StoredImage:
    """An image's unconverted [height, width, bands] samples, and what its file says about them.

    Making one raises a `DataError` if the samples are empty or are not real numbers.
    """

    pixels: Scene
    dtype: np.dtype
    # GDAL's mask, which says whether each pixel, or each band of each pixel, has data.
    valid_mask: Scene | None = None
    nodata: float | None = None  # The file's no-data value. GDAL's mask already includes it.
    orientation: int = 1  # The EXIF orientation.
    has_alpha: bool = False  # This follows the tags, which often call near infrared alpha.
    is_coded: bool = False  # The samples are palette indices or the like, and not brightness.
    is_windowed: bool = False  # One window can be read without reading the rest.
    path: str = ""  # Messages use this. It is set only for a file that is read in place.
    georeference: Georeference | None = None  # This is None unless the file is a TIFF.

    def __post_init__(self) -> None:
        """Raise a `DataError` if the array is empty or does not hold numbers."""
        if self.dtype.kind not in "biuf" or 0 in self.pixels.shape:
            raise make_decode_error(f"it holds {self.dtype} {list(self.pixels.shape)}, not pixels.")

    @classmethod
    def from_array(cls, pixels: np.ndarray, **fields: Any) -> "StoredImage":
        """Wrap a [height, width] or [height, width, bands] array that is already in memory."""
        pixels = np.atleast_3d(pixels)
        return cls(Scene(pixels.shape, pixels.__getitem__), pixels.dtype, **fields)

    @property
    def form(self) -> Form:
        """The image's band count and data type."""
        return Form(self.pixels.shape[2], self.dtype.name)

    @property
    def is_scene(self) -> bool:
        """Whether the image is read by window: it allows that, is very large and is upright."""
        return self.is_windowed and self.pixels.is_very_large and self.orientation < 2

    def is_8_bit_image(self) -> bool:
        """Return whether the image is 8-bit grey or RGB, with or without a true alpha band."""
        colour_bands = self.form.bands - 1 if self.has_alpha else self.form.bands
        if self.dtype != np.uint8 or colour_bands not in (1, 3):
            return False
        return not self.has_alpha or self.has_true_alpha()

    def has_true_alpha(self) -> bool:
        """Return whether the last band looks like alpha, judging by the middle of the image.

        Real alpha is mostly opaque wherever it is not fully transparent. Near infrared is not.
        """
        height, width = self.pixels.shape[:2]
        top = max(height // 2 - ALPHA_SAMPLE_SIZE // 2, 0)
        left = max(width // 2 - ALPHA_SAMPLE_SIZE // 2, 0)
        sample = self.pixels[top : top + ALPHA_SAMPLE_SIZE, left : left + ALPHA_SAMPLE_SIZE]

        alpha = sample[..., -1]
        opaque_count = np.isin(alpha, (255, 65535)).sum()
        return bool(2 * opaque_count >= np.count_nonzero(alpha))


def make_decode_error(cause: str) -> DataError:
    """Return a `DataError` of the kind "undecodable image", to which the caller adds the file."""
    return DataError(cause, kind="undecodable image")
