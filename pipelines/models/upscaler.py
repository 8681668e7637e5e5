"""Residual blocks at the input's size, then sub-pixel upscaling (Shi et al., 2016)."""

from dataclasses import dataclass
from functools import partial

import keras
import numpy as np
from keras import layers
from pydantic import PositiveInt

from pipelines.models.blocks import as_float32
from pipelines.models.restorer import Restorer

BRANCH_SCALE = 0.3  # each block starts near the identity, which allows a higher rate


@dataclass(frozen=True, kw_only=True)
class Upscaler(Restorer):
    """It adds a correction to the bicubic enlargement. At a scale of 1 it only restores."""

    width: PositiveInt = 24
    blocks: PositiveInt = 6

    def network(self, channels: int, span: float, scale: int = 1) -> keras.Model:
        images = keras.Input((None, None, channels))
        conv = partial(layers.Conv2D, self.width, 3, padding="same")
        x = conv(name="stem")(layers.Rescaling(4 / span)(images))
        for block in range(self.blocks):
            branch = conv(name=f"block{block}b")(conv(activation="relu", name=f"block{block}a")(x))
            x = layers.Add()([x, layers.Rescaling(BRANCH_SCALE)(branch)])
        phases = layers.Conv2D(
            channels * scale**2, 3, padding="same", kernel_initializer="zeros", name="phases"
        )
        x, enlarged = layers.Rescaling(span / 4, dtype="float32")(as_float32(phases(x))), images
        if scale > 1:
            frozen = {"use_bias": False, "trainable": False, "dtype": "float32"}
            fixed = layers.Conv2D(channels * scale**2, 5, name="bicubic", **frozen)
            enlarged = fixed(keras.ops.pad(images, [(0, 0), (2, 2), (2, 2), (0, 0)], "symmetric"))
            fixed.kernel.assign(_bicubic_phases(channels, scale))
        x = layers.Add(dtype="float32")([enlarged, x])
        return keras.Model(images, keras.ops.depth_to_space(x, scale) if scale > 1 else x)


def _bicubic_phases(channels: int, scale: int) -> np.ndarray:
    """Keys's cubic, as a kernel with an output for each sub-pixel and channel."""
    gaps = np.abs(np.arange(-2, 3)[:, None] - (np.arange(scale) + 0.5) / scale + 0.5)
    near, far = np.polyval([1.5, -2.5, 0, 1], gaps), np.polyval([-0.5, 2.5, -4, 2], gaps)
    taps = np.where(gaps < 1, near, far * (gaps < 2))
    return np.einsum("ya,xb,io->yxiabo", taps, taps, np.eye(channels)).reshape(5, 5, channels, -1)
