"""A DCGAN-style pair (Radford et al., 2016), as deep as the image size calls for."""

import math
from dataclasses import dataclass

import keras
from keras import layers
from pydantic import PositiveInt

from pipelines.core import Size
from pipelines.models.blocks import HEAD, as_float32, batch_norm, doubled, leaky_stages


@dataclass(frozen=True, kw_only=True)
class DCGAN:
    """With `conditions` above 0, both networks also take a vector of that length."""

    width: PositiveInt = 24
    noise: PositiveInt = 128

    def generator(self, size: Size, channels: int, conditions: int) -> keras.Model:
        sizes = _pyramid(size)
        levels = len(sizes) - 1
        shape = (*sizes[-1], self._width(levels))
        inputs = {"noise": keras.Input((self.noise,), name="noise")}
        x = layers.Dense(math.prod(shape), use_bias=False, name="stem")(inputs["noise"])
        if conditions:
            inputs["condition"] = keras.Input((conditions,), name="condition")
            embed = layers.Dense(math.prod(shape), use_bias=False, name=f"{HEAD}_condition")
            # The noise has many values, and would drown a few ones.
            gain = layers.Rescaling(math.sqrt(self.noise) / 2)
            x = layers.Add()([x, gain(embed(inputs["condition"]))])
        x = layers.ReLU()(batch_norm(layers.Reshape(shape)(x), "stem"))
        for level in range(levels - 1, 0, -1):
            x = doubled(x, f"up{level}", self._width(level), sizes[level])
            x = layers.ReLU()(batch_norm(x, f"up{level}"))
        images = layers.Activation("tanh")(doubled(x, "pixels", channels, size, use_bias=True))
        return keras.Model(inputs, as_float32(images), name="generator")

    def discriminator(self, size: Size, channels: int, conditions: int) -> keras.Model:
        inputs = {"image": keras.Input((*size, channels), name="image")}
        x = leaky_stages(inputs["image"], [self._width(i) for i in range(1, len(_pyramid(size)))])
        logit = layers.Dense(1, name="logit")(layers.Flatten()(x))
        if conditions:  # by projection (Miyato and Koyama, 2018)
            inputs["condition"] = keras.Input((conditions,), name="condition")
            embed = layers.Dense(x.shape[-1], use_bias=False, name=f"{HEAD}_condition")
            pooled = layers.GlobalAveragePooling2D()(x)
            logit = layers.Add()([logit, layers.Dot(1)([pooled, embed(inputs["condition"])])])
        return keras.Model(inputs, as_float32(logit), name="discriminator")

    def _width(self, level: int) -> int:
        return self.width << min(level - 1, 3)


def _pyramid(size: Size) -> list[Size]:
    """The size, halved again and again until the shorter side is under 8."""
    levels = max(1, int(math.log2(min(size) / 4)))
    return [(math.ceil(size[0] / 2**i), math.ceil(size[1] / 2**i)) for i in range(levels + 1)]
