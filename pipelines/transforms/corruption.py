"""Damage to the inputs: random erasing (Zhong et al., 2020), and blur with noise."""

import math
from dataclasses import dataclass

import tensorflow as tf
from pydantic import PositiveFloat

from pipelines.core import Batch, Probability, Schema
from pipelines.transforms.base import Corruption, Stage, Transform
from pipelines.transforms.draw import Draw
from pipelines.transforms.pixels import inside, per_image, span_of

ATTEMPTS = 10
Boxes = tuple[tf.Tensor, tf.Tensor]
Range = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Erase(Corruption):
    """Set one box of the normalized inputs to 0."""

    stage = Stage.ERASE
    fuses = True

    probability: Probability = 0.25
    area: tuple[Probability, Probability] = (0.02, 0.33)
    aspect: tuple[PositiveFloat, PositiveFloat] = (0.3, 3.3)

    def parameters(self, draw: Draw, schema: Schema) -> Boxes:
        size = schema.fixed_size
        area = draw.uniform(*self.area, shape=[ATTEMPTS]) * math.prod(size)
        low, high = map(math.log, self.aspect)
        aspect = tf.exp(draw.uniform(low, high, [ATTEMPTS]))
        tried = tf.round(tf.sqrt(tf.stack([area * aspect, area / aspect], axis=-1)))
        fits = tf.reduce_all(tried < size, axis=-1)
        first_fit = fits & (tf.cumsum(tf.cast(fits, tf.int32), axis=1) == 1)
        chosen = first_fit & draw.bernoulli(self.probability)[:, None]
        extents = tf.reduce_sum(tf.where(chosen[..., None], tried, 0.0), axis=1)
        corners = draw.uniform(shape=[2]) * (size - extents + 1)
        return tf.cast(corners, tf.int32), tf.cast(extents, tf.int32)

    def apply(self, batch: Batch, boxes: Boxes, schema: Schema) -> Batch:
        return {
            name: tf.where(inside(*boxes, batch[name], schema.fields[name].scale), 0.0, batch[name])
            for name in schema.inputs
        }


@dataclass(frozen=True, kw_only=True)
class Degrade(Transform):
    """Gaussian blur, then Gaussian noise, then rounding to 8 bits as a file would have."""

    stage = Stage.NOISE

    blur: Range  # of the deviation, in pixels
    noise: Range  # of the deviation, in levels out of 255

    def parameters(self, draw: Draw, schema: Schema) -> Batch:
        drawn = {"blur": draw.uniform(*self.blur)}
        if max(self.noise):
            deviations = per_image(draw.uniform(*self.noise))
            drawn["noise"] = deviations * draw.normal(schema.shape_of("input"))
        return drawn

    def apply(self, batch: Batch, drawn: Batch, schema: Schema) -> Batch:
        images = tf.cast(batch["input"], tf.float32)
        if max(self.blur):
            images = _blurred(images, drawn["blur"], math.ceil(4 * max(self.blur)))
        if (spec := schema.fields["input"]).raster:
            return {"input": images + drawn.get("noise", 0.0) * (span_of(spec) / 255)}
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
