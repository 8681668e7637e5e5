"""A style-conditioned U-Net, and the PatchGAN that judges it."""

from dataclasses import dataclass

import keras
from keras import KerasTensor, layers
from pydantic import PositiveInt

from pipelines.models.blocks import PER_STYLE, as_float32, batch_norm, conv, conv_block, doubled
from pipelines.schema import Size


@dataclass(frozen=True, kw_only=True)
class StyleUNet:
    width: PositiveInt = 16
    embedding: PositiveInt = 32

    def generator(self, size: Size, channels: int, styles: int, black: float) -> keras.Model:
        source = keras.Input((*size, channels), name="source")
        style = keras.Input((styles,), name="style")
        code = layers.Dense(self.embedding, use_bias=False, name=f"{PER_STYLE}_embedding")(style)
        skips = [conv_block(source, self.width, 4, stride=2)]
        while min(skips[-1].shape[1:3]) > 4:
            skips.append(conv_block(skips[-1], self.width << min(len(skips), 3), 4, stride=2))
        x = skips.pop()
        x = _styled(conv(x, x.shape[-1]), code)
        for skip in reversed(skips):
            x = _styled(doubled(x, skip.shape[-1], skip.shape[1:3]), code)
            x = _styled(conv(layers.Concatenate()([x, skip]), skip.shape[-1]), code)
        # Both start as the blank page, which is most of the answer.
        blank = {
            "kernel_initializer": "zeros",
            "bias_initializer": keras.initializers.Constant(black),
        }
        skeleton, glyph = (doubled(x, channels, size, use_bias=True, **blank) for _ in range(2))
        outputs = {"skeleton": as_float32(skeleton), "glyph": as_float32(glyph)}
        return keras.Model({"source": source, "style": style}, outputs, name="generator")

    def discriminator(self, size: Size, channels: int, styles: int) -> keras.Model:
        pair = keras.Input((*size, 2 * channels))
        x = layers.LeakyReLU(0.2)(layers.Conv2D(self.width, 4, 2, padding="same")(pair))
        for level in (1, 2):
            x = layers.LeakyReLU(0.2)(batch_norm(conv(x, self.width << level, 4, stride=2)))
        patches = layers.Conv2D(1, 4, padding="same")(x)
        style = layers.Dense(styles, name=f"{PER_STYLE}_head")(layers.GlobalAveragePooling2D()(x))
        outputs = {"patches": as_float32(patches), "style": as_float32(style)}
        return keras.Model(pair, outputs, name="discriminator")


def _styled(x: KerasTensor, code: KerasTensor) -> KerasTensor:
    """The style scales and shifts each feature."""
    width = x.shape[-1]
    scale, shift = (
        layers.Reshape((1, 1, width))(layers.Dense(width, bias_initializer=start)(code))
        for start in ("ones", "zeros")
    )
    return layers.ReLU()(layers.Add()([layers.Multiply()([batch_norm(x), scale]), shift]))
