"""Rasters: images that are not 8-bit grey or RGB. They may have any bands and any bit depth."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipelines.standalone.rasters import select_values

# The red, green and blue bands, where the count of bands identifies the sensor. These two counts
# are Sentinel-2's, at its two processing levels.
DEFAULT_RGB_BANDS = {12: (4, 3, 2), 13: (4, 3, 2)}


class Form(NamedTuple):
    """The band count and dtype of an image file, which all the files of a dataset must share."""

    bands: int
    dtype: str

    def __str__(self) -> str:
        """Describe the band count and dtype, as in "4 bands of uint16"."""
        noun = "band" if self.bands == 1 else "bands"
        return f"{self.bands} {noun} of {self.dtype}"


@dataclass(frozen=True, kw_only=True)
class Raster:
    """How a dataset's files are converted to float32 values, and the training split's statistics.

    Band numbers start at 1. The attributes' names are keys in run.json and export.json.
    """

    form: Form
    bands: tuple[int, ...]  # the bands that are used, in the order of the channels
    colours: tuple[int, ...]  # the three bands that are shown as red, green and blue
    window: tuple[float, float] | None = None  # the range to which values are clipped
    nodata: float | None = None  # from the training files; also used for arrays, which declare none
    # These four have one entry for each of `bands`.
    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()  # the standard deviation
    black: tuple[float, ...] = ()  # the value that pictures show as black
    white: tuple[float, ...] = ()  # the value that pictures show as white
    limits: tuple[float, float] = (0.0, 1.0)  # `window` if it is set, or the range of all bands

    @property
    def colour_indices(self) -> list[int]:
        """The indices of the channels that are shown as red, green and blue."""
        return [self.bands.index(band) for band in self.colours]

    @property
    def channels_by_file_band(self) -> list[int]:
        """For each band of a file, the index of its channel. An unused band gets 0, as a filler."""
        file_bands = range(1, self.form.bands + 1)
        return [self.bands.index(band) if band in self.bands else 0 for band in file_bands]

    def to_values(
        self, stored: np.ndarray, nodata: float | None, valid: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the used bands of a file's pixels as float32, with NaN for missing values.

        `stored` is [height, width, bands]. `valid` marks the pixels that have data, either in one
        band for all or in each band. Values are clipped to `window`, if that is set.
        """
        return select_values(stored, self.bands, self.window, nodata, valid)

    def to_rgb(self, values: np.ndarray) -> np.ndarray:
        """Convert float32 values to uint8 RGB, stretching each colour band from black to white."""
        channels = self.colour_indices
        black = np.array(self.black, np.float32)[channels]
        white = np.array(self.white, np.float32)[channels]

        gain = 255 / np.where(white > black, white - black, 1)
        levels = (values[..., channels] - black) * gain
        return np.rint(np.nan_to_num(levels).clip(0, 255)).astype(np.uint8)
