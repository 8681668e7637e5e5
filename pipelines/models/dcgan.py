"""A generator and a discriminator in the style of DCGAN (Radford et al., 2016)."""

import math
from dataclasses import dataclass

import keras
from keras import layers
from pydantic import PositiveInt

from pipelines.core import Size
from pipelines.models.blocks import (
    HEAD_PREFIX,
    apply_discriminator_stages,
    as_float32,
    batch_norm,
    upsample,
)


@dataclass(frozen=True, kw_only=True)
class DCGAN:
    """A DCGAN generator and discriminator, whose depth follows the image size.

    For a conditional GAN, both networks also take a `condition` vector.
    """

    width: PositiveInt = 24
    noise: PositiveInt = 128

    def build_generator(self, size: Size, channels: int, condition_length: int) -> keras.Model:
        """Build the network from `noise`, and `condition` if any, to images from -1 to 1."""
        sizes = _list_level_sizes(size)
        coarsest_level = len(sizes) - 1
        stem_shape = (*sizes[-1], self._compute_width(coarsest_level))

        inputs = {"noise": keras.Input((self.noise,), name="noise")}
        x = layers.Dense(math.prod(stem_shape), use_bias=False, name="stem")(inputs["noise"])
        if condition_length:
            inputs["condition"] = keras.Input((condition_length,), name="condition")
            embed = layers.Dense(
                math.prod(stem_shape), use_bias=False, name=f"{HEAD_PREFIX}_condition"
            )
            # The condition has only a few ones, which the many noise values would drown out.
            amplify = layers.Rescaling(math.sqrt(self.noise) / 2)
            x = layers.Add()([x, amplify(embed(inputs["condition"]))])
        x = layers.ReLU()(batch_norm(layers.Reshape(stem_shape)(x), "stem"))

        for level in range(coarsest_level - 1, 0, -1):
            x = upsample(x, f"up{level}", self._compute_width(level), sizes[level])
            x = layers.ReLU()(batch_norm(x, f"up{level}"))
        images = layers.Activation("tanh")(upsample(x, "pixels", channels, size, use_bias=True))
        return keras.Model(inputs, as_float32(images), name="generator")

    def build_discriminator(self, size: Size, channels: int, condition_length: int) -> keras.Model:
        """Build the network from `image`, and `condition` if any, to one logit for being real."""
        level_count = len(_list_level_sizes(size))
        widths = [self._compute_width(level) for level in range(1, level_count)]

        inputs = {"image": keras.Input((*size, channels), name="image")}
        x = apply_discriminator_stages(inputs["image"], widths)
        logit = layers.Dense(1, name="logit")(layers.Flatten()(x))
        if condition_length:
            # The condition enters by projection (Miyato and Koyama, 2018).
            inputs["condition"] = keras.Input((condition_length,), name="condition")
            embed = layers.Dense(x.shape[-1], use_bias=False, name=f"{HEAD_PREFIX}_condition")
            pooled = layers.GlobalAveragePooling2D()(x)
            projection = layers.Dot(1)([pooled, embed(inputs["condition"])])
            logit = layers.Add()([logit, projection])
        return keras.Model(inputs, as_float32(logit), name="discriminator")

    def _compute_width(self, level: int) -> int:
        """Return a level's channels: `width` at level 1, doubling up to 8 times `width`."""
        return self.width << min(level - 1, 3)


def _list_level_sizes(size: Size) -> list[Size]:
    """Return the image size and its halves, until the shorter side is under 8 pixels."""
    height, width = size
    halvings = max(1, int(math.log2(min(size) / 4)))
    return [
        (math.ceil(height / 2**level), math.ceil(width / 2**level)) for level in range(halvings + 1)
    ]
