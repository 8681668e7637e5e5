"""Transforms that only scale and shift each channel.

Each is a line, which follows from the image's moments, as do the moments after it. So any number
of them in a row cost one pass to measure the pixels and one to write them.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from pipelines.core import Batch, Schema
from pipelines.transforms.base import Colour, Transform
from pipelines.transforms.pixels import along_row, as_rows, channel_means, like

Line = tuple[tf.Tensor, tf.Tensor]  # gain and offset, which broadcast to [count, channels]
BANDS = 16


class Moments(NamedTuple):
    """Float64 [count, channels]."""

    mean: tf.Tensor
    variance: tf.Tensor
    values: int  # in one image, over all its channels

    def after(self, gain: tf.Tensor, offset: tf.Tensor) -> "Moments":
        return Moments(self.mean * gain + offset, self.variance * tf.square(gain), self.values)


class Linear(Transform):
    fuses = True

    @abstractmethod
    def line(self, moments: Moments, parameters: Any) -> Line:
        """The parameters are float64, as the moments are."""

    @abstractmethod
    def references(self, schema: Schema) -> dict[str, str]:
        """The fields that it changes, each with the field whose moments decide how."""


class LinearColour(Linear, Colour):
    def references(self, schema: Schema) -> dict[str, str]:
        return schema.coloured

    def recolour(self, images: tf.Tensor, reference: tf.Tensor, parameters: Any) -> tf.Tensor:
        line = self.line(measure(reference), _as_float64(parameters))
        return along_line(images, measure(images), line)


def apply_together(steps: Sequence[tuple[Linear, Any]], batch: Batch, schema: Schema) -> Batch:
    """Each transform comes with its parameters."""
    measured = {name: measure(batch[name]) for name in schema.images}
    moments, lines = dict(measured), dict[str, Line]()
    for transform, parameters in steps:
        before = dict(moments)
        for name, reference in transform.references(schema).items():
            gain, offset = transform.line(before[reference], _as_float64(parameters))
            moments[name] = before[name].after(gain, offset)
            so_far = lines.get(name, (1.0, 0.0))
            lines[name] = (so_far[0] * gain, so_far[1] * gain + offset)
    return {name: along_line(batch[name], measured[name], lines[name]) for name in lines}


def along_line(images: tf.Tensor, moments: Moments, line: Line) -> tf.Tensor:
    """From a level near the mean, since a flat image's huge gain would magnify the rounding."""
    gain, offset = line
    level = tf.round(moments.mean) if images.dtype == tf.uint8 else moments.mean
    start, slope, end = (
        along_row(tf.cast(values, tf.float32), images)
        for values in (level, gain * tf.ones_like(level), level * gain + offset)
    )
    return like((tf.cast(as_rows(images), tf.float32) - start) * slope + end, images)


def _as_float64(parameters: Any) -> Any:
    return tf.nest.map_structure(lambda values: tf.cast(values, tf.float64), parameters)


def measure(images: tf.Tensor) -> Moments:
    _, height, width, channels = images.shape
    if images.dtype == tf.uint8:
        mean, square = (total / (height * width) for total in _exact_sums(images))
        variance = square - tf.square(mean)
    else:
        mean = channel_means(images)
        variance = channel_means(like(tf.square(as_rows(images) - along_row(mean, images)), images))
    mean, variance = _as_float64((mean, variance))
    return Moments(mean, variance, height * width * channels)


def _exact_sums(images: tf.Tensor) -> list[tf.Tensor]:
    """Of the values and of their squares. XLA adds bands of rows far faster than it reduces."""
    _, height, width, channels = images.shape
    rows = tf.pad(as_rows(images), [[0, 0], [0, -height % BANDS], [0, 0]])
    bands = [tf.cast(band, tf.int32) for band in tf.split(rows, BANDS, axis=1)]

    def total(parts: list[tf.Tensor]) -> tf.Tensor:
        columns = tf.reduce_sum(tf.cast(tf.add_n(parts), tf.float64), axis=1)
        return tf.reduce_sum(tf.reshape(columns, [-1, width, channels]), axis=1)

    return [total(bands), total([band * band for band in bands])]
