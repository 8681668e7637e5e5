"""Transforms that are for boxes alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from pipelines.core import Batch, Kind, Probability, Schema
from pipelines.core.fields.boxes import NO_BOX, area, cut_to_frame
from pipelines.transforms.base import Stage, Transform
from pipelines.transforms.draw import Draw
from pipelines.transforms.pixels import as_rows, like

QUARTERS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], np.float32)  # x and y, in frames


@dataclass(frozen=True, kw_only=True)
class Mosaic(Transform):
    """A random window on four neighbours of the batch, laid two by two (Bochkovskiy et al., 2020).

    The example itself is at the top left. Batches get room for four times as many boxes.
    """

    stage = Stage.MOSAIC
    fuses = True
    group = 4

    probability: Probability = 0.5

    def objection(self, schema: Schema) -> str | None:
        is_bare = len(schema.spatial) == len(schema.named(Kind.BOXES)) + 1 == 2
        return None if is_bare and not schema.class_field else "a mosaic is of images and boxes"

    def parameters(self, draw: Draw, schema: Schema) -> tf.Tensor:
        """The window's left and top, in pixels."""
        corner = draw.uniform(0.25, 0.75, [2]) * schema.fixed_size[::-1]
        return tf.cast(tf.where(draw.bernoulli(self.probability)[:, None], corner, 0.0), tf.int32)

    def apply(self, batch: Batch, corners: tf.Tensor, schema: Schema) -> Batch:
        count, [name], [image] = tf.shape(corners)[0], schema.named(Kind.BOXES), schema.images
        # Where a batch ends within a four, its last example stands in for the rest.
        fours = tf.minimum(tf.bitwise.bitwise_xor(tf.range(count)[:, None], tf.range(4)), count - 1)
        shift = QUARTERS - tf.cast(corners, tf.float32)[:, None] / schema.fixed_size[::-1]
        boxes = cut_to_frame(tf.gather(batch[name], fours) + tf.tile(shift, [1, 1, 2])[:, :, None])
        room = 4 * batch[name].shape[1]
        labels = {k: tf.gather(batch[k], fours) for k in schema.named(Kind.BOX_LABELS)}
        return {
            image: _window(batch[image], fours, corners),
            name: tf.reshape(boxes, [-1, room, 4]),
            **{key: tf.reshape(each, [-1, room]) for key, each in labels.items()},
        }


def _window(images: tf.Tensor, fours: tf.Tensor, corners: tf.Tensor) -> tf.Tensor:
    """Whole rows, then places along them, which is far quicker than pixel by pixel."""
    _, height, width, channels = images.shape
    ys, every = (
        corners[:, 1:] + tf.range(height),
        tf.reshape(as_rows(images), [-1, width * channels]),
    )
    owners = tf.gather(tf.reshape(fours, [-1, 2, 2]), ys // height, batch_dims=1)
    rows = tf.gather(every, owners * height + (ys % height)[..., None])
    places = corners[:, :1] * channels + tf.range(width * channels)
    rows = tf.reshape(rows, [-1, height, 2 * width * channels])
    return like(tf.gather(rows, places, axis=2, batch_dims=1), images)


class Packing(Transform):
    """The boxes that are left come first, and the others lose their labels."""

    stage = Stage.NORMALIZE

    def __repr__(self) -> str:
        return "those that are left come first"

    def apply(self, batch: Batch, parameters: Any, schema: Schema) -> Batch:
        [name] = schema.named(Kind.BOXES)
        is_left = area(batch[name]) > 0
        order = tf.argsort(tf.cast(~is_left, tf.int32), stable=True)
        labels = {k: tf.where(is_left, batch[k], NO_BOX) for k in schema.named(Kind.BOX_LABELS)}
        fields = labels | {name: batch[name]}
        return {key: tf.gather(each, order, batch_dims=1) for key, each in fields.items()}
