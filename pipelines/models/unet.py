"""A U-Net that is conditioned on a style, and its PatchGAN discriminator."""

from dataclasses import dataclass

import keras
from keras import KerasTensor, layers
from pydantic import PositiveInt

from pipelines.core import Size
from pipelines.models.blocks import (
    apply_discriminator_stages,
    as_float32,
    batch_norm,
    conv,
    conv_block,
    upsample,
)

PER_STYLE_PREFIX = "per_style"  # A layer whose name starts with this has weights for each style.


@dataclass(frozen=True, kw_only=True)
class StyleUNet:
    """A U-Net that redraws a glyph in a chosen style, with a PatchGAN discriminator."""

    width: PositiveInt = 8
    embedding: PositiveInt = 32

    def build_generator(
        self, size: Size, channels: int, style_count: int, black: float
    ) -> keras.Model:
        """Build the network from `source` and a one-hot `style` to `skeleton` and `glyph` images.

        `black` is the value of a black pixel in the normalized images.
        """
        source = keras.Input((*size, channels), name="source")
        style = keras.Input((style_count,), name="style")
        embed = layers.Dense(self.embedding, use_bias=False, name=f"{PER_STYLE_PREFIX}_embedding")
        embedding = embed(style)

        skips = [conv_block(source, "down0", self.width, kernel=4, stride=2)]
        while min(skips[-1].shape[1:3]) > 4:
            level = len(skips)
            width = self.width * 2 ** min(level, 3)
            skips.append(conv_block(skips[-1], f"down{level}", width, kernel=4, stride=2))

        x = skips.pop()
        x = conv(x, "middle", x.shape[-1])
        x = _apply_style(x, "middle", embedding)

        for level, skip in reversed(list(enumerate(skips))):
            width = skip.shape[-1]
            x = upsample(x, f"up{level}", width, skip.shape[1:3])
            x = _apply_style(x, f"up{level}", embedding)
            x = conv(layers.Concatenate()([x, skip]), f"merge{level}", width)
            x = _apply_style(x, f"merge{level}", embedding)

        # Both outputs start as a blank image, which is already right for most pixels.
        blank_initializers = {
            "kernel_initializer": "zeros",
            "bias_initializer": keras.initializers.Constant(black),
        }
        outputs = {
            name: as_float32(upsample(x, name, channels, size, use_bias=True, **blank_initializers))
            for name in ("skeleton", "glyph")
        }
        return keras.Model({"source": source, "style": style}, outputs, name="generator")

    def build_discriminator(self, size: Size, channels: int, style_count: int) -> keras.Model:
        """Build the network from two images, joined along the channels, to two sets of logits.

        `patches` says whether each patch is real, and `style` classifies the style.
        """
        image_pair = keras.Input((*size, 2 * channels))
        x = apply_discriminator_stages(image_pair, [self.width, 2 * self.width, 4 * self.width])
        patch_logits = layers.Conv2D(1, 4, padding="same", name="patches")(x)
        pooled = layers.GlobalAveragePooling2D()(x)
        style_logits = layers.Dense(style_count, name=f"{PER_STYLE_PREFIX}_head")(pooled)

        outputs = {"patches": as_float32(patch_logits), "style": as_float32(style_logits)}
        return keras.Model(image_pair, outputs, name="discriminator")


def _apply_style(x: KerasTensor, name: str, embedding: KerasTensor) -> KerasTensor:
    """Apply batch norm, scale and shift each channel by the style's embedding, and apply ReLU."""
    width = x.shape[-1]
    scale = layers.Dense(width, bias_initializer="ones", name=f"{name}_scale")(embedding)
    scale = layers.Reshape((1, 1, width))(scale)
    shift = layers.Dense(width, bias_initializer="zeros", name=f"{name}_shift")(embedding)
    shift = layers.Reshape((1, 1, width))(shift)

    x = layers.Multiply()([batch_norm(x, name), scale])
    x = layers.Add()([x, shift])
    return layers.ReLU()(x)
