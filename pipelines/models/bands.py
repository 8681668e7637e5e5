"""Any bands, for a network that was trained on colours.

It sees a mix that starts as the red, green and blue ones. Every band also reaches the head itself.
"""

import numpy as np
from keras import KerasTensor, layers, ops

from pipelines.core.raster import Raster
from pipelines.models.blocks import serializable

DEVIATION = 0.45  # of ImageNet's photographs, on the scale from -1 to 1


def as_colours(images: KerasTensor, raster: Raster) -> KerasTensor:
    """From standardized bands to -1 to 1."""
    mix = layers.Conv2D(3, 1, use_bias=False, trainable=len(raster.bands) > 3, name="band_mix")
    colours, kernel = mix(images), np.eye(len(raster.bands))[:, raster.colour_places]
    mix.set_weights([DEVIATION * kernel[None, None]])
    return colours


def beside_maps(maps: dict[str, KerasTensor], images: KerasTensor) -> dict[str, KerasTensor]:
    """Each of a pyramid's maps, with the bands at its stride."""
    pooled = {stride: layers.AveragePooling2D(int(stride))(images) for stride in maps}
    return {stride: layers.Concatenate()([maps[stride], pooled[stride]]) for stride in maps}


@serializable
class BandMoments(layers.Layer):
    """Each band's mean in an image, and then its deviation."""

    def call(self, images: KerasTensor) -> KerasTensor:
        values = ops.cast(images, "float32")
        mean = ops.mean(values, (1, 2))
        variance = ops.mean(ops.square(values - mean[:, None, None]), (1, 2))
        return ops.cast(ops.concatenate([mean, ops.sqrt(variance + 1e-6)], -1), images.dtype)
