"""The base classes of backbones, and the convolutional backbones that are trained from scratch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

import keras
from keras import KerasTensor, layers
from pydantic import Field, NonNegativeInt, PositiveInt

from pipelines.core import Fraction
from pipelines.core.raster import Raster
from pipelines.models.blocks import batch_norm, conv, conv_block
from pipelines.models.measuring import measure_feature_maps
from pipelines.models.pyramid import build_feature_pyramid

DEFAULT_IMAGE_SIZE = 224  # This is assumed where batches vary in size.
MAX_SMALL_IMAGE_SIZE = 64  # Up to this size, a ResNet's stem does not downsample.
BackboneOutputs = dict[str, KerasTensor]


@dataclass(frozen=True, kw_only=True)
class Backbone(ABC):
    """Turn images into features. The task applies `dropout` to them, and adds its own head.

    A subclass writes `features`. To pool in another way than by the mean, it overrides `outputs`.
    """

    dropout: Fraction = 0.0

    @abstractmethod
    def features(self, images: KerasTensor) -> KerasTensor:
        """Build the layers, and return the last feature map as [batch, height, width, features]."""

    def outputs(self, images: KerasTensor) -> BackboneOutputs:
        """Build the layers, and return the tensors that a head can use, by name.

        - `map` is the last feature map.
        - `pooled` is [batch, features], and by default the mean of `map`.
        - `cam` is optional. If `pooled` is not computed from `map`, this is the last feature map
          that it is computed from, for heatmaps.
        - `bands` is optional. It has statistics of a raster's bands, which also end `pooled`.
        """
        return pool_by_average(self.features(images))

    def adapt_to_raster(self, raster: Raster | None) -> Self:
        """Return a backbone that accepts this raster's bands. An untrained one accepts any."""
        return self

    def with_files(self, folder: Path) -> Self:
        """Return a backbone that is built from what `save_files` wrote, and so needs no hub."""
        return self

    def save_files(self, folder: Path) -> dict[str, str | None] | None:
        """Save the files that a run needs to build this backbone again.

        Return the published model's name and revision, or None if there is nothing to save.
        """
        return None

    def build_network(self, shape: tuple[int | None, ...]) -> keras.Model:
        """Build a Keras model from images of [height, width, channels] to the last feature map."""
        images = keras.Input(shape)
        return keras.Model(images, self.features(images), name="backbone")

    def build_pyramid(self, images: KerasTensor, coarsest_stride: int) -> BackboneOutputs:
        """Build the layers, and return the last feature map at each stride, for a decoder.

        The keys are the strides as text. By default the strides are measured with a probe image.
        """
        inputs = keras.Input(images.shape[1:])
        body = keras.Model(inputs, self.features(inputs))
        measured_inputs, feature_maps = measure_feature_maps(body)
        encoder = build_feature_pyramid(measured_inputs, feature_maps, coarsest_stride, "encoder")
        return encoder(images)

    def list_stage_starts(self, shape: tuple[int | None, ...]) -> Sequence[str] | None:
        """Return a pattern for the first layer with weights after each downsampling.

        A pattern is a regular expression for the start of the layer's name. If the result is None,
        the stages are measured with a probe image.
        """
        return None

    def load_pretrained(self, network: keras.Model) -> None:
        """Load the published weights, if any, into a network that contains this backbone."""
        load_pretrained_bodies(network)


@dataclass(frozen=True, kw_only=True)
class StagedBackbone(Backbone):
    """A backbone that declares its feature maps and their strides as it builds them."""

    @abstractmethod
    def build_feature_maps(self, images: KerasTensor) -> dict[int, KerasTensor]:
        """Build the layers, and return the last feature map at each stride."""

    @abstractmethod
    def declare_stage_starts(self, shape: tuple[int | None, ...]) -> Sequence[str]:
        """Return a pattern for the first layer of each stage that `build_feature_maps` builds."""

    def features(self, images: KerasTensor) -> KerasTensor:
        """Return the feature map with the largest stride."""
        feature_maps = self.build_feature_maps(images)
        return feature_maps[max(feature_maps)]

    def build_pyramid(self, images: KerasTensor, coarsest_stride: int) -> BackboneOutputs:
        """Return the feature maps up to `coarsest_stride`, for a decoder."""
        if self._overrides_features:
            return super().build_pyramid(images, coarsest_stride)

        inputs = keras.Input(images.shape[1:])
        feature_maps = self.build_feature_maps(inputs)
        encoder = build_feature_pyramid(inputs, feature_maps, coarsest_stride, "encoder")
        return encoder(images)

    def list_stage_starts(self, shape: tuple[int | None, ...]) -> Sequence[str] | None:
        """Return the layer names that start each stage, or None if `features` is overridden."""
        return None if self._overrides_features else self.declare_stage_starts(shape)

    @property
    def _overrides_features(self) -> bool:
        """Whether a user's subclass builds a different network from the one that is declared."""
        return type(self).features is not StagedBackbone.features


def pool_by_average(feature_map: KerasTensor) -> BackboneOutputs:
    """Return a backbone's outputs: the feature map as `map`, and its global average as `pooled`."""
    return {"map": feature_map, "pooled": layers.GlobalAveragePooling2D()(feature_map)}


def load_pretrained_bodies(network: keras.Layer) -> None:
    """Load the published weights of every pretrained body in the network, however deeply nested."""
    for layer in network._flatten_layers():
        load_weights = getattr(layer, "load_pretrained_weights", None)
        if load_weights:
            load_weights()


@dataclass(frozen=True, kw_only=True)
class SmallResNet(StagedBackbone):
    """A small residual network. Each stage downsamples early, which makes it fast on a CPU."""

    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (16, 32, 64, 128)
    blocks: NonNegativeInt = 1
    working_size: PositiveInt = 48

    def build_feature_maps(self, images: KerasTensor) -> dict[int, KerasTensor]:
        """Build the stem and the residual stages, and return their outputs by stride."""
        feature_maps = {}
        x = images
        stride = 1

        stem_halvings = self._count_stem_halvings(images.shape[1:])
        if stem_halvings == 0:
            x = conv_block(x, "stem0", self.widths[0])
        for level in range(stem_halvings):
            x = conv_block(x, f"stem{level}", self.widths[0], stride=2)
            stride *= 2
            feature_maps[stride] = x

        for stage, width in enumerate(self.widths[1:], 1):
            x = conv(x, f"stage{stage}", width)
            feature_maps[stride] = x
            x = layers.MaxPooling2D(padding="same")(x)
            stride *= 2
            x = layers.ReLU()(batch_norm(x, f"stage{stage}"))
            for block in range(self.blocks):
                x = layers.Add()([x, conv_block(x, f"stage{stage}_block{block}", width)])

        feature_maps[stride] = x
        return feature_maps

    def declare_stage_starts(self, shape: tuple[int | None, ...]) -> Sequence[str]:
        """Return a name pattern for the first layer of each stage."""
        stems = [f"stem{level}$" for level in range(self._count_stem_halvings(shape))]
        stages = [f"stage{stage}_norm" for stage in range(1, len(self.widths))]
        return stems + stages

    def _count_stem_halvings(self, shape: tuple[int | None, ...]) -> int:
        """Return how often an image is halved until its shorter side is at most `working_size`."""
        size = _get_shorter_side(shape)
        count = 0
        while size > self.working_size:
            size //= 2
            count += 1
        return count


@dataclass(frozen=True, kw_only=True)
class PlainEncoder(StagedBackbone):
    """The U-Net encoder (Ronneberger et al., 2015): two convolutions a stage, then max pooling."""

    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (8, 16, 32, 64, 128)

    def build_feature_maps(self, images: KerasTensor) -> dict[int, KerasTensor]:
        """Build two convolutions for each stage, and return the stages' outputs by stride."""
        feature_maps = {}
        x = images
        for stage, width in enumerate(self.widths):
            if stage > 0:
                x = layers.MaxPooling2D(padding="same")(x)
            x = conv_block(x, f"stage{stage}a", width)
            x = conv_block(x, f"stage{stage}b", width)
            feature_maps[2**stage] = x
        return feature_maps

    def declare_stage_starts(self, shape: tuple[int | None, ...]) -> Sequence[str]:
        """Return the name of the first layer of each stage."""
        return [f"stage{stage}a" for stage in range(1, len(self.widths))]


@dataclass(frozen=True, kw_only=True)
class ResNet(StagedBackbone):
    """ResNet-18 or ResNet-50 (He et al., 2016).

    For images with a shorter side of 64 pixels or less, the stem does not downsample.
    """

    depth: Literal[18, 50] = 18

    def build_feature_maps(self, images: KerasTensor) -> dict[int, KerasTensor]:
        """Build the stem and the four stages, and return their outputs by stride."""
        feature_maps = {}
        if _get_shorter_side(images.shape[1:]) <= MAX_SMALL_IMAGE_SIZE:
            x = conv_block(images, "stem", 64)
            stride = 1
        else:
            feature_maps[2] = conv_block(images, "stem", 64, kernel=7, stride=2)
            x = layers.MaxPooling2D(3, 2, padding="same")(feature_maps[2])
            stride = 4

        block_counts = (2, 2, 2, 2) if self.depth == 18 else (3, 4, 6, 3)
        for stage, block_count in enumerate(block_counts):
            width = 64 * 2**stage
            for block in range(block_count):
                name = f"stage{stage}_block{block}"
                # A bottleneck block starts with a 1x1 convolution, before it downsamples.
                branch = x if self.depth == 18 else conv_block(x, f"{name}_narrow", width, kernel=1)
                block_stride = 2 if stage > 0 and block == 0 else 1
                if block_stride == 2:
                    feature_maps[stride] = branch
                    stride *= 2
                x = self._finish_block(x, branch, name, width, block_stride)

        feature_maps[stride] = x
        return feature_maps

    def declare_stage_starts(self, shape: tuple[int | None, ...]) -> Sequence[str]:
        """Return a name pattern for the first layer of each stage."""
        strided_layers = [f"stage{stage}_block0_middle" for stage in (1, 2, 3)]
        if _get_shorter_side(shape) <= MAX_SMALL_IMAGE_SIZE:
            return strided_layers
        return ["stage0_", *strided_layers]

    def _finish_block(
        self, shortcut: KerasTensor, branch: KerasTensor, name: str, width: int, stride: int
    ) -> KerasTensor:
        """Apply a residual block's last two convolutions to `branch`, and add the shortcut."""
        branch = conv_block(branch, f"{name}_middle", width, stride=stride)
        if self.depth == 18:
            branch = conv(branch, name, width)
        else:
            branch = conv(branch, name, 4 * width, kernel=1)

        if stride > 1 or shortcut.shape[-1] != branch.shape[-1]:
            shortcut = conv(shortcut, f"{name}_skip", branch.shape[-1], kernel=1, stride=stride)
            shortcut = batch_norm(shortcut, f"{name}_skip")

        # With a gamma of zero, each block starts as the identity.
        branch = batch_norm(branch, name, gamma_initializer="zeros")
        return layers.ReLU()(layers.Add()([shortcut, branch]))


def _get_shorter_side(shape: tuple[int | None, ...]) -> int:
    """Return the smaller of height and width, with DEFAULT_IMAGE_SIZE for one that is unknown."""
    return int(min(size or DEFAULT_IMAGE_SIZE for size in shape[:2]))
