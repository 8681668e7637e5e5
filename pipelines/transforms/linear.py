"""Transforms that only scale and shift each channel.

Each is a line, which follows from the image's moments, as do the moments after it. So any number
of them in a row cost one pass to measure the pixels and one to write them.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from pipelines.core.schema import Batch, Schema
from pipelines.transforms.base import Colour, Transform
from pipelines.transforms.moments import Moments, measure
from pipelines.transforms.pixels import along_row, as_rows, like

Line = tuple[tf.Tensor, tf.Tensor]  # gain and offset, which broadcast to [count, channels]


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
