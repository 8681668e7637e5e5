"""Blur and noise that make an input from a clean image."""

import math
from dataclasses import dataclass

import tensorflow as tf

from pipelines.core.schema import Batch, Schema
from pipelines.transforms.base import Stage, Transform
from pipelines.transforms.draw import Draw
from pipelines.transforms.pixels import per_image

Range = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Degrade(Transform):
    """Gaussian blur, then Gaussian noise, then rounding to 8 bits as a file would have."""

    stage = Stage.NOISE

    blur: Range  # of the deviation, in pixels
    noise: Range  # of the deviation, in levels out of 255

    def parameters(self, draw: Draw, schema: Schema) -> Batch:
        drawn = {"blur": draw.uniform(*self.blur)}
        if max(self.noise):
            drawn["noise"] = per_image(draw.uniform(*self.noise)) * draw.normal(
                schema.shape_of("input")
            )
        return drawn

    def apply(self, batch: Batch, drawn: Batch, schema: Schema) -> Batch:
        images = tf.cast(batch["input"], tf.float32)
        if max(self.blur):
            images = _blurred(images, drawn["blur"], math.ceil(4 * max(self.blur)))
        return {"input": tf.round(tf.clip_by_value(images + drawn.get("noise", 0.0), 0.0, 255.0))}


def _blurred(images: tf.Tensor, deviations: tf.Tensor, radius: int) -> tf.Tensor:
    """The edge pixels go on outwards."""
    offsets = tf.range(-radius, radius + 1, dtype=tf.float32)
    taps = tf.nn.softmax(-tf.square(offsets / tf.maximum(deviations, 1e-3)[:, None]) / 2)
    for axis in (1, 2):
        side, total = images.shape[axis], 0.0
        for at in range(2 * radius + 1):
            places = tf.clip_by_value(tf.range(side) + at - radius, 0, side - 1)
            total += per_image(taps[:, at]) * tf.gather(images, places, axis=axis)
        images = total
    return images
