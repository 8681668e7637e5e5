"""A U-Net over any backbone: its last map at each stride, and a decoder that climbs them."""

import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras import KerasTensor, layers

from pipelines.core import UserError
from pipelines.models.blocks import batch_norm, conv, conv_block, serializable

Shape = tuple[int | None, ...]
PROBE = 512
PATCH_STRIDE = 16
NO_FEATURES = (layers.InputLayer, layers.ZeroPadding2D, layers.Rescaling, layers.Normalization)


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


def patch_pyramid(body: keras.Model, coarsest: int) -> keras.Model:
    """A transformer has one stride, so the finer levels are the image itself, for its edges."""
    if coarsest < PATCH_STRIDE:
        raise UserError(f"A transformer needs task.coarsest_stride={PATCH_STRIDE} or more.")
    images = keras.Input(body.input_shape[1:])
    maps = {str(stride): layers.AveragePooling2D(stride)(images) for stride in (2, 4, 8)}
    maps[str(PATCH_STRIDE)] = body(Enlarge(body.patch, PATCH_STRIDE)(images))["map"]
    return keras.Model(images, maps, name=f"{body.name}_pyramid")


def feature_pyramid(body: keras.Model, coarsest: int) -> keras.Model:
    """Gives a map for each stride, keyed by it, for images whose sides the last stride divides."""
    steps = [each for each in body.operations if not isinstance(each, NO_FEATURES)]
    outputs = [each._inbound_nodes[0].output_tensors[0] for each in steps]
    maps = [each for each in outputs if len(each.shape) == 4]
    last = body.output["map"] if isinstance(body.output, dict) else body.outputs[0]
    if len(last.shape) != 4 or body.inputs[0].shape[1] is not None:
        raise UserError("Masks and boxes need a backbone that takes any size.")
    probe = keras.Input((PROBE, PROBE, body.inputs[0].shape[-1]))
    sides = [each.shape[1] for each in keras.Model(body.inputs[0], [*maps, last])(probe)]
    if sides[-1] == 1:
        raise UserError("This model pools away where things lie. Use model=plain_encoder.")
    found = {}
    for tensor, side in zip(maps, sides, strict=False):
        stride = 1 << round(math.log2(PROBE / side))
        if sides[-1] <= side <= PROBE // stride and stride <= coarsest:
            found[stride] = (tensor, PROBE // stride - side)
    # Unpadded convolutions leave a map a fixed number of pixels short.
    padded = [
        layers.ZeroPadding2D([(short // 2, short - short // 2)] * 2)(tensor) if short else tensor
        for _, (tensor, short) in sorted(found.items())
    ]
    by_stride = dict(zip(map(str, sorted(found)), padded, strict=True))
    return keras.Model(body.inputs[0], by_stride, name=body.name)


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
