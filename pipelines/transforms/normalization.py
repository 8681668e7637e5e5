"""Normalizes pixels for a model, and converts them back for pictures and metrics."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from pipelines.core import Batch, FieldSpec, Schema
from pipelines.core.raster import Raster
from pipelines.standalone.rasters import MAX_VALID_MAGNITUDE
from pipelines.transforms.base import Stage, Transform
from pipelines.transforms.linear import (
    ChannelMoments,
    GainAndOffset,
    Linear,
    apply_gain_and_offset,
    compute_moments,
)
from pipelines.transforms.pixels import (
    expand_to_images,
    make_box_mask,
    reshape_like,
    round_to_uint8,
    to_rows,
)

LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # of red, green and blue in grey


class Normalization(Transform):
    """The base class of normalizations. One applies to every image field whose spec chooses it."""

    stage = Stage.NORMALIZE
    takes_padded_batches = True

    @abstractmethod
    def normalize(self, images: tf.Tensor) -> tf.Tensor:
        """Convert float [batch, height, width, channels] pixels to the values a model takes."""

    @abstractmethod
    def denormalize(self, images: tf.Tensor) -> tf.Tensor:
        """Convert normalized images back to floats on the 0-255 scale, or to a raster's values."""

    def normalize_padded(self, images: tf.Tensor, is_content: tf.Tensor) -> tf.Tensor:
        """Normalize padded images, taking any statistics only where `is_content` is true."""
        return self.normalize(images)

    def get_references(self, schema: Schema) -> dict[str, str]:
        """Map each image field that uses this normalization to itself."""
        return {
            name: name
            for name in schema.image_names
            if get_normalization(schema.fields[name]) == self
        }

    def apply(self, batch: Batch, parameters: Any, schema: Schema) -> Batch:
        """Normalize the images that use this normalization. A padded batch's padding becomes 0."""
        changed = {}
        for name in self.get_references(schema):
            spec = schema.fields[name]
            images = tf.cast(batch[name], tf.float32)
            if schema.size or spec.holds_ids:
                changed[name] = self.normalize(images)
            else:
                sizes = batch["size"]
                is_content = make_box_mask(tf.zeros_like(sizes), sizes, images, spec.scale)
                changed[name] = tf.where(is_content, self.normalize_padded(images, is_content), 0.0)
        return changed


class CastToIds(Normalization):
    """Cast masks of class ids to int32, without changing their values."""

    is_fusable = True

    def normalize(self, images: tf.Tensor) -> tf.Tensor:
        """Cast masks to int32 class ids."""
        return tf.cast(images, tf.int32)

    def denormalize(self, images: tf.Tensor) -> tf.Tensor:
        """Cast class ids back to float32."""
        return tf.cast(images, tf.float32)


@dataclass(frozen=True)
class Rescale(Normalization):
    """Subtract a fixed mean, and divide by a fixed standard deviation."""

    is_fusable = True

    # Each of these has one value for each channel, or one for all.
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def normalize(self, images: tf.Tensor) -> tf.Tensor:
        """Subtract the mean from the images, and divide by the standard deviation."""
        mean, std = self._get_mean_and_std(images)
        if len(mean) == 1 or None in images.shape[1:]:
            return (images - mean) / std
        # Whole rows vectorize better than a last axis of 3.
        width = images.shape[2]
        return reshape_like((to_rows(images) - np.tile(mean, width)) / np.tile(std, width), images)

    def denormalize(self, images: tf.Tensor) -> tf.Tensor:
        """Undo `normalize`, which gives the original pixel values."""
        mean, std = self._get_mean_and_std(images)
        return images * std + mean

    def _get_mean_and_std(self, images: tf.Tensor) -> np.ndarray:
        """Return the mean and the std as two float32 rows, converted to grey for grey images."""
        statistics = np.array([self.mean, self.std])
        if images.shape[-1] < len(self.mean):
            statistics = (statistics @ LUMA_WEIGHTS)[:, None]
        return statistics.astype(np.float32)


@dataclass(frozen=True)
class RescaleRaster(Rescale):
    """Rescale each band of a raster, after replacing missing values with the band's mean."""

    band_means: tuple[float, ...]

    def __repr__(self) -> str:
        """Describe this normalization for `preview`."""
        return "band by band"

    def normalize(self, images: tf.Tensor) -> tf.Tensor:
        """Normalize each band, after replacing missing values by the band's mean."""
        mean, std = self._get_mean_and_std(images)
        return (tf.where(_has_data(images), images, list(self.band_means)) - mean) / std

    def apply(self, batch: Batch, parameters: Any, schema: Schema) -> Batch:
        """Normalize the rasters, and mark masks as ignored wherever the first image has no data."""
        changed = super().apply(batch, parameters, schema)
        first_name = schema.image_names[0]
        if first_name not in changed:
            return changed

        for name in schema.image_names:
            spec = schema.fields[name]
            if spec.holds_ids and spec.scale == schema.fields[first_name].scale:
                changed[name] = ignore_missing_pixels(batch[first_name], batch[name], spec.fill)
        return changed


@dataclass(frozen=True)
class Standardize(Normalization, Linear):
    """Give each image a mean of 0 and a standard deviation of 1. A flat image becomes all zeros."""

    def compute_gain_and_offset(self, moments: ChannelMoments, parameters: Any) -> GainAndOffset:
        """Return the gain and offset that give each image a mean of 0 and a variance of 1."""
        mean = tf.reduce_mean(moments.mean, axis=1, keepdims=True)
        channel_variances = moments.variance + tf.square(moments.mean - mean)
        variance = tf.reduce_mean(channel_variances, axis=1, keepdims=True)
        gain = 1 / tf.sqrt(tf.maximum(variance, 1 / moments.num_values))
        return gain, -mean * gain

    def normalize(self, images: tf.Tensor) -> tf.Tensor:
        """Give each image a mean of 0 and a standard deviation of 1."""
        moments = compute_moments(images)
        gain, offset = self.compute_gain_and_offset(moments, ())
        return apply_gain_and_offset(images, moments, gain, offset)

    def normalize_padded(self, images: tf.Tensor, is_content: tf.Tensor) -> tf.Tensor:
        """Standardize each image by the statistics of its content, without its padding."""
        weights = tf.cast(is_content, tf.float32) * tf.ones_like(images)
        mean, variance = tf.nn.weighted_moments(images, [1, 2, 3], weights, keepdims=True)
        min_variance = 1 / tf.reduce_sum(weights, [1, 2, 3], keepdims=True)
        return (images - mean) / tf.sqrt(tf.maximum(variance, min_variance))

    def denormalize(self, images: tf.Tensor) -> tf.Tensor:
        """Stretch each image to the range from 0 to 255, because its own mean and std are lost."""
        low = expand_to_images(tf.reduce_min(images, [1, 2, 3]))
        high = expand_to_images(tf.reduce_max(images, [1, 2, 3]))
        return 255 * tf.math.divide_no_nan(images - low, high - low)


NORMALIZATIONS: dict[str | None, Normalization] = {
    "signed": Rescale((127.5,), (127.5,)),
    "unit": Rescale((0.0,), (255.0,)),
    "raw": Rescale((0.0,), (1.0,)),
    "vgg": Rescale((123.68, 116.779, 103.939), (1.0, 1.0, 1.0)),
    "imagenet": Rescale((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "standardize": Standardize(),
    None: CastToIds(),
}


def get_normalization(spec: FieldSpec) -> Normalization:
    """Return the normalization of an image field.

    For a raster, "raw" keeps the values, and "unit" maps the raster's limits to 0 and 1. Every
    other name standardizes each band with the statistics of the training split.
    """
    raster = spec.raster
    if not raster:
        return NORMALIZATIONS[spec.normalization]

    if spec.normalization == "raw":
        return RescaleRaster((0.0,), (1.0,), raster.mean)
    if spec.normalization == "unit":
        low, high = raster.limits
        return RescaleRaster((low,), ((high - low) or 1.0,), raster.mean)
    return RescaleRaster(raster.mean, raster.deviation, raster.mean)


def _has_data(values: tf.Tensor) -> tf.Tensor:
    """Return a mask of the values that are not NaN, infinite or an extreme nodata value."""
    # LiteRT has no op that tests for NaN, but NaN fails every comparison.
    return tf.abs(values) < MAX_VALID_MAGNITUDE


def ignore_missing_pixels(images: tf.Tensor, ids: tf.Tensor, ignored_id: int) -> tf.Tensor:
    """Return the masks `ids`, with `ignored_id` wherever no band of `images` has data."""
    valid_bands = tf.reduce_sum(tf.cast(_has_data(images), tf.float32), axis=-1, keepdims=True)
    return tf.cast(tf.where(valid_bands > 0, tf.cast(ids, tf.int32), ignored_id), ids.dtype)


def to_raster_values(stored: tf.Tensor, raster: Raster) -> tf.Tensor:
    """Return the used bands of a batch of files' pixels, clipped and with NaN for missing values.

    This matches what `Raster.to_values` does in NumPy, with TensorFlow ops that can be exported.
    """
    values = tf.gather(stored, [band - 1 for band in raster.bands], axis=3)
    is_valid = _has_data(values)
    if raster.nodata is not None:
        is_valid &= tf.not_equal(values, raster.nodata)
    if raster.window:
        values = tf.clip_by_value(values, *raster.window)
    return tf.where(is_valid, values, np.nan)


def to_pixels(images: tf.Tensor, spec: FieldSpec) -> tf.Tensor:
    """Convert normalized images back to floats clipped to 0-255, or to a raster's own values."""
    pixels = get_normalization(spec).denormalize(tf.convert_to_tensor(images))
    if spec.raster:
        return pixels
    return tf.clip_by_value(pixels, 0.0, 255.0)


def to_stored_pixels(images: tf.Tensor, spec: FieldSpec) -> tf.Tensor:
    """Convert normalized images back to uint8 pixels, or to a raster's own float32 values."""
    pixels = to_pixels(images, spec)
    if spec.raster:
        return pixels
    return round_to_uint8(pixels)


def from_pixels(images: tf.Tensor, spec: FieldSpec) -> tf.Tensor:
    """Normalize a batch of images of any dtype, as their field's spec says."""
    # The form for padded images takes any shape, and has no matrix product for a GPU to round.
    return get_normalization(spec).normalize_padded(tf.cast(images, tf.float32), tf.constant(True))
