"""Layers that the architectures share."""

from functools import partial
from typing import Any

import keras
from keras import KerasTensor, layers, ops

from pipelines.core import Size
from pipelines.models.batch_norm import MOMENTUM, BatchNormalization

# Checkpoints store variables by their layers' names, so a released name must stay.
HEAD = "head"  # with init_from, layers named so start afresh when the classes or their shape differ
serializable = keras.saving.register_keras_serializable("pipelines")


@serializable
class LayerScale(layers.Layer):
    """A learned factor for each channel."""

    def build(self, shape: tuple[Any, ...]) -> None:
        self.scale = self.add_weight(shape[-1:], keras.initializers.Constant(0.1), name="scale")

    def call(self, x: KerasTensor) -> KerasTensor:
        return x * self.scale


def batch_norm(x: KerasTensor, name: str, **options: object) -> KerasTensor:
    options = {"momentum": MOMENTUM, "epsilon": 1e-5} | options
    return BatchNormalization(name=f"{name}_norm", **options)(x)


def conv(x: KerasTensor, name: str, width: int, kernel: int = 3, stride: int = 1) -> KerasTensor:
    return layers.Conv2D(width, kernel, stride, padding="same", use_bias=False, name=name)(x)


def conv_block(
    x: KerasTensor, name: str, width: int, kernel: int = 3, stride: int = 1
) -> KerasTensor:
    return layers.ReLU()(batch_norm(conv(x, name, width, kernel, stride), name))


def doubled(x: KerasTensor, name: str, width: int, size: Size, **options: object) -> KerasTensor:
    """Twice as large, then cut to `size`, which an odd side needs."""
    options = {"use_bias": False, "name": name} | options
    x = layers.Conv2DTranspose(width, 4, 2, padding="same", **options)(x)
    excess = [(0, have - want) for have, want in zip(x.shape[1:3], size, strict=True)]
    return layers.Cropping2D(excess)(x) if tuple(x.shape[1:3]) != size else x


def leaky_stages(x: KerasTensor, widths: list[int]) -> KerasTensor:
    """A discriminator's body, each stage of which halves the image."""
    x = layers.Conv2D(widths[0], 4, 2, padding="same", name="down0")(x)
    # A leaky ReLU. TensorFlow would fuse the usual op with the bias, fail, and print an error.
    x = ops.maximum(x, 0.2 * x)
    for level, width in enumerate(widths[1:], 1):
        x = layers.LeakyReLU(0.2)(batch_norm(conv(x, f"down{level}", width, 4, 2), f"down{level}"))
    return x


def as_float32(x: KerasTensor) -> KerasTensor:
    """Losses need it under mixed precision."""
    return layers.Activation("linear", dtype="float32")(x)


def ungroup(model: keras.Model) -> None:
    """Keras wraps a grouped convolution in XLA, which ONNX cannot hold. Most are depthwise."""

    def depthwise(layer: layers.Conv2D, maps: KerasTensor, kernel: Any) -> KerasTensor:
        how = layer.strides, layer.padding, layer.data_format, layer.dilation_rate
        return ops.depthwise_conv(maps, ops.transpose(kernel, [0, 1, 3, 2]), *how)

    for layer in model._flatten_layers():
        is_grouped = isinstance(layer, layers.Conv2D) and layer.built and layer.groups > 1
        if is_grouped and tuple(layer.kernel.shape[2:]) == (1, layer.groups):
            layer.convolution_op = partial(depthwise, layer)
