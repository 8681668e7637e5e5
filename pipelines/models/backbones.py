"""What a backbone is, and residual nets that are trained from scratch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import keras
from keras import KerasTensor, layers
from pydantic import Field, NonNegativeInt, PositiveInt

from pipelines.core import Fraction
from pipelines.core.raster import Raster
from pipelines.models.blocks import batch_norm, conv, conv_block
from pipelines.models.pyramid import feature_pyramid

USUAL_SIDE = 224  # assumed where batches vary in size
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

    def network(self, shape: tuple[int | None, ...]) -> keras.Model:
        images = keras.Input(shape)
        return keras.Model(images, self.features(images), name="backbone")

    def pyramid(self, images: KerasTensor, coarsest: int) -> Outputs:
        """For a decoder: the last map at each stride."""
        own = keras.Input(images.shape[1:])
        body = keras.Model(own, self.features(own), name="encoder")
        return feature_pyramid(body, coarsest)(images)

    def load_pretrained(self, network: keras.Model) -> None:
        load_pretrained_bodies(network)


def averaged(features: KerasTensor) -> Outputs:
    return {"map": features, "pooled": layers.GlobalAveragePooling2D()(features)}


def load_pretrained_bodies(network: keras.Layer) -> None:
    """A pretrained body knows how to fetch its weights, wherever a task has put it."""
    for layer in network._flatten_layers():
        if load := getattr(layer, "load_pretrained_weights", None):
            load()


@dataclass(frozen=True, kw_only=True)
class SmallResNet(Backbone):
    """Each stage halves the image early, which is what makes it quick on a CPU."""

    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (16, 32, 64, 128)
    blocks: NonNegativeInt = 1
    working_size: PositiveInt = 48

    def features(self, images: KerasTensor) -> KerasTensor:
        x, side, level = images, _shorter_side(images), 0
        while side >> level > self.working_size:
            x, level = conv_block(x, f"stem{level}", self.widths[0], stride=2), level + 1
        if x is images:
            x = conv_block(x, "stem0", self.widths[0])
        for stage, width in enumerate(self.widths[1:], 1):
            pooled = layers.MaxPooling2D(padding="same")(conv(x, f"stage{stage}", width))
            x = layers.ReLU()(batch_norm(pooled, f"stage{stage}"))
            for block in range(self.blocks):
                x = layers.Add()([x, conv_block(x, f"stage{stage}_block{block}", width)])
        return x


@dataclass(frozen=True, kw_only=True)
class PlainEncoder(Backbone):
    """U-Net's (Ronneberger et al., 2015): two convolutions a stage, with pooling in between."""

    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (8, 16, 32, 64, 128)

    def features(self, images: KerasTensor) -> KerasTensor:
        x = images
        for stage, width in enumerate(self.widths):
            x = layers.MaxPooling2D(padding="same")(x) if stage else x
            x = conv_block(conv_block(x, f"stage{stage}a", width), f"stage{stage}b", width)
        return x


@dataclass(frozen=True, kw_only=True)
class ResNet(Backbone):
    """He et al., 2016. Images of 64 pixels or less skip the stem's downsampling."""

    depth: Literal[18, 50] = 18

    def features(self, images: KerasTensor) -> KerasTensor:
        if _shorter_side(images) <= 64:
            x = conv_block(images, "stem", 64)
        else:
            x = layers.MaxPooling2D(3, 2, padding="same")(conv_block(images, "stem", 64, 7, 2))
        for stage, blocks in enumerate((2, 2, 2, 2) if self.depth == 18 else (3, 4, 6, 3)):
            for block in range(blocks):
                stride = 2 if stage and not block else 1
                x = self._block(x, f"stage{stage}_block{block}", 64 << stage, stride)
        return x

    def _block(self, x: KerasTensor, name: str, width: int, stride: int) -> KerasTensor:
        narrow = x if self.depth == 18 else conv_block(x, f"{name}_narrow", width, 1)
        branch = conv_block(narrow, f"{name}_middle", width, stride=stride)
        branch = conv(branch, name, width) if self.depth == 18 else conv(branch, name, 4 * width, 1)
        if stride > 1 or x.shape[-1] != branch.shape[-1]:
            x = batch_norm(conv(x, f"{name}_skip", branch.shape[-1], 1, stride), f"{name}_skip")
        # Each block starts as the identity.
        return layers.ReLU()(layers.Add()([x, batch_norm(branch, name, gamma_initializer="zeros")]))


def _shorter_side(images: KerasTensor) -> int:
    return int(min(side or USUAL_SIDE for side in images.shape[1:3]))
