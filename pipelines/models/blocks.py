"""Layers and blocks that the architectures share. `width` always means the output channels.

Checkpoints store variables under their layers' names, so a name must not change once released.
"""

from functools import partial
from typing import Any

import keras
from keras import KerasTensor, layers, ops

from pipelines.core import Size
from pipelines.models.batch_norm import MOMENTUM, BatchNormalization

# With init_from, a layer whose name starts with this takes the saved weights only for the classes
# that the earlier run knows.
HEAD_PREFIX = "head"
serializable = keras.saving.register_keras_serializable("pipelines")


@serializable
class LayerScale(layers.Layer):
    """Multiply each channel by a learned factor."""

    def build(self, shape: tuple[Any, ...]) -> None:
        """Create one learned factor for each channel."""
        self.scale = self.add_weight(shape[-1:], keras.initializers.Constant(0.1), name="scale")

    def call(self, x: KerasTensor) -> KerasTensor:
        """Multiply each channel by its learned factor."""
        return x * self.scale


def batch_norm(x: KerasTensor, name: str, **options: object) -> KerasTensor:
    """Apply a new batch-norm layer, which is named `NAME_norm`."""
    options = {"momentum": MOMENTUM, "epsilon": 1e-5} | options
    return BatchNormalization(name=f"{name}_norm", **options)(x)


def conv(x: KerasTensor, name: str, width: int, kernel: int = 3, stride: int = 1) -> KerasTensor:
    """Apply a new convolution with `same` padding and no bias."""
    return layers.Conv2D(width, kernel, stride, padding="same", use_bias=False, name=name)(x)


def conv_block(
    x: KerasTensor, name: str, width: int, kernel: int = 3, stride: int = 1
) -> KerasTensor:
    """Apply a new convolution, batch norm and ReLU."""
    return layers.ReLU()(batch_norm(conv(x, name, width, kernel, stride), name))


def upsample(x: KerasTensor, name: str, width: int, size: Size, **options: object) -> KerasTensor:
    """Double the height and width with a transposed convolution, and crop to `size` if needed.

    The crop is for an odd height or width.
    """
    options = {"use_bias": False, "name": name} | options
    x = layers.Conv2DTranspose(width, 4, 2, padding="same", **options)(x)
    if tuple(x.shape[1:3]) == size:
        return x

    cropping = [(0, actual - target) for actual, target in zip(x.shape[1:3], size, strict=True)]
    return layers.Cropping2D(cropping)(x)


def apply_discriminator_stages(x: KerasTensor, widths: list[int]) -> KerasTensor:
    """Apply a discriminator's body: a stride-2 convolution and a leaky ReLU for each width."""
    x = layers.Conv2D(widths[0], 4, 2, padding="same", name="down0")(x)
    # This is a leaky ReLU. TensorFlow would try to fuse the usual op with the bias, fail, and
    # print an error.
    x = ops.maximum(x, 0.2 * x)

    for level, width in enumerate(widths[1:], 1):
        x = conv(x, f"down{level}", width, kernel=4, stride=2)
        x = layers.LeakyReLU(0.2)(batch_norm(x, f"down{level}"))
    return x


def as_float32(x: KerasTensor) -> KerasTensor:
    """Cast a model's output to float32, which losses need under mixed precision."""
    return layers.Activation("linear", dtype="float32")(x)


def replace_grouped_convolutions(model: keras.Model) -> None:
    """Make the grouped convolutions that are really depthwise use the depthwise op, in place.

    Keras wraps a grouped convolution in XLA, which cannot be exported to ONNX. Most grouped
    convolutions are depthwise.
    """

    def convolve_depthwise(layer: layers.Conv2D, inputs: KerasTensor, kernel: Any) -> KerasTensor:
        """Compute a grouped convolution that has one group per channel as a depthwise one."""
        return ops.depthwise_conv(
            inputs,
            ops.transpose(kernel, [0, 1, 3, 2]),
            layer.strides,
            layer.padding,
            layer.data_format,
            layer.dilation_rate,
        )

    for layer in model._flatten_layers():
        is_grouped = isinstance(layer, layers.Conv2D) and layer.built and layer.groups > 1
        if is_grouped and tuple(layer.kernel.shape[2:]) == (1, layer.groups):
            layer.convolution_op = partial(convolve_depthwise, layer)
