"""Tasks that put a head on a backbone."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, TypeAlias

import keras
import numpy as np
import tensorflow as tf
from keras import KerasTensor, layers
from pydantic import NonNegativeFloat, NonNegativeInt

from pipelines.core import Batch, Fraction, Schema
from pipelines.models import Backbone
from pipelines.models.backbones import Outputs
from pipelines.models.blocks import HEAD, as_float32
from pipelines.models.stages import STAGES, Stage, stages_of
from pipelines.tasks.base import Task
from pipelines.tasks.heatmaps import HeatmapFunction, build_heatmap_function

Views: TypeAlias = bool | Literal["flip"]
USUAL_FEATURES = 384


@dataclass(kw_only=True)
class HeadedTask(Task):
    model: Backbone
    backbone_rate: NonNegativeFloat = 1.0
    freeze_batch_norm: bool = False
    frozen_through: Stage | None = None
    frozen_share: Fraction = 0.0
    cached_views: NonNegativeInt = 0

    @abstractmethod
    def head(self, features: Outputs) -> KerasTensor: ...

    def build(self) -> dict[str, keras.Model]:
        images = keras.Input(self.input_shape)
        self.backbone = keras.Model(images, self.backbone_outputs(images), name="backbone")
        for layer in self._frozen_layers():
            layer.trainable = False
        self._backbone_variables = {id(variable) for variable in self.backbone.weights}
        images = self.images = keras.Input(self.input_shape)
        self.found = self.backbone(images)
        return {"model": keras.Model(images, as_float32(self.head(self.found)))}

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        shape = self.schema.image_shape
        return (None, None, shape[-1]) if self.is_dense else shape

    def backbone_outputs(self, images: KerasTensor) -> Outputs:
        return self.model.outputs(images)

    def load_pretrained(self) -> None:
        self.model.load_pretrained(self.backbone)

    def pooling_backbone(self) -> keras.Model | None:
        return self.backbone if "pooled" in self.found else None

    def rate_scale(self, variable: keras.Variable) -> float:
        return self.backbone_rate if id(variable) in self._backbone_variables else 1.0

    def _frozen_layers(self) -> list[keras.Layer]:
        if self.backbone_rate == 0:
            return [self.backbone]
        weighted = _weighted_layers(self.backbone)
        frozen = [
            each for at, each in enumerate(weighted) if at < self.frozen_share * len(weighted)
        ]
        if self.frozen_through:
            stages = stages_of(self.backbone, self.model.stage_starts(self.input_shape))
            count = STAGES.index(self.frozen_through) + 1
            frozen += [layer for stage in STAGES[:count] for layer in stages[stage]]
        if self.freeze_batch_norm:
            every = self.backbone._flatten_layers()
            frozen += [each for each in every if isinstance(each, layers.BatchNormalization)]
        return frozen


@dataclass(kw_only=True)
class PooledTask(HeadedTask):
    """Its head sees only the pooled features, which a batch may bring as `features`."""

    takes_any_size = averages_across_frames = True
    ends_in_softmax: ClassVar[bool] = False

    @cached_property
    def top(self) -> keras.Model:
        """From pooled features to the network's output."""
        return keras.Model(self.found["pooled"], self.network.output)

    def linear(self, features: Outputs, count: int, **options: Any) -> KerasTensor:
        """A probe starts at zero: few examples would never undo a random start."""
        x = features["pooled"]
        if self.cached_views:
            name = f"{HEAD}_standardized"
            self.scaling = layers.BatchNormalization(epsilon=1e-12, trainable=False, name=name)
            x, options = self.scaling(x), options | {"kernel_initializer": "zeros"}
        self.last = layers.Dense(count, name=HEAD, **options)
        return self.last(layers.Dropout(self.model.dropout)(x))

    @property
    def caches_features(self) -> bool:
        return bool(self.cached_views and self.schema.size and self.takes_features)

    @property
    def takes_features(self) -> bool:
        """In the place of a frozen backbone. A user's own head or losses may want more."""
        is_ours = all(each.__module__.startswith("pipelines.") for each in (self.head, self.losses))
        return self.backbone_rate == 0 and is_ours

    def heatmap_function(self, on_cpu: bool) -> HeatmapFunction:
        last_map = self.found.get("cam", self.found["map"])
        return build_heatmap_function(
            self.network, last_map, self.schema, self.ends_in_softmax, on_cpu
        )

    def standardize(self, features: np.ndarray) -> None:
        """So that one learning rate suits every backbone. A head that has learned is left alone."""
        if not self.scaling.moving_mean.numpy().any():
            self.scaling.moving_mean.assign(features.mean(axis=0, dtype=np.float64))
            variances = features.var(axis=0, dtype=np.float64)
            learned = len(variances) - (
                self.found["bands"].shape[1] if "bands" in self.found else 0
            )
            # One scale for the network's, and the same length of vector however many there are.
            variances[:learned] = variances[:learned].sum() / USUAL_FEATURES
            # A raster's bands together weigh as much, or the few would be lost among the many.
            variances[learned:] *= (len(variances) - learned) / USUAL_FEATURES
            self.scaling.moving_variance.assign(np.where(variances > 1e-9, variances, 1))

    def forward(self, batch: Batch, training: bool = False, views: Views = False) -> tf.Tensor:
        if "features" in batch and not views:
            return self.top(batch["features"], training=training)
        if training:
            return self.network(batch["image"], training=True)
        return logits_over_views(self.network, batch["image"], views, self.schema)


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
