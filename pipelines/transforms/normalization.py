"""From pixels to what a model takes, and back for pictures and metrics."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from pipelines.core import Batch, FieldSpec, Schema
from pipelines.core.raster import LARGEST, Raster
from pipelines.transforms.base import Stage, Transform
from pipelines.transforms.linear import Line, Linear, Moments, along_line, measure
from pipelines.transforms.pixels import as_rows, inside, like, per_image, rounded

LUMA = (0.299, 0.587, 0.114)


class Normalization(Transform):
    stage = Stage.NORMALIZE
    takes_padded_batches = True

    @abstractmethod
    def normalized(self, images: tf.Tensor) -> tf.Tensor: ...

    @abstractmethod
    def undone(self, images: tf.Tensor) -> tf.Tensor:
        """Floats on the 0-255 scale."""

    def normalized_within(self, images: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
        """For padded images, with a mask of their real pixels."""
        return self.normalized(images)

    def references(self, schema: Schema) -> dict[str, str]:
        return {k: k for k in schema.images if normalization_of(schema.fields[k]) == self}

    def apply(self, batch: Batch, parameters: Any, schema: Schema) -> Batch:
        def finished(images: tf.Tensor, spec: FieldSpec) -> tf.Tensor:
            images = tf.cast(images, tf.float32)
            if schema.size or spec.holds_ids:
                return self.normalized(images)
            real = inside(tf.zeros_like(batch["size"]), batch["size"], images, spec.scale)
            return tf.where(real, self.normalized_within(images, real), 0.0)

        return {k: finished(batch[k], schema.fields[k]) for k in self.references(schema)}


class AsIds(Normalization):
    fuses = True

    def normalized(self, images: tf.Tensor) -> tf.Tensor:
        return tf.cast(images, tf.int32)

    def undone(self, images: tf.Tensor) -> tf.Tensor:
        return tf.cast(images, tf.float32)


@dataclass(frozen=True)
class Rescale(Normalization):
    """Subtract a fixed mean and divide by a fixed deviation."""

    fuses = True

    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    def normalized(self, images: tf.Tensor) -> tf.Tensor:
        mean, deviation = self._constants(images)
        if len(mean) == 1 or None in images.shape[1:]:
            return (images - mean) / deviation
        width = images.shape[2]
        return like((as_rows(images) - np.tile(mean, width)) / np.tile(deviation, width), images)

    def undone(self, images: tf.Tensor) -> tf.Tensor:
        mean, deviation = self._constants(images)
        return images * deviation + mean

    def _constants(self, images: tf.Tensor) -> np.ndarray:
        constants = np.array([self.mean, self.deviation])
        if images.shape[-1] < len(self.mean):
            constants = (constants @ LUMA)[:, None]
        return constants.astype(np.float32)


@dataclass(frozen=True)
class ByBand(Rescale):
    """For a raster. A missing value becomes its band's mean, and a mask is ignored there."""

    usual: tuple[float, ...]

    def __repr__(self) -> str:
        return "band by band"

    def normalized(self, images: tf.Tensor) -> tf.Tensor:
        mean, deviation = self._constants(images)
        return (tf.where(is_there(images), images, list(self.usual)) - mean) / deviation

    def apply(self, batch: Batch, parameters: Any, schema: Schema) -> Batch:
        changed, first = super().apply(batch, parameters, schema), schema.images[0]
        for name, spec in ((name, schema.fields[name]) for name in schema.images):
            if spec.holds_ids and first in changed and spec.scale == schema.fields[first].scale:
                changed[name] = where_there(batch[first], batch[name], spec.fill)
        return changed


@dataclass(frozen=True)
class Standardize(Normalization, Linear):
    """Give each image mean 0 and deviation 1. A flat image becomes 0."""

    def line(self, moments: Moments, parameters: Any) -> Line:
        mean = tf.reduce_mean(moments.mean, axis=1, keepdims=True)
        by_channel = moments.variance + tf.square(moments.mean - mean)
        variance = tf.reduce_mean(by_channel, axis=1, keepdims=True)
        gain = 1 / tf.sqrt(tf.maximum(variance, 1 / moments.values))
        return gain, -mean * gain

    def normalized(self, images: tf.Tensor) -> tf.Tensor:
        moments = measure(images)
        return along_line(images, moments, self.line(moments, ()))

    def normalized_within(self, images: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
        weights = tf.cast(real, tf.float32) * tf.ones_like(images)
        mean, variance = tf.nn.weighted_moments(images, [1, 2, 3], weights, keepdims=True)
        floor = 1 / tf.reduce_sum(weights, [1, 2, 3], keepdims=True)
        return (images - mean) / tf.sqrt(tf.maximum(variance, floor))

    def undone(self, images: tf.Tensor) -> tf.Tensor:
        """The image's own mean and deviation are gone, so this stretches it to the full range."""
        low, high = (per_image(f(images, [1, 2, 3])) for f in (tf.reduce_min, tf.reduce_max))
        return 255 * tf.math.divide_no_nan(images - low, high - low)


NORMALIZATIONS: dict[str | None, Normalization] = {
    "signed": Rescale((127.5,), (127.5,)),
    "unit": Rescale((0.0,), (255.0,)),
    "raw": Rescale((0.0,), (1.0,)),
    "vgg": Rescale((123.68, 116.779, 103.939), (1.0, 1.0, 1.0)),
    "imagenet": Rescale((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "standardize": Standardize(),
    None: AsIds(),
}


def normalization_of(spec: FieldSpec) -> Normalization:
    if not (raster := spec.raster):
        return NORMALIZATIONS[spec.normalization]
    low, high = raster.limits
    own = {"raw": ((0.0,), (1.0,)), "unit": ((low,), (high - low or 1.0,))}
    return ByBand(*own.get(str(spec.normalization), (raster.mean, raster.deviation)), raster.mean)


def is_there(values: tf.Tensor) -> tf.Tensor:
    """By a comparison, which NaN fails: LiteRT has no op to ask for it."""
    return tf.abs(values) < LARGEST


def where_there(images: tf.Tensor, ids: tf.Tensor, ignored: int) -> tf.Tensor:
    """The ids, wherever any band has a value."""
    bands = tf.reduce_sum(tf.cast(is_there(images), tf.float32), axis=-1, keepdims=True)
    return tf.cast(tf.where(bands > 0, tf.cast(ids, tf.int32), ignored), ids.dtype)


def values_of(stored: tf.Tensor, raster: Raster) -> tf.Tensor:
    """What Raster.values does, as ops that can be exported."""
    chosen = tf.gather(stored, [band - 1 for band in raster.bands], axis=3)
    is_kept = is_there(chosen)
    if raster.nodata is not None:
        is_kept &= tf.not_equal(chosen, raster.nodata)
    values = tf.clip_by_value(chosen, *raster.window) if raster.window else chosen
    return tf.where(is_kept, values, np.nan)


def to_pixels(images: tf.Tensor, spec: FieldSpec) -> tf.Tensor:
    """Normalized images back to a raster's values, or to 0-255 floats, clipped."""
    pixels = normalization_of(spec).undone(tf.convert_to_tensor(images))
    return pixels if spec.raster else tf.clip_by_value(pixels, 0.0, 255.0)


def as_stored(images: tf.Tensor, spec: FieldSpec) -> tf.Tensor:
    """As `to_pixels`, in the field's own type."""
    return to_pixels(images, spec) if spec.raster else rounded(to_pixels(images, spec))


def from_pixels(images: tf.Tensor, spec: FieldSpec) -> tf.Tensor:
    """In a form that takes any shape, and has no matrix product for a GPU to round."""
    return normalization_of(spec).normalized_within(tf.cast(images, tf.float32), tf.constant(True))
