"""A U-Net over any backbone: its last map at each stride, and a decoder that climbs them."""

import math

import keras
import tensorflow as tf
from keras import KerasTensor, layers

from pipelines.core import UserError
from pipelines.models.blocks import batch_norm, conv, conv_block

Shape = tuple[int | None, ...]
PROBE = 512
NO_FEATURES = (layers.InputLayer, layers.ZeroPadding2D, layers.Rescaling, layers.Normalization)


class Enlarge(layers.Layer):
    """Bilinear. Keras's UpSampling2D fails in a graph where the size is not known."""

    def __init__(self, factor: int) -> None:
        super().__init__()
        self.factor = factor

    def call(self, maps: tf.Tensor) -> tf.Tensor:
        if self.factor == 1:
            return maps
        enlarged = tf.image.resize(maps, tf.shape(maps)[1:3] * self.factor)
        return tf.ensure_shape(tf.cast(enlarged, maps.dtype), self.compute_output_shape(maps.shape))

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (shape[0], *(side and side * self.factor for side in shape[1:3]), shape[3])


def feature_pyramid(body: keras.Model, coarsest: int) -> keras.Model:
    """Gives a map for each stride, keyed by it, for images whose sides the last stride divides."""
    steps = [each for each in body.operations if not isinstance(each, NO_FEATURES)]
    outputs = [each._inbound_nodes[-1].output_tensors[0] for each in steps]
    maps = [each for each in outputs if len(each.shape) == 4]
    if len(body.outputs[0].shape) != 4 or body.inputs[0].shape[1] is not None:
        raise UserError("task=segment needs a convolutional backbone that takes any size.")
    probe = keras.Input((PROBE, PROBE, body.inputs[0].shape[-1]))
    sides = [each.shape[1] for each in keras.Model(body.inputs[0], [*maps, body.outputs[0]])(probe)]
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
