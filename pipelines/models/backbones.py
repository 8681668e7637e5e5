"""What a backbone is, and residual nets that are trained from scratch."""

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
from pipelines.models.measuring import measure_maps
from pipelines.models.pyramid import feature_pyramid

USUAL_SIDE = 224  # assumed where batches vary in size
SMALL_SIDE = 64  # up to which a ResNet's stem does not downsample
Outputs = dict[str, KerasTensor]


@dataclass(frozen=True, kw_only=True)
class Backbone(ABC):
    """The task adds a head to it, after `dropout`."""

    dropout: Fraction = 0.0

    @abstractmethod
    def features(self, images: KerasTensor) -> KerasTensor:
        """[batch, height, width, features]"""

    def outputs(self, images: KerasTensor) -> Outputs:
        """The last `map`, and `pooled`, of [batch, features].

        Where that does not come from the map, `cam` is the last one that it does come from.
        `bands` is the end of `pooled` that tells of a raster's own values, if any does.
        """
        return averaged(self.features(images))

    def for_raster(self, raster: Raster | None) -> Self:
        """One that takes these bands. A network that starts at random takes any."""
        return self

    def with_files(self, folder: Path) -> Self:
        """Return one that is built from what `save_files` wrote, and so needs no hub."""
        return self

    def save_files(self, folder: Path) -> dict[str, str | None] | None:
        """Save what a run needs to build it again. Return its name and revision, if it has any."""
        return None

    def network(self, shape: tuple[int | None, ...]) -> keras.Model:
        images = keras.Input(shape)
        return keras.Model(images, self.features(images), name="backbone")

    def pyramid(self, images: KerasTensor, coarsest: int) -> Outputs:
        """Return the last map at each stride, for a decoder. By default they are measured."""
        own = keras.Input(images.shape[1:])
        body = keras.Model(own, self.features(own))
        return feature_pyramid(*measure_maps(body), coarsest, "encoder")(images)

    def stage_starts(self, shape: tuple[int | None, ...]) -> Sequence[str] | None:
        """Return how the name of the first layer with weights begins, after each halving.

        They are regular expressions. With None, the stages are measured.
        """
        return None

    def load_pretrained(self, network: keras.Model) -> None:
        load_pretrained_bodies(network)


@dataclass(frozen=True, kw_only=True)
class StagedBackbone(Backbone):
    """A backbone that declares its maps and their strides as it builds them."""

    @abstractmethod
    def maps(self, images: KerasTensor) -> dict[int, KerasTensor]:
        """Return the last map at each stride."""

    def features(self, images: KerasTensor) -> KerasTensor:
        maps = self.maps(images)
        return maps[max(maps)]

    def pyramid(self, images: KerasTensor, coarsest: int) -> Outputs:
        if self._has_other_features:
            return super().pyramid(images, coarsest)
        own = keras.Input(images.shape[1:])
        return feature_pyramid(own, self.maps(own), coarsest, "encoder")(images)

    def stage_starts(self, shape: tuple[int | None, ...]) -> Sequence[str] | None:
        return None if self._has_other_features else self.first_layers(shape)

    @abstractmethod
    def first_layers(self, shape: tuple[int | None, ...]) -> Sequence[str]:
        """Return the `stage_starts` of the network that `maps` builds."""

    @property
    def _has_other_features(self) -> bool:
        """Whether a user's subclass builds another network than the one declared here."""
        return type(self).features is not StagedBackbone.features


def averaged(features: KerasTensor) -> Outputs:
    return {"map": features, "pooled": layers.GlobalAveragePooling2D()(features)}


def load_pretrained_bodies(network: keras.Layer) -> None:
    """A pretrained body knows how to fetch its weights, wherever a task has put it."""
    for layer in network._flatten_layers():
        if load := getattr(layer, "load_pretrained_weights", None):
            load()


@dataclass(frozen=True, kw_only=True)
class SmallResNet(StagedBackbone):
    """Each stage halves the image early, which is what makes it quick on a CPU."""

    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (16, 32, 64, 128)
    blocks: NonNegativeInt = 1
    working_size: PositiveInt = 48

    def maps(self, images: KerasTensor) -> dict[int, KerasTensor]:
        x, stride, maps = images, 1, {}
        for level in range(self._stem_halvings(images.shape[1:])):
            stride *= 2
            x = maps[stride] = conv_block(x, f"stem{level}", self.widths[0], stride=2)
        if x is images:
            x = conv_block(x, "stem0", self.widths[0])
        for stage, width in enumerate(self.widths[1:], 1):
            maps[stride] = conv(x, f"stage{stage}", width)
            pooled, stride = layers.MaxPooling2D(padding="same")(maps[stride]), 2 * stride
            x = layers.ReLU()(batch_norm(pooled, f"stage{stage}"))
            for block in range(self.blocks):
                x = layers.Add()([x, conv_block(x, f"stage{stage}_block{block}", width)])
        return maps | {stride: x}

    def first_layers(self, shape: tuple[int | None, ...]) -> Sequence[str]:
        stems = [f"stem{level}$" for level in range(self._stem_halvings(shape))]
        return [*stems, *(f"stage{stage}_norm" for stage in range(1, len(self.widths)))]

    def _stem_halvings(self, shape: tuple[int | None, ...]) -> int:
        count = 0
        while _shorter_side(shape) >> count > self.working_size:
            count += 1
        return count


@dataclass(frozen=True, kw_only=True)
class PlainEncoder(StagedBackbone):
    """U-Net's (Ronneberger et al., 2015): two convolutions a stage, with pooling in between."""

    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (8, 16, 32, 64, 128)

    def maps(self, images: KerasTensor) -> dict[int, KerasTensor]:
        x, maps = images, {}
        for stage, width in enumerate(self.widths):
            x = layers.MaxPooling2D(padding="same")(x) if stage else x
            x = conv_block(conv_block(x, f"stage{stage}a", width), f"stage{stage}b", width)
            maps[1 << stage] = x
        return maps

    def first_layers(self, shape: tuple[int | None, ...]) -> Sequence[str]:
        return [f"stage{stage}a" for stage in range(1, len(self.widths))]


@dataclass(frozen=True, kw_only=True)
class ResNet(StagedBackbone):
    """He et al., 2016. Images of 64 pixels or less skip the stem's downsampling."""

    depth: Literal[18, 50] = 18

    def maps(self, images: KerasTensor) -> dict[int, KerasTensor]:
        if _shorter_side(images.shape[1:]) <= SMALL_SIDE:
            x, stride, maps = conv_block(images, "stem", 64), 1, {}
        else:
            stride, maps = 4, {2: conv_block(images, "stem", 64, 7, 2)}
            x = layers.MaxPooling2D(3, 2, padding="same")(maps[2])
        for stage, blocks in enumerate((2, 2, 2, 2) if self.depth == 18 else (3, 4, 6, 3)):
            for block in range(blocks):
                name, width, halves = f"stage{stage}_block{block}", 64 << stage, stage and not block
                narrow = x if self.depth == 18 else conv_block(x, f"{name}_narrow", width, 1)
                if halves:
                    maps[stride], stride = narrow, 2 * stride
                x = self._block(x, narrow, name, width, 2 if halves else 1)
        return maps | {stride: x}

    def first_layers(self, shape: tuple[int | None, ...]) -> Sequence[str]:
        halvings = [f"stage{stage}_block0_middle" for stage in (1, 2, 3)]
        return halvings if _shorter_side(shape) <= SMALL_SIDE else ["stage0_", *halvings]

    def _block(
        self, x: KerasTensor, narrow: KerasTensor, name: str, width: int, stride: int
    ) -> KerasTensor:
        branch = conv_block(narrow, f"{name}_middle", width, stride=stride)
        branch = conv(branch, name, width) if self.depth == 18 else conv(branch, name, 4 * width, 1)
        if stride > 1 or x.shape[-1] != branch.shape[-1]:
            x = batch_norm(conv(x, f"{name}_skip", branch.shape[-1], 1, stride), f"{name}_skip")
        # Each block starts as the identity.
        return layers.ReLU()(layers.Add()([x, batch_norm(branch, name, gamma_initializer="zeros")]))


def _shorter_side(shape: tuple[int | None, ...]) -> int:
    return int(min(side or USUAL_SIDE for side in shape[:2]))
