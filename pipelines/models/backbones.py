"""Residual nets that turn images of any size into a map of features."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Literal

import keras
from keras import KerasTensor, layers
from pydantic import Field, NonNegativeInt, PositiveInt

from pipelines.models.blocks import batch_norm, conv, conv_block
from pipelines.settings import Fraction

USUAL_SIDE = 224  # assumed where batches vary in size


@dataclass(frozen=True, kw_only=True)
class Backbone(ABC):
    """The task adds a head to it, after `dropout`."""

    dropout: Fraction = 0.0

    @abstractmethod
    def features(self, images: KerasTensor) -> KerasTensor:
        """[batch, height, width, features]"""

    def network(self, shape: tuple[int | None, ...]) -> keras.Model:
        images = keras.Input(shape)
        return keras.Model(images, self.features(images), name="backbone")

    def load_pretrained(self, network: keras.Model) -> None:  # noqa: B027
        """Called for a new run only, so that a saved one needs no download."""


@dataclass(frozen=True, kw_only=True)
class SmallResNet(Backbone):
    """Each stage halves the image early, which is what makes it quick on a CPU."""

    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (16, 32, 64, 128)
    blocks: NonNegativeInt = 1
    working_size: PositiveInt = 48

    def features(self, images: KerasTensor) -> KerasTensor:
        x, side = images, _shorter_side(images)
        while side > self.working_size:
            x, side = conv_block(x, self.widths[0], stride=2), side // 2
        if x is images:
            x = conv_block(x, self.widths[0])
        for width in self.widths[1:]:
            x = layers.ReLU()(batch_norm(layers.MaxPooling2D(padding="same")(conv(x, width))))
            for _ in range(self.blocks):
                x = layers.Add()([x, conv_block(x, width)])
        return x


@dataclass(frozen=True, kw_only=True)
class ResNet(Backbone):
    """He et al., 2016. Images of 64 pixels or less skip the stem's downsampling."""

    depth: Literal[18, 50] = 18

    def features(self, images: KerasTensor) -> KerasTensor:
        if _shorter_side(images) <= 64:
            x = conv_block(images, 64)
        else:
            x = layers.MaxPooling2D(3, 2, padding="same")(conv_block(images, 64, 7, stride=2))
        for stage, blocks in enumerate((2, 2, 2, 2) if self.depth == 18 else (3, 4, 6, 3)):
            for block in range(blocks):
                x = self._block(x, 64 << stage, stride=2 if stage and not block else 1)
        return x

    def _block(self, x: KerasTensor, width: int, stride: int) -> KerasTensor:
        if self.depth == 18:
            branch = conv(conv_block(x, width, stride=stride), width)
        else:
            branch = conv(conv_block(conv_block(x, width, 1), width, stride=stride), 4 * width, 1)
        if stride > 1 or x.shape[-1] != branch.shape[-1]:
            x = batch_norm(conv(x, branch.shape[-1], 1, stride))
        # Each block starts as the identity.
        return layers.ReLU()(layers.Add()([x, batch_norm(branch, gamma_initializer="zeros")]))


def _shorter_side(images: KerasTensor) -> int:
    return int(min(side or USUAL_SIDE for side in images.shape[1:3]))
