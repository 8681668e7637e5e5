"""Tasks that put a head on a backbone."""

from abc import abstractmethod
from dataclasses import dataclass

import keras
from keras import KerasTensor, layers
from pydantic import NonNegativeFloat

from pipelines.models import Backbone
from pipelines.models.blocks import as_float32
from pipelines.tasks.base import Task


@dataclass(kw_only=True)
class HeadedTask(Task):
    model: Backbone
    backbone_rate: NonNegativeFloat = 1.0
    freeze_batch_norm: bool = False

    @abstractmethod
    def head(self, features: KerasTensor) -> KerasTensor: ...

    def build(self) -> dict[str, keras.Model]:
        self.backbone = self.model.network(self.schema.image_shape)
        if self.backbone_rate == 0:
            self.backbone.trainable = False
        if self.freeze_batch_norm:
            _freeze_batch_norm(self.backbone)
        self._backbone_variables = {id(variable) for variable in self.backbone.weights}
        images = keras.Input(self.schema.image_shape)
        return {"model": keras.Model(images, as_float32(self.head(self.backbone(images))))}

    def load_pretrained(self) -> None:
        self.model.load_pretrained(self.backbone)

    def rate_scale(self, variable: keras.Variable) -> float:
        return self.backbone_rate if id(variable) in self._backbone_variables else 1.0


def _freeze_batch_norm(model: keras.Model) -> None:
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.trainable = False
        elif isinstance(layer, keras.Model):
            _freeze_batch_norm(layer)
