"""Feature pyramids and a U-Net decoder, which turn any backbone into a dense model.

A pyramid is a dict of feature maps. Its keys are their strides as text, such as "8".
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf
from keras import KerasTensor, layers

from pipelines.core import UserError
from pipelines.models.blocks import batch_norm, conv, conv_block, serializable

BatchShape = tuple[int | None, ...]
PATCH_STRIDE = 16  # A transformer's input is resized so that its patches have this stride.


@serializable
class Enlarge(layers.Layer):
    """Resize feature maps bilinearly by the ratio `factor` / `over`.

    Keras's UpSampling2D fails when the size is not static.
    """

    def __init__(self, factor: int, over: int = 1, **options: Any) -> None:
        """Create a layer that resizes feature maps by `factor / over`."""
        super().__init__(**options)
        self.factor = factor
        self.over = over

    def call(self, maps: tf.Tensor) -> tf.Tensor:
        """Resize feature maps bilinearly by `factor / over`."""
        if self.factor == self.over:
            return maps
        resized = tf.image.resize(maps, tf.shape(maps)[1:3] * self.factor // self.over)
        return tf.ensure_shape(tf.cast(resized, maps.dtype), self.compute_output_shape(maps.shape))

    def compute_output_shape(self, shape: BatchShape) -> BatchShape:
        """Return the input shape with its height and width multiplied by `factor / over`."""
        sizes = [None if size is None else size * self.factor // self.over for size in shape[1:3]]
        return (shape[0], *sizes, shape[3])


def build_transformer_pyramid(
    body: keras.Model, patch_size: int, coarsest_stride: int
) -> keras.Model:
    """Return a model that gives a pyramid from a vision transformer.

    A transformer has only one stride. So the finer levels are the average-pooled image itself,
    which shows the decoder where the edges are.
    """
    if coarsest_stride < PATCH_STRIDE:
        raise UserError(f"A transformer needs task.coarsest_stride={PATCH_STRIDE} or more.")

    images = keras.Input(body.input_shape[1:])
    levels = {str(stride): layers.AveragePooling2D(stride)(images) for stride in (2, 4, 8)}
    resized = Enlarge(patch_size, PATCH_STRIDE)(images)
    levels[str(PATCH_STRIDE)] = body(resized)["map"]
    return keras.Model(images, levels, name=f"{body.name}_pyramid")


def build_feature_pyramid(
    images: KerasTensor, feature_maps: Mapping[int, KerasTensor], coarsest_stride: int, name: str
) -> keras.Model:
    """Return a model that gives a pyramid of these feature maps, up to the coarsest stride."""
    strides = [stride for stride in sorted(feature_maps) if stride <= coarsest_stride]
    levels = {str(stride): feature_maps[stride] for stride in strides}
    return keras.Model(images, levels, name=name)


def add_detail_level(
    pyramid: dict[str, KerasTensor], images: KerasTensor, width: int, zoom: int
) -> dict[str, KerasTensor]:
    """Return the pyramid with a fine feature map added, which is learned from the images directly.

    The backbone saw the images enlarged by `zoom`. The new map has stride 2 if `zoom` is 1, and
    otherwise the images' own resolution. It is concatenated to any level that has its stride.
    """
    detail = conv_block(images, "detail_a", width, stride=1 if zoom > 1 else 2)
    detail = conv_block(detail, "detail_b", width)

    key = str(max(zoom, 2))
    if key in pyramid:
        detail = layers.Concatenate()([pyramid[key], detail])
    return pyramid | {key: detail}


def add_missing_levels(
    pyramid: dict[str, KerasTensor], images: KerasTensor, width: int
) -> dict[str, KerasTensor]:
    """Return the pyramid with learned levels wherever the backbone has no features of its own.

    These are the fine levels of a transformer, which hold only pixels, and the levels between the
    backbone's coarsest stride and 32.
    """
    pyramid = dict(pyramid)

    has_only_pixels = "8" in pyramid and pyramid["8"].shape[-1] <= 3 + images.shape[-1]
    if has_only_pixels:
        x = images
        for stride in (2, 4, 8):
            x = conv_block(x, f"detail{stride}", max(width * stride // 6, 8), stride=2)
            pyramid[str(stride)] = x

    stride = max(int(key) for key in pyramid)
    while stride < 32:
        x = conv_block(pyramid[str(stride)], f"context{stride}_down", 3 * width, stride=2)
        pyramid[str(2 * stride)] = conv_block(x, f"context{stride}", 3 * width)
        stride *= 2
    return pyramid


def decode_pyramid(
    pyramid: dict[str, KerasTensor], width: int, finest_stride: int
) -> tuple[KerasTensor, int]:
    """Apply a U-Net decoder to the pyramid, and return its last feature map and that map's stride.

    The decoder stops at `finest_stride`, or at the nearest coarser stride that the pyramid has.
    """
    strides = [int(key) for key in pyramid if int(key) >= finest_stride]
    stride, *finer_strides = sorted(strides, reverse=True)

    x = pyramid[str(stride)]
    for next_stride in finer_strides:
        name = f"decoder{next_stride}"
        # The width grows with the square root of the stride, in multiples of 8.
        level_width = max(round(width * math.sqrt(next_stride / 2) / 8) * 8, 8)

        # The sum of two 1x1 convolutions equals one over the concatenated maps. This way, most of
        # the work is done before the upsampling.
        enlarge = Enlarge(stride // next_stride)
        upsampled = enlarge(conv(x, f"{name}_up", level_width, kernel=1))
        skip = conv(pyramid[str(next_stride)], f"{name}_skip", level_width, kernel=1)
        x = layers.Add()([upsampled, skip])

        x = layers.ReLU()(batch_norm(x, f"{name}_sum"))
        x = conv_block(x, name, level_width)
        stride = next_stride
    return x, stride


def pad_to_stride(images: tf.Tensor, stride: int) -> tf.Tensor:
    """Pad [batch, height, width, channels] images to a height and width that the stride divides.

    The bottom row and the right column are repeated.
    """
    shape = tf.shape(images)
    padded = images
    for axis in (1, 2):
        # A size that is not static counts as 1, so that it is padded for any larger stride.
        static_size = images.shape[axis] or 1
        if static_size % stride:
            positions = tf.range((shape[axis] + stride - 1) // stride * stride)
            padded = tf.gather(padded, tf.minimum(positions, shape[axis] - 1), axis=axis)
    return padded


def run_with_padding(
    network: Callable[..., tf.Tensor], images: tf.Tensor, stride: int, training: bool
) -> tf.Tensor:
    """Run a dense network on images padded to its stride, and crop its output to their size."""
    shape = tf.shape(images)
    padded_output = network(pad_to_stride(images, stride), training=training)
    output = padded_output[:, : shape[1], : shape[2]]
    output.set_shape([*images.shape[:3], None])
    return output
