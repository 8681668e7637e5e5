"""Tasks that put a head on a backbone."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal, TypeAlias

import keras
import tensorflow as tf
from keras import KerasTensor, layers
from pydantic import NonNegativeFloat

from pipelines.core import Fraction, Schema
from pipelines.models import Backbone
from pipelines.models.blocks import as_float32
from pipelines.tasks.base import Task

Views: TypeAlias = bool | Literal["flip"]


@dataclass(kw_only=True)
class HeadedTask(Task):
    model: Backbone
    backbone_rate: NonNegativeFloat = 1.0
    freeze_batch_norm: bool = False
    frozen_share: Fraction = 0.0

    @abstractmethod
    def head(self, features: KerasTensor) -> KerasTensor: ...

    def build(self) -> dict[str, keras.Model]:
        self.backbone = self.backbone_network()
        if self.backbone_rate == 0:
            self.backbone.trainable = False
        weighted = _weighted_layers(self.backbone)
        for place, layer in enumerate(weighted):
            is_norm = isinstance(layer, layers.BatchNormalization)
            if place < self.frozen_share * len(weighted) or (is_norm and self.freeze_batch_norm):
                layer.trainable = False
        self._backbone_variables = {id(variable) for variable in self.backbone.weights}
        images = keras.Input(self.input_shape)
        return {"model": keras.Model(images, as_float32(self.head(self.backbone(images))))}

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        shape = self.schema.image_shape
        return (None, None, shape[-1]) if self.is_dense else shape

    def backbone_network(self) -> keras.Model:
        return self.model.network(self.input_shape)

    def pooled(self, features: KerasTensor) -> KerasTensor:
        return layers.Dropout(self.model.dropout)(layers.GlobalAveragePooling2D()(features))

    def load_pretrained(self) -> None:
        self.model.load_pretrained(self.backbone)

    def rate_scale(self, variable: keras.Variable) -> float:
        return self.backbone_rate if id(variable) in self._backbone_variables else 1.0


def _weighted_layers(model: keras.Model) -> list[keras.Layer]:
    """From the input on, through nested models."""
    nested = (
        _weighted_layers(each) if isinstance(each, keras.Model) else [each] for each in model.layers
    )
    return [layer for found in nested for layer in found if layer.weights]


def logits_over_views(
    network: keras.Model, images: tf.Tensor, views: Views, schema: Schema
) -> tf.Tensor:
    """Test-time augmentation: the mean over several views of each image."""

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
