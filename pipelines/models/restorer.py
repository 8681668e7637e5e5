"""A fully convolutional net that adds a correction to its input."""

from dataclasses import dataclass
from functools import partial

import keras
from keras import layers
from pydantic import PositiveInt

from pipelines.models.blocks import as_float32


@dataclass(frozen=True, kw_only=True)
class Restorer:
    """It works at half the size, which sees further for less. So the sides must be even."""

    width: PositiveInt = 32
    blocks: PositiveInt = 3

    def network(self, channels: int, span: float) -> keras.Model:
        """`span` is the distance from black to white in the normalized images."""
        images = keras.Input((None, None, channels))
        conv = partial(layers.Conv2D, self.width, padding="same")
        x = conv(4, 2, name="stem")(layers.Rescaling(4 / span)(images))
        for block in range(self.blocks):
            branch = conv(3, activation="relu", name=f"block{block}a")(x)
            x = layers.Add()([x, conv(3, name=f"block{block}b")(branch)])
        # It starts as the identity, which is the baseline.
        x = layers.Conv2DTranspose(channels, 6, 2, "same", kernel_initializer="zeros", name="up")(x)
        correction = layers.Rescaling(span / 4, dtype="float32")(as_float32(x))
        return keras.Model(images, layers.Add(dtype="float32")([images, correction]))
