"""A super-resolution network: residual blocks, then sub-pixel upscaling (Shi et al., 2016)."""

from dataclasses import dataclass
from functools import partial

import keras
import numpy as np
from keras import KerasTensor, layers
from pydantic import PositiveInt

from pipelines.models.blocks import as_float32
from pipelines.models.restorer import Restorer

BRANCH_SCALE = 0.3  # Each block starts near the identity, which allows a higher learning rate.


@dataclass(frozen=True, kw_only=True)
class Upscaler(Restorer):
    """Enlarge an image by adding a learned correction to its bicubic enlargement.

    At a scale of 1, the network only restores the image.
    """

    width: PositiveInt = 24
    blocks: PositiveInt = 6

    def build_network(self, channels: int, value_range: float, scale: int = 1) -> keras.Model:
        """Build the network, whose output is `scale` times as high and wide as its input."""
        make_conv = partial(layers.Conv2D, self.width, 3, padding="same")
        images = keras.Input((None, None, channels))
        x = make_conv(name="stem")(layers.Rescaling(4 / value_range)(images))
        for block in range(self.blocks):
            # A layer draws its seed when it is created, so this order fixes the initial weights.
            second_conv = make_conv(name=f"block{block}b")
            first_conv = make_conv(activation="relu", name=f"block{block}a")
            branch = second_conv(first_conv(x))
            x = layers.Add()([x, layers.Rescaling(BRANCH_SCALE)(branch)])

        # From here on, each pixel has a channel for each sub-pixel (phase) and colour.
        x = layers.Conv2D(
            channels * scale**2, 3, padding="same", kernel_initializer="zeros", name="phases"
        )(x)
        correction = layers.Rescaling(value_range / 4, dtype="float32")(as_float32(x))
        baseline = _interpolate_bicubic(images, scale) if scale > 1 else images
        output = layers.Add(dtype="float32")([baseline, correction])

        if scale > 1:
            output = keras.ops.depth_to_space(output, scale)
        return keras.Model(images, output)


def _interpolate_bicubic(images: KerasTensor, scale: int) -> KerasTensor:
    """Return the images' bicubic enlargement, with the sub-pixels along the channel axis."""
    channels = images.shape[-1]
    bicubic = layers.Conv2D(
        channels * scale**2, 5, use_bias=False, trainable=False, dtype="float32", name="bicubic"
    )
    padded = keras.ops.pad(images, [(0, 0), (2, 2), (2, 2), (0, 0)], "symmetric")
    sub_pixels = bicubic(padded)
    bicubic.kernel.assign(_compute_bicubic_kernel(channels, scale))
    return sub_pixels


def _compute_bicubic_kernel(channels: int, scale: int) -> np.ndarray:
    """Return Keys's cubic as a 5x5 kernel, with an output for each sub-pixel and channel."""
    distances = np.abs(np.arange(-2, 3)[:, None] - (np.arange(scale) + 0.5) / scale + 0.5)
    near_weights = np.polyval([1.5, -2.5, 0, 1], distances)
    far_weights = np.polyval([-0.5, 2.5, -4, 2], distances)
    weights = np.where(distances < 1, near_weights, far_weights * (distances < 2))

    kernel = np.einsum("ya,xb,io->yxiabo", weights, weights, np.eye(channels))
    return kernel.reshape(5, 5, channels, -1)
