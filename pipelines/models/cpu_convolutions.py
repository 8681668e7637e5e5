"""Keeps convolutions off oneDNN's reference kernel, which is some 300 times slower than its others.

TensorFlow falls to it for a single image, and for the gradient of a kernel that is larger than its
map. Within `quick_shapes`, Keras's layers get the same values another way, if the batch's size is
known. Nothing changes outside it, so an export holds plain convolutions.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import tensorflow as tf
from keras import layers

Usual = Callable[..., tf.Tensor]
_is_on = ContextVar("quick_shapes", default=False)


@contextmanager
def quick_shapes(on_cpu: bool) -> Iterator[None]:
    token = _is_on.set(on_cpu)
    try:
        yield
    finally:
        _is_on.reset(token)


def _replaces(kind: type, method: str) -> Callable[[Usual], Usual]:
    """On the class, so that it reaches pretrained networks and users' own."""

    def install(quick: Usual) -> Usual:
        usual = getattr(kind, method)

        def chosen(layer: Any, inputs: tf.Tensor, *others: tf.Tensor) -> tf.Tensor:
            is_plain = layer.data_format == "channels_last" and set(layer.dilation_rate) == {1}
            if _is_on.get() and is_plain and inputs.dtype == tf.float32 and inputs.shape[0]:
                return quick(usual, layer, inputs, *others)
            return usual(layer, inputs, *others)

        setattr(kind, method, tf.autograph.experimental.do_not_convert(chosen))
        return quick

    return install


@_replaces(layers.Conv2D, "convolution_op")
def _convolution(usual: Usual, layer: Any, maps: tf.Tensor, kernel: Any) -> tf.Tensor:
    if layer.groups == 1 and _is_tiny(maps.shape, layer):
        patches = tf.concat(_shifted(maps, layer), -1)
        return tf.tensordot(patches, tf.reshape(kernel, [patches.shape[-1], -1]), 1)
    if layer.groups == 1 and maps.shape[0] == 1:
        return _of_one_image(maps, tf.convert_to_tensor(kernel), layer)
    return usual(layer, maps, kernel)


@_replaces(layers.Conv2DTranspose, "call")
@_replaces(layers.SeparableConv2D, "call")
def _as_a_pair(usual: Usual, layer: Any, maps: tf.Tensor) -> tf.Tensor:
    """Each hides a convolution, in its gradient or in its second half."""
    if maps.shape[0] > 1:
        return usual(layer, maps)
    return usual(layer, tf.concat([maps, maps], 0))[:1]


@_replaces(layers.Conv2DTranspose, "call")
@_replaces(layers.SeparableConv2D, "call")
@_replaces(layers.DepthwiseConv2D, "call")
def _on_a_larger_map(usual: Usual, layer: Any, maps: tf.Tensor) -> tf.Tensor:
    """Zeros are added in whole strides, so that the layer's own padding stays as it was."""
    if not _is_tiny(maps.shape, layer):
        return usual(layer, maps)
    _, height, width, _ = layer.compute_output_shape(tuple(maps.shape))
    each = zip(maps.shape[1:3], layer.kernel_size, layer.strides, strict=True)
    borders = [[0, -(min(side - kernel, 0) // stride) * stride] for side, kernel, stride in each]
    return usual(layer, tf.pad(maps, [[0, 0], *borders, [0, 0]]))[:, :height, :width]


def _is_tiny(shape: Sequence[Any], layer: Any) -> bool:
    sides = list(shape[1:3])
    return layer.padding == "same" and all(sides) and any(map(int.__lt__, sides, layer.kernel_size))


def _shifted(maps: tf.Tensor, layer: Any) -> list[tf.Tensor]:
    """What each of the kernel's places sees, under `same` padding."""
    borders, cuts = [], []
    for side, kernel, stride in zip(maps.shape[1:3], layer.kernel_size, layer.strides, strict=True):
        span = (side - 1) // stride * stride + 1
        short = max(span + kernel - 1 - side, 0)
        borders.append([short // 2, short - short // 2])
        cuts.append([slice(start, start + span, stride) for start in range(kernel)])
    padded = tf.pad(maps, [[0, 0], *borders, [0, 0]])
    return [padded[:, ys, xs] for ys, xs in itertools.product(*cuts)]


def _of_one_image(image: tf.Tensor, kernel: tf.Tensor, layer: Any) -> tf.Tensor:
    """By the op `Conv`, which oneDNN leaves alone. It has no gradient, so it gets Conv2D's."""
    how = {"strides": [1, *layer.strides, 1], "padding": layer.padding.upper()}

    @tf.custom_gradient
    def convolved(image: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Usual]:
        def gradients(after: tf.Tensor) -> Any:
            ops, given = tf.raw_ops, how | {"out_backprop": after}
            return (
                ops.Conv2DBackpropInput(input_sizes=tf.shape(image), filter=kernel, **given),
                ops.Conv2DBackpropFilter(input=image, filter_sizes=kernel.shape, **given),
            )

        return tf.raw_ops.Conv(input=image, filter=kernel, dilations=[1] * 4, **how), gradients

    return tf.ensure_shape(convolved(image, kernel), layer.compute_output_shape(image.shape))
