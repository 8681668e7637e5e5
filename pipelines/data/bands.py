"""Detects whether a dataset has 8-bit images or rasters, and measures the bands of rasters.

A raster is any image that is not 8-bit grey or RGB, such as a 16-bit or multispectral TIFF.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pipelines.core import DataError, UserError, catch_data_error, parallel
from pipelines.core.arrays import make_spread_order
from pipelines.core.names import format_list
from pipelines.core.raster import DEFAULT_RGB_BANDS, Form, Raster
from pipelines.core.scenes import Pixels, iterate_parts
from pipelines.data.examples import to_object_array
from pipelines.data.settings import DatasetSettings
from pipelines.io.tiff import TIFF_EXTENSIONS

if TYPE_CHECKING:
    from pipelines.data.dataset import Dataset

# This many images are loaded to detect the band count and bit depth, and to estimate image sizes.
NUM_PROBE_IMAGES = 9
# The statistics use as many images as hold MAX_MEASURED_VALUES, within these limits.
MIN_MEASURED_IMAGES = 32
MAX_MEASURED_IMAGES = 1024
MAX_MEASURED_VALUES = 1 << 28
# The percentiles that are displayed as black and white come from a random sample of pixels.
NUM_SAMPLED_PIXELS = 1 << 17
DISPLAY_PERCENTILES = (1, 99)

PixelLoader = Callable[[int], Pixels]  # returns the image with an index


class BandStatistics(NamedTuple):
    """The statistics of each band's valid values, which excludes NaN. Each array is [bands]."""

    counts: np.ndarray  # the number of valid values
    mean: np.ndarray
    # The sum of squared differences from the mean, which stays precise for values far from 0.
    squared_deviations: np.ndarray
    minimum: np.ndarray
    maximum: np.ndarray

    @classmethod
    def from_pixels(cls, pixels: np.ndarray) -> "BandStatistics":
        """Compute the statistics of each band of one [height, width, bands] image."""
        rows = []
        for plane in np.moveaxis(pixels, 2, 0):
            valid = plane[~np.isnan(plane)].astype(float)
            if valid.size:
                squared_deviations = valid.var() * valid.size
                rows.append(
                    (valid.size, valid.mean(), squared_deviations, valid.min(), valid.max())
                )
            else:
                rows.append((0, 0, 0, np.inf, -np.inf))
        return cls(*np.array(rows, float).T)

    @property
    def std(self) -> np.ndarray:
        """The standard deviation of each band."""
        return np.sqrt(self.squared_deviations / self.counts.clip(1))

    def merge(self, other: "BandStatistics") -> "BandStatistics":
        """Return the statistics of this set of pixels and another set, taken together."""
        counts = self.counts + other.counts
        mean_difference = other.mean - self.mean
        other_fraction = other.counts / counts.clip(1)
        squared_deviations = (
            self.squared_deviations
            + other.squared_deviations
            + mean_difference**2 * self.counts * other_fraction
        )
        return BandStatistics(
            counts,
            self.mean + mean_difference * other_fraction,
            squared_deviations,
            np.minimum(self.minimum, other.minimum),
            np.maximum(self.maximum, other.maximum),
        )


class ImageMeasurement(NamedTuple):
    """The band statistics of one image, and a random sample of its pixels."""

    moments: BandStatistics
    sampled_pixels: np.ndarray  # [count, bands]


def choose_bands(settings: DatasetSettings, form: Form, nodata: float | None = None) -> Raster:
    """Return the `Raster` that the settings select from files with this band count and dtype.

    `nodata` is the value that the files declare, which a number in dataset.nodata overrides.
    Settings that do not suit the files raise an error.
    """
    all_bands = tuple(range(1, form.bands + 1))
    bands = settings.bands or all_bands
    if not set(bands) <= set(all_bands) or len(set(bands)) < len(bands):
        raise UserError(
            "dataset.bands must list existing bands, counted from 1, and each only once. "
            f"The images have {form}."
        )

    window = settings.window
    if window and window[0] >= window[1]:
        raise UserError(
            "dataset.window must be [LOW,HIGH] with LOW below HIGH, not a level and a width."
        )

    colours = settings.colour_bands or _choose_default_colours(bands, form)
    if not set(colours) <= set(bands):
        raise UserError(f"dataset.colour_bands must be among the bands {format_list(bands, 20)}.")

    if isinstance(settings.nodata, float | int):
        nodata = settings.nodata
    return Raster(form=form, bands=bands, colours=colours, window=window, nodata=nodata)


def _choose_default_colours(bands: tuple[int, ...], form: Form) -> tuple[int, ...]:
    """Return the three selected bands to display as red, green and blue, if none are set."""
    conventional = DEFAULT_RGB_BANDS.get(form.bands, ())
    if len(bands) > 3 and conventional and set(conventional) <= set(bands):
        return conventional
    if len(bands) > 2:
        return bands[:3]
    return bands[0], bands[-1], bands[-1]


def detect_raster(
    settings: DatasetSettings, load: Callable[[int], object], names: np.ndarray
) -> Raster | None:
    """Return the `Raster` that most of a few images are, or None if most are 8-bit images.

    `load` decodes the image with an index into `names` as an 8-bit image. On a raster it raises a
    `DataError` that carries the file's band count, dtype and nodata value.
    """
    if settings.white_level or settings.compat:
        return None

    votes: list[Any] = []  # what each error carries, or None for an 8-bit image
    for index in pick_spread_indices(len(names), NUM_PROBE_IMAGES):
        result = catch_data_error(load, index)
        if not isinstance(result, DataError):
            votes.append(None)
            # One 8-bit image decides, unless it is a TIFF: a blank near-infrared band can be
            # mistaken for alpha.
            if len(votes) == 1 and not names[index].lower().endswith(TIFF_EXTENSIONS):
                break
        elif result.rejected_image:
            votes.append(result.rejected_image)
    if not votes:
        return None

    form_counts = Counter(vote.form if vote else None for vote in votes)
    [(majority_form, _)] = form_counts.most_common(1)
    if majority_form is None:
        return None

    declared = [vote.nodata for vote in votes if vote and vote.form == majority_form]
    nodata = next((value for value in declared if value is not None and math.isfinite(value)), None)
    return choose_bands(settings, majority_form, nodata)


def measure_bands(raster: Raster, load: PixelLoader, count: int) -> Raster:
    """Return the raster with each band's mean, standard deviation and display range filled in.

    The statistics come from all `count` images, or from an evenly spread subset if they are many.
    An error is raised if no image loads, or if a band has no valid value.
    """
    num_bands = len(raster.bands)
    indices = pick_spread_indices(count, _choose_sample_size(load, count, num_bands))
    measure = partial(_measure_image, load, num_bands, len(indices))
    results = parallel.map_with_progress(measure, indices, "Measuring the bands")
    measurements = [result for result in results if result is not None]
    if not measurements:
        load(0)  # The first image's own error says more than the message below.
        raise UserError("No training example can be loaded. Run `pipelines check` to see why.")

    moments = merge_moments(measurement.moments for measurement in measurements)
    sample = np.concatenate([measurement.sampled_pixels for measurement in measurements])
    if not moments.counts.all():
        empty_band = raster.bands[int(moments.counts.argmin())]
        raise UserError(
            f"Band {empty_band} has no data in train. Choose the other bands with dataset.bands."
        )

    low, high = np.nanpercentile(np.vstack([sample, moments.mean]), DISPLAY_PERCENTILES, axis=0)
    black, white = np.where(low < high, [low, high], [moments.minimum, moments.maximum])
    std = np.where(moments.minimum < moments.maximum, moments.std, 1)
    return replace(
        raster,
        mean=tuple(moments.mean.tolist()),
        deviation=tuple(std.tolist()),
        black=tuple(black.tolist()),
        white=tuple(white.tolist()),
        limits=raster.window or (float(moments.minimum.min()), float(moments.maximum.max())),
    )


def _choose_sample_size(load: PixelLoader, count: int, num_bands: int) -> int:
    """Return how many images to measure at most, from the size of the largest of a few."""
    indices = pick_spread_indices(count, NUM_PROBE_IMAGES)
    max_value_count = 1
    for index in indices:
        measurement = _measure_image(load, num_bands, len(indices), index)
        if measurement is not None:
            max_value_count = max(max_value_count, measurement.moments.counts.sum())

    affordable_count = MAX_MEASURED_VALUES / max_value_count
    return int(np.clip(affordable_count, MIN_MEASURED_IMAGES, MAX_MEASURED_IMAGES))


def _measure_image(
    load: PixelLoader, num_bands: int, num_images: int, index: int
) -> ImageMeasurement | None:
    """Measure one of `num_images` images. Return None for a bad file, which loading reports."""
    try:
        parts = list(iterate_parts(load(index)))
    except DataError:
        return None

    pixels = parts[0].reshape(-1, num_bands)
    sample_size = NUM_SAMPLED_PIXELS // num_images
    positions = np.random.RandomState(index).randint(len(pixels), size=sample_size)
    return ImageMeasurement(
        merge_moments(BandStatistics.from_pixels(part) for part in parts), pixels[positions]
    )


def configure_for_files(dataset: "Dataset", files: Sequence[Any]) -> "Dataset":
    """Return the dataset, set up to decode these images when no trained run describes them.

    If the images are rasters, their bands are detected and measured. Each item of `files` is a
    file, or a function that returns one.
    """

    def decode(decoding_dataset: "Dataset", index: int) -> np.ndarray:
        """Decode the input file at `index` with that dataset's decoder."""
        file = files[index]() if callable(files[index]) else files[index]
        return decoding_dataset.loading_parts.images.decoder.decode(file)

    names = to_object_array([str(file) for file in files])
    raster = detect_raster(dataset.loading_parts.settings, partial(decode, dataset), names)
    if raster is None:
        return dataset

    raster_dataset = replace(dataset, raster=raster)
    measured_raster = measure_bands(raster, partial(decode, raster_dataset), len(files))
    return replace(raster_dataset, raster=measured_raster)


def merge_moments(moments: Iterable[BandStatistics]) -> BandStatistics:
    """Merge the band statistics of several images into those of all their pixels."""
    return reduce(BandStatistics.merge, moments)


def pick_spread_indices(count: int, max_count: int) -> list[int]:
    """Return up to `max_count` sorted indices that are spread evenly over `range(count)`."""
    return sorted(make_spread_order(count)[:max_count].tolist())
