"""Layers that let a network that was pretrained on RGB images take a raster with any bands.

The network sees three channels that mix the bands, and that start as the red, green and blue ones.
Every band also reaches the head directly.
"""

import numpy as np
from keras import KerasTensor, layers, ops

from pipelines.core.raster import Raster
from pipelines.models.blocks import serializable

IMAGENET_STD = 0.45  # of ImageNet's pixels, on the scale from -1 to 1


def mix_to_rgb(images: KerasTensor, raster: Raster) -> KerasTensor:
    """Mix standardized bands into three channels on the scale from -1 to 1.

    The mix is trained only if there are more than three bands.
    """
    band_count = len(raster.bands)
    mix = layers.Conv2D(3, 1, use_bias=False, trainable=band_count > 3, name="band_mix")
    rgb = mix(images)

    kernel = np.eye(band_count)[:, raster.colour_indices]
    mix.set_weights([IMAGENET_STD * kernel[None, None]])
    return rgb


def append_bands(pyramid: dict[str, KerasTensor], images: KerasTensor) -> dict[str, KerasTensor]:
    """Append the images' bands to each feature map of a pyramid, average-pooled to its stride."""
    pooled = {stride: layers.AveragePooling2D(int(stride))(images) for stride in pyramid}
    return {stride: layers.Concatenate()([pyramid[stride], pooled[stride]]) for stride in pyramid}


@serializable
class BandMoments(layers.Layer):
    """Compute each image's band means, then its standard deviations, as [batch, 2 * bands]."""

    def call(self, images: KerasTensor) -> KerasTensor:
        """Return each band's mean and standard deviation, as [batch, 2 * bands]."""
        values = ops.cast(images, "float32")
        mean = ops.mean(values, (1, 2))
        variance = ops.mean(ops.square(values - mean[:, None, None]), (1, 2))
        std = ops.sqrt(variance + 1e-6)
        return ops.cast(ops.concatenate([mean, std], -1), images.dtype)
