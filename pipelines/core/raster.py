"""Images that are more than pictures: any bands, of any depth. They load as float32 values."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

LARGEST = 1e38  # past it lie infinity, and the extremes that stand for no data
# Red, green and blue, where a count of bands tells the instrument: Sentinel-2, at two levels.
USUAL_COLOURS = {12: (4, 3, 2), 13: (4, 3, 2)}


class Form(NamedTuple):
    """What all of a set's files must have in common."""

    bands: int
    dtype: str

    def __str__(self) -> str:
        return f"{self.bands} band{'s' * (self.bands != 1)} of {self.dtype}"


@dataclass(frozen=True, kw_only=True)
class Raster:
    """How a set's files become values, and what train's values are like. Bands count from 1."""

    form: Form
    bands: tuple[int, ...]
    colours: tuple[int, ...]  # the three that are shown as red, green and blue
    window: tuple[float, float] | None = None
    nodata: float | None = None  # of train's files. It stands in for an array's, which has none
    # For each of `bands`:
    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()
    black: tuple[float, ...] = ()  # the ends of the stretch for the eye
    white: tuple[float, ...] = ()
    limits: tuple[float, float] = (0.0, 1.0)  # the window, or else the range of all bands

    @property
    def colour_places(self) -> list[int]:
        return list(map(self.bands.index, self.colours))

    @property
    def places_in_file(self) -> list[int]:
        """Which of the values each of a file's bands has. Any will do for one that is not used."""
        every = range(1, self.form.bands + 1)
        return [self.bands.index(band) if band in self.bands else 0 for band in every]

    def values(
        self, stored: np.ndarray, nodata: float | None, valid: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the chosen bands of a file's pixels as float32, with NaN for what is missing.

        `valid` says which pixels have data, in one band for all or in each.
        """
        chosen = stored[..., np.subtract(self.bands, 1)]
        with np.errstate(over="ignore"):
            values = chosen.astype(np.float32, order="C")
            values[~(np.abs(values) < LARGEST)] = np.nan
            if nodata is not None:
                values[chosen == nodata] = np.nan
        if valid is not None:
            values[~np.broadcast_to(valid, stored.shape)[..., np.subtract(self.bands, 1)]] = np.nan
        return values.clip(*self.window) if self.window else values

    def shown(self, values: np.ndarray) -> np.ndarray:
        """As uint8 RGB."""
        places = self.colour_places
        black, white = (np.array(each, np.float32)[places] for each in (self.black, self.white))
        levels = (values[..., places] - black) * (255 / np.where(white > black, white - black, 1))
        return np.rint(np.nan_to_num(levels).clip(0, 255)).astype(np.uint8)
