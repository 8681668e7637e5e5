"""Backbones that learn to classify small images in few epochs, after Jordan's airbench (2024)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import keras
import numpy as np
from keras import KerasTensor, layers
from pydantic import Field, PositiveInt

from pipelines.core import UserError
from pipelines.models.backbones import Backbone, BackboneOutputs
from pipelines.models.blocks import batch_norm

# Natural images are nearly uncorrelated in these bases. The first is for two neighbouring pixels,
# and the second is for the three colours.
SUM_AND_DIFFERENCE = [[1, 1], [1, -1]]
OPPONENT_COLOURS = [[1, 1, 1], [1, 0, -1], [1, -2, 1]]


@dataclass(frozen=True, kw_only=True)
class QuickNet(Backbone):
    """A fast backbone for classifying small images.

    A fixed layer whitens the image's patches, each stage halves the size, and global max pooling
    comes last.
    """

    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (32, 96, 128)

    def features(self, images: KerasTensor) -> KerasTensor:
        """Return the max-pooled features, as a feature map of one pixel."""
        return layers.Reshape((1, 1, -1))(self.outputs(images)["pooled"])

    def outputs(self, images: KerasTensor) -> BackboneOutputs:
        """Return the last feature map and its max-pooled features. Reject too small an image."""
        total_stride = 2 ** len(self.widths)
        if any(size and size <= total_stride for size in images.shape[1:3]):
            raise UserError(
                f"model.widths has {len(self.widths)} stages, which need images larger than "
                f"{total_stride} pixels. List fewer widths, or use larger images."
            )

        x = self._activate_stem(_whiten_patches(images))
        for stage, width in enumerate(self.widths):
            x = _apply_identity_conv(x, f"stage{stage}a", width)
            x = layers.MaxPooling2D()(x)
            x = self._normalize_and_activate(x, f"stage{stage}a")
            x = _apply_identity_conv(x, f"stage{stage}b", width)
            x = self._normalize_and_activate(x, f"stage{stage}b")

        pooled = layers.GlobalMaxPooling2D()(x)
        return {"map": x, "pooled": self._scale_pooled(pooled)}

    def list_stage_starts(self, shape: tuple[int | None, ...]) -> Sequence[str]:
        """Return the names of the layers that start each stage."""
        return [f"stage{stage}a_norm" for stage in range(len(self.widths))]

    def _scale_pooled(self, pooled: KerasTensor) -> KerasTensor:
        """Scale the pooled features for the head. QuickNet itself leaves them unchanged."""
        return pooled

    def _activate_stem(self, patches: KerasTensor) -> KerasTensor:
        """Apply batch norm and an activation to the whitened patches."""
        return layers.ReLU()(batch_norm(patches, "whiten", scale=False, center=False))

    def _normalize_and_activate(self, x: KerasTensor, name: str) -> KerasTensor:
        """Apply batch norm and the activation that follow each convolution."""
        return layers.Activation("silu")(batch_norm(x, name, scale=False))


@dataclass(frozen=True, kw_only=True)
class Airbench(QuickNet):
    """A QuickNet that is closer to airbench's network, for few steps, large batches and high rates.

    It has GELU, faster batch-norm statistics and smaller logits.
    """

    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (64, 256, 256)

    def _scale_pooled(self, pooled: KerasTensor) -> KerasTensor:
        """Divide the pooled features by the square root of their count."""
        # The logits must start small, or the first updates of the biases would be far too large.
        return layers.Rescaling(self.widths[-1] ** -0.5)(pooled)

    def _activate_stem(self, patches: KerasTensor) -> KerasTensor:
        """Apply batch norm and GELU to the whitened patches."""
        # With a large epsilon, filters that see mostly noise are not amplified like the others.
        return self._normalize_and_activate(patches, "whiten", epsilon=1.5e-3)

    def _normalize_and_activate(
        self, x: KerasTensor, name: str, epsilon: float = 1e-5
    ) -> KerasTensor:
        """Apply batch norm without a learned scale, and then GELU."""
        normalized = batch_norm(x, name, scale=False, momentum=0.6, epsilon=epsilon)
        return layers.Activation("gelu")(normalized)


def _whiten_patches(images: KerasTensor) -> KerasTensor:
    """Decorrelate each 2x2 patch with fixed filters. A later batch norm evens out the variances."""
    channels = images.shape[-1]
    colours = OPPONENT_COLOURS if channels == 3 else np.eye(channels)
    filters = np.einsum("ay,bx,cz->yxzabc", SUM_AND_DIFFERENCE, SUM_AND_DIFFERENCE, colours)
    filters = filters.reshape(2, 2, len(colours), -1)
    # Each filter also appears negated, so that the ReLU loses no information.
    filters = np.concatenate([filters, -filters], axis=-1)

    whiten = layers.Conv2D(filters.shape[-1], 2, use_bias=False, trainable=False, name="whiten")
    patches = whiten(images)
    whiten.kernel.assign(filters)
    return patches


def _apply_identity_conv(x: KerasTensor, name: str, width: int) -> KerasTensor:
    """Apply a new 3x3 convolution whose first filters start as the identity (Dirac init)."""
    initializer = keras.initializers.VarianceScaling(1 / 3, distribution="uniform")
    layer = layers.Conv2D(
        width, 3, padding="same", use_bias=False, kernel_initializer=initializer, name=name
    )
    output = layer(x)

    identity_channels = range(min(x.shape[-1], width))
    kernel = layer.kernel.numpy()
    kernel[..., identity_channels] = 0
    kernel[1, 1, identity_channels, identity_channels] = 1
    layer.kernel.assign(kernel)
    return output
