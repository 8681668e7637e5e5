"""Random erasing (Zhong et al., 2020)."""

import math
from dataclasses import dataclass

import tensorflow as tf
from pydantic import PositiveFloat

from pipelines.core.schema import Batch, Schema
from pipelines.core.settings import Probability
from pipelines.transforms.base import Corruption, Stage
from pipelines.transforms.draw import Draw
from pipelines.transforms.pixels import inside

ATTEMPTS = 10
Boxes = tuple[tf.Tensor, tf.Tensor]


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
