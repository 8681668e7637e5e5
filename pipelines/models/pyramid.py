"""A U-Net over any backbone: its last map at each stride, and a decoder that climbs them."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf
from keras import KerasTensor, layers

from pipelines.core import UserError
from pipelines.models.blocks import batch_norm, conv, conv_block, serializable

Shape = tuple[int | None, ...]
PATCH_STRIDE = 16


@serializable
class Enlarge(layers.Layer):
    """Bilinear, by `factor` / `over`. Keras's UpSampling2D fails where the size is not known."""

    def __init__(self, factor: int, over: int = 1, **options: Any) -> None:
        super().__init__(**options)
        self.factor, self.over = factor, over

    def call(self, maps: tf.Tensor) -> tf.Tensor:
        if self.factor == self.over:
            return maps
        enlarged = tf.image.resize(maps, tf.shape(maps)[1:3] * self.factor // self.over)
        return tf.ensure_shape(tf.cast(enlarged, maps.dtype), self.compute_output_shape(maps.shape))

    def compute_output_shape(self, shape: Shape) -> Shape:
        sides = (side and side * self.factor // self.over for side in shape[1:3])
        return (shape[0], *sides, shape[3])


def patch_pyramid(body: keras.Model, patch_size: int, coarsest: int) -> keras.Model:
    """A transformer has one stride, so the finer levels are the image itself, for its edges."""
    if coarsest < PATCH_STRIDE:
        raise UserError(f"A transformer needs task.coarsest_stride={PATCH_STRIDE} or more.")
    images = keras.Input(body.input_shape[1:])
    maps = {str(stride): layers.AveragePooling2D(stride)(images) for stride in (2, 4, 8)}
    maps[str(PATCH_STRIDE)] = body(Enlarge(patch_size, PATCH_STRIDE)(images))["map"]
    return keras.Model(images, maps, name=f"{body.name}_pyramid")


def feature_pyramid(
    images: KerasTensor, maps: Mapping[int, KerasTensor], coarsest: int, name: str
) -> keras.Model:
    """Return a model that gives the maps up to the coarsest stride, keyed by their strides."""
    kept = {str(stride): maps[stride] for stride in sorted(maps) if stride <= coarsest}
    return keras.Model(images, kept, name=name)


def with_detail(
    pyramid: dict[str, KerasTensor], images: KerasTensor, width: int, zoom: int
) -> dict[str, KerasTensor]:
    """With a map that is learned from the images themselves, at half the backbone's input."""
    x = conv_block(
        conv_block(images, "detail_a", width, stride=1 if zoom > 1 else 2), "detail_b", width
    )
    stride = str(max(zoom, 2))
    return pyramid | {
        stride: layers.Concatenate()([pyramid[stride], x]) if stride in pyramid else x
    }


def completed(
    pyramid: dict[str, KerasTensor], images: KerasTensor, width: int
) -> dict[str, KerasTensor]:
    """With learned levels where a backbone has only pixels, and above its last up to 32."""
    pyramid, x = dict(pyramid), images
    if "8" in pyramid and pyramid["8"].shape[-1] <= 3 + images.shape[-1]:
        for stride in (2, 4, 8):
            x = conv_block(x, f"detail{stride}", max(width * stride // 6, 8), stride=2)
            pyramid[str(stride)] = x
    while (stride := max(map(int, pyramid))) < 32:
        x = conv_block(pyramid[str(stride)], f"context{stride}_down", 3 * width, stride=2)
        pyramid[str(2 * stride)] = conv_block(x, f"context{stride}", 3 * width)
    return pyramid


def decoded(pyramid: dict[str, KerasTensor], width: int, finest: int) -> tuple[KerasTensor, int]:
    """The features at the stride `finest` or the nearest above it, and that stride."""
    stride, *finer = sorted((s for s in map(int, pyramid) if s >= finest), reverse=True)
    x = pyramid[str(stride)]
    for next_stride in finer:
        name, own = f"decoder{next_stride}", round(width * math.sqrt(next_stride / 2) / 8) * 8 or 8
        # The same as a 1x1 convolution over both together, with most of it at the smaller size.
        up = Enlarge(stride // next_stride)
        coarse = up(conv(x, f"{name}_up", own, 1))
        x = layers.Add()([coarse, conv(pyramid[str(next_stride)], f"{name}_skip", own, 1)])
        x, stride = conv_block(layers.ReLU()(batch_norm(x, f"{name}_sum")), name, own), next_stride
    return x, stride


def padded_for(images: tf.Tensor, stride: int) -> tf.Tensor:
    """The edge pixels are repeated up to a size that the stride divides."""
    padded, size = images, tf.shape(images)
    for axis in (1, 2):
        if (images.shape[axis] or 1) % stride:
            places = tf.range((size[axis] + stride - 1) // stride * stride)
            padded = tf.gather(padded, tf.minimum(places, size[axis] - 1), axis=axis)
    return padded


def at_any_size(
    network: Callable[..., tf.Tensor], images: tf.Tensor, stride: int, training: bool
) -> tf.Tensor:
    size = tf.shape(images)
    found = network(padded_for(images, stride), training=training)[:, : size[1], : size[2]]
    found.set_shape([*images.shape[:3], None])
    return found
