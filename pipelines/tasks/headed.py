"""The base classes of tasks that put a head on a backbone."""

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
from pipelines.models.backbones import BackboneOutputs
from pipelines.models.blocks import HEAD_PREFIX, as_float32
from pipelines.models.stages import STAGES, BackboneStage, group_layers_by_stage
from pipelines.tasks.base import Task
from pipelines.tasks.heatmaps import HeatmapFunction, trace_heatmap_function
from pipelines.tasks.warm_start import STANDARDIZATION_LAYER

# The setting for test-time augmentation (TTA): none, flips only, or True for flips and shifts.
Views: TypeAlias = bool | Literal["flip"]
# A linear probe's features are scaled to the norm of this many features with a variance of 1.
REFERENCE_FEATURE_COUNT = 384


@dataclass(kw_only=True)
class HeadedTask(Task):
    """A task whose network is a backbone, which may be partly frozen, followed by a head.

    A subclass writes `build_head` instead of `build`.
    """

    model: Backbone
    backbone_rate: NonNegativeFloat = 1.0
    freeze_batch_norm: bool = False
    frozen_through: BackboneStage | None = None
    frozen_share: Fraction = 0.0
    cached_views: NonNegativeInt = 0

    @abstractmethod
    def build_head(self, features: BackboneOutputs) -> KerasTensor:
        """Build the head's layers on the backbone's outputs, and return the network's output."""

    def build(self) -> dict[str, keras.Model]:
        """Build the backbone, freeze the chosen layers, and add the task's head."""
        backbone_input = keras.Input(self.input_shape)
        self.backbone = keras.Model(
            backbone_input, self.build_backbone(backbone_input), name="backbone"
        )
        for layer in self._find_layers_to_freeze():
            layer.trainable = False
        self._backbone_variable_ids = {id(variable) for variable in self.backbone.weights}

        self.network_input = keras.Input(self.input_shape)
        self.backbone_outputs = self.backbone(self.network_input)
        output = as_float32(self.build_head(self.backbone_outputs))
        return {"model": keras.Model(self.network_input, output)}

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        """The height, width and channels of the network's input. A dense task takes any size."""
        shape = self.schema.image_shape
        return (None, None, shape[-1]) if self.is_dense else shape

    def build_backbone(self, images: KerasTensor) -> BackboneOutputs:
        """Build the backbone's layers on the images, and return its outputs by name."""
        return self.model.outputs(images)

    def load_pretrained(self) -> None:
        """Load the backbone's pretrained weights, if it has any."""
        self.model.load_pretrained(self.backbone)

    def get_pooling_backbone(self) -> keras.Model | None:
        """Return the backbone, with the mean of its coarsest map if it pools no features itself."""
        if "pooled" in self.backbone_outputs:
            return self.backbone
        coarsest = max(self.backbone_outputs, key=int)  # The maps are keyed by their strides.
        pooled = layers.GlobalAveragePooling2D()(self.backbone_outputs[coarsest])
        return keras.Model(self.network_input, {"pooled": pooled})

    def get_learning_rate_scale(self, variable: keras.Variable) -> float:
        """Return `backbone_rate` for a variable of the backbone, and 1 for any other."""
        return self.backbone_rate if id(variable) in self._backbone_variable_ids else 1.0

    def _find_layers_to_freeze(self) -> list[keras.Layer]:
        """Return the backbone's layers that the settings freeze. A layer may be listed twice."""
        if self.backbone_rate == 0:
            return [self.backbone]

        layers_with_weights = _list_layers_with_weights(self.backbone)
        frozen_count = self.frozen_share * len(layers_with_weights)
        frozen = [layer for index, layer in enumerate(layers_with_weights) if index < frozen_count]

        if self.frozen_through:
            layers_by_stage = group_layers_by_stage(
                self.backbone, self.model.list_stage_starts(self.input_shape)
            )
            for stage in STAGES[: STAGES.index(self.frozen_through) + 1]:
                frozen += layers_by_stage[stage]

        if self.freeze_batch_norm:
            for layer in self.backbone._flatten_layers():
                if isinstance(layer, layers.BatchNormalization):
                    frozen.append(layer)
        return frozen


@dataclass(kw_only=True)
class PooledTask(HeadedTask):
    """A task whose head sees only the backbone's pooled features.

    A batch may hold those features already computed, in its field `features`.
    """

    takes_any_size = True
    averages_across_frames = True
    ends_in_softmax: ClassVar[bool] = False  # whether the outputs are the logits of a softmax

    @cached_property
    def head_model(self) -> keras.Model:
        """The head alone, as a model from pooled features to the network's output."""
        return keras.Model(self.backbone_outputs["pooled"], self.network.output)

    def build_linear_head(
        self, features: BackboneOutputs, units: int, **dense_options: Any
    ) -> KerasTensor:
        """Build dropout and a dense layer on the pooled features, and return the layer's output.

        A linear probe on cached features first standardizes them. Its kernel starts at zero,
        because a few examples would never undo a random start.
        """
        pooled = features["pooled"]
        if self.cached_views:
            self.standardization = layers.BatchNormalization(
                epsilon=1e-12, trainable=False, name=STANDARDIZATION_LAYER
            )
            pooled = self.standardization(pooled)
            dense_options["kernel_initializer"] = "zeros"

        self.output_layer = layers.Dense(units, name=HEAD_PREFIX, **dense_options)
        return self.output_layer(layers.Dropout(self.model.dropout)(pooled))

    @property
    def caches_features(self) -> bool:
        """Whether the frozen backbone's features are computed once and reused in each epoch."""
        return bool(self.cached_views and self.schema.size and self.accepts_precomputed_features)

    @property
    def accepts_precomputed_features(self) -> bool:
        """Whether a batch's pooled features can replace running the backbone.

        The backbone must be frozen. A user's own head or losses may need more than those features,
        so both must be the built-in ones.
        """
        methods = (self.build_head, self.losses)
        is_built_in = all(method.__module__.startswith("pipelines.") for method in methods)
        return self.backbone_rate == 0 and is_built_in

    def build_heatmap_function(self, on_cpu: bool) -> HeatmapFunction:
        """Return a function that computes one image's heatmap for one output."""
        last_feature_map = self.backbone_outputs.get("cam", self.backbone_outputs["map"])
        return trace_heatmap_function(
            self.network, last_feature_map, self.schema, self.ends_in_softmax, on_cpu
        )

    def fit_standardization(self, features: np.ndarray) -> None:
        """Fit the head's standardization to the training split's [examples, count] features.

        One learning rate then suits every backbone. A head that is already fitted is not changed.
        """
        if self.standardization.moving_mean.numpy().any():
            return

        self.standardization.moving_mean.assign(features.mean(axis=0, dtype=np.float64))
        variances = features.var(axis=0, dtype=np.float64)

        # The features that the backbone has learned come first, and then any of a raster's bands.
        band_count = 0
        if "bands" in self.backbone_outputs:
            band_count = self.backbone_outputs["bands"].shape[1]
        learned_count = len(variances) - band_count
        # The learned features share one scale, which gives the same norm however many there are.
        variances[:learned_count] = variances[:learned_count].sum() / REFERENCE_FEATURE_COUNT
        # The bands together get that norm too, or these few features would be lost among the many.
        variances[learned_count:] *= band_count / REFERENCE_FEATURE_COUNT
        self.standardization.moving_variance.assign(np.where(variances > 1e-9, variances, 1))

    def forward(self, batch: Batch, training: bool = False, tta: Views = False) -> tf.Tensor:
        """Return the network's output for a batch, from its precomputed features if possible."""
        if "features" in batch and not tta:
            return self.head_model(batch["features"], training=training)
        if training:
            return self.network(batch["image"], training=True)
        return _predict_with_tta(self.network, batch["image"], tta, self.schema)


def _list_layers_with_weights(model: keras.Model) -> list[keras.Layer]:
    """Return a model's layers that have weights, from the input on, including nested models'."""
    layers_with_weights = []
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            layers_with_weights += _list_layers_with_weights(layer)
        elif layer.weights:
            layers_with_weights.append(layer)
    return layers_with_weights


def _predict_with_tta(
    network: keras.Model, images: tf.Tensor, tta: Views, schema: Schema
) -> tf.Tensor:
    """Return the logits of [batch, height, width, channels] images, averaged over `tta`'s views."""

    def average_with_flip(view: tf.Tensor) -> tf.Tensor:
        """Return the logits, averaged with those of the flipped images if that is allowed."""
        logits = network(view, training=False)
        if not (tta and schema.may_mirror):
            return logits
        flipped_logits = network(tf.reverse(view, [2]), training=False)
        return (logits + flipped_logits) / 2

    if tta is not True:
        return average_with_flip(images)

    shorter_side = min(schema.size) if schema.size else 0
    shift = max(1, shorter_side // 32)
    padded = tf.pad(images, [[0, 0], [shift, shift], [shift, shift], [0, 0]], "SYMMETRIC")
    up_left = padded[:, 2 * shift :, 2 * shift :]
    down_right = padded[:, : -2 * shift, : -2 * shift]
    # The unshifted view counts as much as the two shifted ones together.
    unshifted_part = average_with_flip(images) / 2
    shifted_part = (average_with_flip(up_left) + average_with_flip(down_right)) / 4
    return unshifted_part + shifted_part
