"""Test-time augmentation: a classifier's logits, averaged over several views of each image."""

from typing import Literal, TypeAlias

import keras
import tensorflow as tf

from pipelines.core.schema import Schema

Views: TypeAlias = bool | Literal["flip"]


def logits_over_views(
    network: keras.Model, images: tf.Tensor, views: Views, schema: Schema
) -> tf.Tensor:
    def both_sides(view: tf.Tensor) -> tf.Tensor:
        logits = network(view, training=False)
        if not (views and schema.may_mirror):
            return logits
        return (logits + network(tf.reverse(view, [2]), training=False)) / 2

    if views is not True:
        return both_sides(images)
    shift = max(1, min(schema.size or [0]) // 32)
    padded = tf.pad(images, [[0, 0], [shift, shift], [shift, shift], [0, 0]], "SYMMETRIC")
    up_left, down_right = padded[:, 2 * shift :, 2 * shift :], padded[:, : -2 * shift, : -2 * shift]
    return both_sides(images) / 2 + (both_sides(up_left) + both_sides(down_right)) / 4
