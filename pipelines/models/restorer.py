"""A fully convolutional net that adds a correction to its input."""

from dataclasses import dataclass

import keras
from keras import layers
from pydantic import PositiveInt

from pipelines.models.blocks import as_float32


@dataclass(frozen=True, kw_only=True)
class Restorer:
    width: PositiveInt = 24
    blocks: PositiveInt = 3

    def network(self, channels: int, span: float) -> keras.Model:
        """`span` is the distance from black to white in the normalized images."""
        images = keras.Input((None, None, channels))
        x = layers.Conv2D(self.width, 7, padding="same")(layers.Rescaling(4 / span)(images))
        for _ in range(self.blocks):
            branch = layers.Conv2D(self.width, 3, padding="same", activation="relu")(x)
            x = layers.Add()([x, layers.Conv2D(self.width, 3, padding="same")(branch)])
        # It starts as the identity, which is the baseline.
        correction = layers.Conv2D(channels, 5, padding="same", kernel_initializer="zeros")(x)
        correction = layers.Rescaling(span / 4, dtype="float32")(as_float32(correction))
        return keras.Model(images, layers.Add(dtype="float32")([images, correction]))
