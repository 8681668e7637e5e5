"""A style-conditioned U-Net, and the PatchGAN that judges it."""

from dataclasses import dataclass

import keras
from keras import KerasTensor, layers
from pydantic import PositiveInt

from pipelines.core import Size
from pipelines.models.blocks import as_float32, batch_norm, conv, conv_block, doubled, leaky_stages

PER_STYLE = "per_style"  # layers named so have a row for each style


@dataclass(frozen=True, kw_only=True)
class StyleUNet:
    width: PositiveInt = 8
    embedding: PositiveInt = 32

    def generator(self, size: Size, channels: int, styles: int, black: float) -> keras.Model:
        source = keras.Input((*size, channels), name="source")
        style = keras.Input((styles,), name="style")
        code = layers.Dense(self.embedding, use_bias=False, name=f"{PER_STYLE}_embedding")(style)
        skips = [conv_block(source, "down0", self.width, 4, stride=2)]
        while min(skips[-1].shape[1:3]) > 4:
            width = self.width << min(len(skips), 3)
            skips.append(conv_block(skips[-1], f"down{len(skips)}", width, 4, stride=2))
        x = skips.pop()
        x = _styled(conv(x, "middle", x.shape[-1]), "middle", code)
        for level, skip in reversed(list(enumerate(skips))):
            up, merge, width = f"up{level}", f"merge{level}", skip.shape[-1]
            x = _styled(doubled(x, up, width, skip.shape[1:3]), up, code)
            x = _styled(conv(layers.Concatenate()([x, skip]), merge, width), merge, code)
        # Both start as the blank page, which is most of the answer.
        blank = {
            "kernel_initializer": "zeros",
            "bias_initializer": keras.initializers.Constant(black),
        }
        outputs = {
            name: as_float32(doubled(x, name, channels, size, use_bias=True, **blank))
            for name in ("skeleton", "glyph")
        }
        return keras.Model({"source": source, "style": style}, outputs, name="generator")

    def discriminator(self, size: Size, channels: int, styles: int) -> keras.Model:
        pair = keras.Input((*size, 2 * channels))
        x = leaky_stages(pair, [self.width << level for level in range(3)])
        patches = layers.Conv2D(1, 4, padding="same", name="patches")(x)
        style = layers.Dense(styles, name=f"{PER_STYLE}_head")(layers.GlobalAveragePooling2D()(x))
        outputs = {"patches": as_float32(patches), "style": as_float32(style)}
        return keras.Model(pair, outputs, name="discriminator")


def _styled(x: KerasTensor, name: str, code: KerasTensor) -> KerasTensor:
    """The style scales and shifts each feature."""
    width = x.shape[-1]
    scale, shift = (
        layers.Reshape((1, 1, width))(layers.Dense(width, bias_initializer=start, name=own)(code))
        for own, start in ((f"{name}_scale", "ones"), (f"{name}_shift", "zeros"))
    )
    return layers.ReLU()(layers.Add()([layers.Multiply()([batch_norm(x, name), scale]), shift]))
