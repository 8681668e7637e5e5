"""A fully convolutional network for image restoration."""

from dataclasses import dataclass
from functools import partial

import keras
from keras import layers
from pydantic import PositiveInt

from pipelines.models.blocks import as_float32


@dataclass(frozen=True, kw_only=True)
class Restorer:
    """Restore an image by adding a learned correction to it.

    The network works at half resolution, which gives a larger receptive field for less work. So
    the height and width of its input must be even.
    """

    width: PositiveInt = 32
    blocks: PositiveInt = 3

    def build_network(self, channels: int, value_range: float) -> keras.Model:
        """Build the network. `value_range` is white minus black in the normalized images."""
        make_conv = partial(layers.Conv2D, self.width, padding="same")
        images = keras.Input((None, None, channels))
        x = make_conv(4, 2, name="stem")(layers.Rescaling(4 / value_range)(images))
        for block in range(self.blocks):
            branch = make_conv(3, activation="relu", name=f"block{block}a")(x)
            branch = make_conv(3, name=f"block{block}b")(branch)
            x = layers.Add()([x, branch])

        # With a kernel of zeros, the network starts as the identity, which is the baseline.
        x = layers.Conv2DTranspose(channels, 6, 2, "same", kernel_initializer="zeros", name="up")(x)
        correction = layers.Rescaling(value_range / 4, dtype="float32")(as_float32(x))
        return keras.Model(images, layers.Add(dtype="float32")([images, correction]))
