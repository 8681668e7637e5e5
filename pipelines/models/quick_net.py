"""A classifier that learns small images in few epochs, after Jordan's airbench (2024)."""

from dataclasses import dataclass
from typing import Annotated

import keras
import numpy as np
from keras import KerasTensor, layers
from pydantic import Field, PositiveInt

from pipelines.core import UserError
from pipelines.models.backbones import Backbone
from pipelines.models.blocks import batch_norm

# Natural images are nearly uncorrelated in these bases: of neighbouring pixels, and of colours.
SUM_AND_DIFFERENCE = [[1, 1], [1, -1]]
OPPONENT_COLOURS = [[1, 1, 1], [1, 0, -1], [1, -2, 1]]


@dataclass(frozen=True, kw_only=True)
class QuickNet(Backbone):
    """Whitened patches, then stages that each halve the image, then the strongest response."""

    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (32, 96, 128)

    def features(self, images: KerasTensor) -> KerasTensor:
        if any(side and side <= 2 ** len(self.widths) for side in images.shape[1:3]):
            raise UserError(
                f"model.widths has {len(self.widths)} stages, which need images larger than "
                f"{2 ** len(self.widths)} pixels. Give fewer."
            )
        x = _whitened(images)
        for stage, width in enumerate(self.widths):
            x = layers.MaxPooling2D()(_conv(x, f"stage{stage}a", width))
            x = _activated(x, f"stage{stage}a")
            x = _activated(_conv(x, f"stage{stage}b", width), f"stage{stage}b")
        return layers.GlobalMaxPooling2D(keepdims=True)(x)


def _whitened(images: KerasTensor) -> KerasTensor:
    """Fixed filters decorrelate each 2x2 patch, and batch norm evens out their variances."""
    colours = OPPONENT_COLOURS if images.shape[-1] == 3 else [[1]]
    filters = np.einsum("ay,bx,cz->yxzabc", SUM_AND_DIFFERENCE, SUM_AND_DIFFERENCE, colours)
    filters = filters.reshape(2, 2, len(colours), -1)
    filters = np.concatenate([filters, -filters], axis=-1)  # so that the ReLU loses nothing
    fixed = layers.Conv2D(filters.shape[-1], 2, use_bias=False, trainable=False, name="whiten")
    patches = fixed(images)
    fixed.kernel.assign(filters)
    return layers.ReLU()(batch_norm(patches, "whiten", scale=False, center=False))


def _activated(x: KerasTensor, name: str) -> KerasTensor:
    return layers.Activation("silu")(batch_norm(x, name, scale=False))


def _conv(x: KerasTensor, name: str, width: int) -> KerasTensor:
    """Its first filters start out passing their channel on."""
    small = keras.initializers.VarianceScaling(1 / 3, distribution="uniform")
    conv = layers.Conv2D(
        width, 3, padding="same", use_bias=False, kernel_initializer=small, name=name
    )
    convolved, kept = conv(x), range(min(x.shape[-1], width))
    kernel = conv.kernel.numpy()
    kernel[..., kept] = 0
    kernel[1, 1, kept, kept] = 1
    conv.kernel.assign(kernel)
    return convolved
