"""Whether a set's images are pictures or rasters, and the statistics of a raster's bands."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pipelines.core import DataError, UserError, caught, parallel
from pipelines.core.arrays import spread_order
from pipelines.core.names import some
from pipelines.core.raster import USUAL_COLOURS, Form, Raster
from pipelines.core.scenes import Pixels, in_parts
from pipelines.data.examples import texts
from pipelines.data.settings import DatasetSettings
from pipelines.io.tiff import ENDINGS

if TYPE_CHECKING:
    from pipelines.data.dataset import Dataset

VOTERS = 9
MOST_MEASURED = 1024  # examples
MOST_VALUES = 1 << 28
SAMPLED = 1 << 17  # pixels, for the percentiles
STRETCH = (1, 99)
Load = Callable[[int], Pixels]


class Moments(NamedTuple):
    """Of each band's values that are not missing."""

    values: np.ndarray
    mean: np.ndarray
    squares: np.ndarray  # about the mean, which keeps the digits of values far from 0
    lowest: np.ndarray
    highest: np.ndarray

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Moments":
        planes = (plane[~np.isnan(plane)].astype(float) for plane in np.moveaxis(pixels, 2, 0))
        rows = [
            (v.size, v.mean(), v.var() * v.size, v.min(), v.max())
            if v.size
            else (0, 0, 0, np.inf, -np.inf)
            for v in planes
        ]
        return cls(*np.array(rows, float).T)

    @property
    def deviation(self) -> np.ndarray:
        return np.sqrt(self.squares / self.values.clip(1))

    def joined(self, other: "Moments") -> "Moments":
        count, gap = self.values + other.values, other.mean - self.mean
        share = other.values / count.clip(1)
        squares = self.squares + other.squares + gap**2 * self.values * share
        ends = np.minimum(self.lowest, other.lowest), np.maximum(self.highest, other.highest)
        return Moments(count, self.mean + gap * share, squares, *ends)


def choose_bands(settings: DatasetSettings, form: Form, nodata: float | None = None) -> Raster:
    """Return the raster that these settings make of files with this form."""
    all_bands = tuple(range(1, form.bands + 1))
    bands, window = settings.bands or all_bands, settings.window
    if not set(bands) <= set(all_bands) or len(set(bands)) < len(bands):
        raise UserError(f"dataset.bands must name each once, from 1. The images have {form}.")
    if window and window[0] >= window[1]:
        raise UserError("dataset.window is [LOW,HIGH], not a level and a width.")
    usual = USUAL_COLOURS.get(form.bands, ())
    if settings.colour_bands:
        colours: tuple[int, ...] = settings.colour_bands
    elif len(bands) > 3 and usual and set(usual) <= set(bands):
        colours = usual
    else:
        colours = bands[:3] if len(bands) > 2 else (bands[0], bands[-1], bands[-1])
    if not set(colours) <= set(bands):
        raise UserError(f"dataset.colour_bands must be among the bands {some(bands, 20)}.")
    if isinstance(settings.nodata, float | int):
        nodata = settings.nodata
    return Raster(form=form, bands=bands, colours=colours, window=window, nodata=nodata)


def raster_of(
    settings: DatasetSettings, load: Callable[[int], object], names: np.ndarray
) -> Raster | None:
    """By what most of a few examples turn out to be, when they are loaded as pictures."""
    if settings.white_level or settings.compat:
        return None
    votes: list[Any] = []  # None for a picture
    for at in spread(len(names), VOTERS):
        fault = caught(load, at)
        if not isinstance(fault, DataError):
            votes.append(None)
            # A TIFF's near infrared can pass for alpha where it is blank.
            if len(votes) == 1 and not names[at].lower().endswith(ENDINGS):
                break
        elif fault.found:
            votes.append(fault.found)
    forms = Counter(each and each.form for each in votes).most_common(1)
    alike = [each for each in votes if each and each.form == forms[0][0]]
    marks = (each.nodata for each in alike if each.nodata is not None)
    return (
        choose_bands(settings, alike[0].form, next(filter(math.isfinite, marks), None))
        if alike
        else None
    )


def measured(raster: Raster, load: Load, count: int) -> Raster:
    """From all of `count` examples, or else from an even spread of them."""

    def measure(at: int) -> tuple[Moments, np.ndarray] | None:
        try:
            parts = list(in_parts(load(at)))
        except DataError:  # which loading reports
            return None
        pixels = parts[0].reshape(-1, len(raster.bands))
        picked = np.random.RandomState(at).randint(len(pixels), size=SAMPLED // len(chosen))
        return total(map(Moments.of, parts)), pixels[picked]

    chosen = spread(count, VOTERS)
    sizes = [each[0].values.sum() for each in map(measure, chosen) if each]
    most = int(np.clip(MOST_VALUES / max([*sizes, 1]), 32, MOST_MEASURED))
    chosen = spread(count, most)
    if not (found := list(filter(None, parallel.each(measure, chosen, "Measuring the bands")))):
        load(0)
        raise UserError("No training example loads. Run `pipelines check`.")
    moments, sample = total(each for each, _ in found), np.concatenate([each for _, each in found])
    if not moments.values.all():
        empty = raster.bands[int(moments.values.argmin())]
        raise UserError(f"Band {empty} has no data in train. Choose the others with dataset.bands.")
    ends = np.nanpercentile(np.vstack([sample, moments.mean]), STRETCH, axis=0)
    ends = np.where(ends[0] < ends[1], ends, [moments.lowest, moments.highest])
    return replace(
        raster,
        mean=tuple(moments.mean.tolist()),
        deviation=tuple(np.where(moments.lowest < moments.highest, moments.deviation, 1).tolist()),
        black=tuple(ends[0].tolist()),
        white=tuple(ends[1].tolist()),
        limits=raster.window or (float(moments.lowest.min()), float(moments.highest.max())),
    )


def for_files(dataset: "Dataset", files: Sequence[Any]) -> "Dataset":
    """For images that belong to no run. Each is a file, or a function that gives one."""

    def load(at: int) -> np.ndarray:
        return dataset.adapted.images.decoder.decode(
            files[at]() if callable(files[at]) else files[at]
        )

    if not (raster := raster_of(dataset.adapted.settings, load, texts(list(map(str, files))))):
        return dataset
    dataset = replace(dataset, raster=raster)
    return replace(dataset, raster=measured(raster, load, len(files)))


def total(moments: Iterable[Moments]) -> Moments:
    return reduce(Moments.joined, moments)


def spread(count: int, most: int) -> list[int]:
    return sorted(spread_order(count)[:most].tolist())
