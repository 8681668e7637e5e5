"""A classifier that learns small images in few epochs, after Jordan's airbench (2024)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import keras
import numpy as np
from keras import KerasTensor, layers
from pydantic import Field, PositiveInt

from pipelines.core import UserError
from pipelines.models.backbones import Backbone, Outputs
from pipelines.models.blocks import batch_norm

# Natural images are nearly uncorrelated in these bases: of neighbouring pixels, and of colours.
SUM_AND_DIFFERENCE = [[1, 1], [1, -1]]
OPPONENT_COLOURS = [[1, 1, 1], [1, 0, -1], [1, -2, 1]]


@dataclass(frozen=True, kw_only=True)
class QuickNet(Backbone):
    """Whitened patches, then stages that each halve the image, then the strongest response."""

    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (32, 96, 128)

    def features(self, images: KerasTensor) -> KerasTensor:
        return layers.Reshape((1, 1, -1))(self.outputs(images)["pooled"])

    def outputs(self, images: KerasTensor) -> Outputs:
        if any(side and side <= 2 ** len(self.widths) for side in images.shape[1:3]):
            raise UserError(
                f"model.widths has {len(self.widths)} stages, which need images larger than "
                f"{2 ** len(self.widths)} pixels. Give fewer."
            )
        x = self._stem(_whitened(images))
        for stage, width in enumerate(self.widths):
            x = layers.MaxPooling2D()(_conv(x, f"stage{stage}a", width))
            x = self._activated(x, f"stage{stage}a")
            x = self._activated(_conv(x, f"stage{stage}b", width), f"stage{stage}b")
        return {"map": x, "pooled": self._scaled(layers.GlobalMaxPooling2D()(x))}

    def stage_starts(self, shape: tuple[int | None, ...]) -> Sequence[str]:
        return [f"stage{stage}a_norm" for stage in range(len(self.widths))]

    def _scaled(self, strongest: KerasTensor) -> KerasTensor:
        return strongest

    def _stem(self, patches: KerasTensor) -> KerasTensor:
        return layers.ReLU()(batch_norm(patches, "whiten", scale=False, center=False))

    def _activated(self, x: KerasTensor, name: str) -> KerasTensor:
        return layers.Activation("silu")(batch_norm(x, name, scale=False))


@dataclass(frozen=True, kw_only=True)
class Airbench(QuickNet):
    """Nearer to airbench's own, for its few steps on large batches and its high rates."""

    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (64, 256, 256)

    def _scaled(self, strongest: KerasTensor) -> KerasTensor:
        # Small logits at the start, or the biases' first steps would be far too long.
        return layers.Rescaling(self.widths[-1] ** -0.5)(strongest)

    def _stem(self, patches: KerasTensor) -> KerasTensor:
        # Patches that hold little but noise are not raised to the others' level.
        return self._activated(patches, "whiten", epsilon=1.5e-3)

    def _activated(self, x: KerasTensor, name: str, epsilon: float = 1e-5) -> KerasTensor:
        normalized = batch_norm(x, name, scale=False, momentum=0.6, epsilon=epsilon)
        return layers.Activation("gelu")(normalized)


def _whitened(images: KerasTensor) -> KerasTensor:
    """Fixed filters decorrelate each 2x2 patch, and batch norm evens out their variances."""
    colours = OPPONENT_COLOURS if images.shape[-1] == 3 else [[1]]
    filters = np.einsum("ay,bx,cz->yxzabc", SUM_AND_DIFFERENCE, SUM_AND_DIFFERENCE, colours)
    filters = filters.reshape(2, 2, len(colours), -1)
    filters = np.concatenate([filters, -filters], axis=-1)  # so that the ReLU loses nothing
    fixed = layers.Conv2D(filters.shape[-1], 2, use_bias=False, trainable=False, name="whiten")
    patches = fixed(images)
    fixed.kernel.assign(filters)
    return patches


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
