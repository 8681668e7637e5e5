"""Workarounds that keep CPU convolutions off oneDNN's reference kernel.

That kernel is about 300 times slower than oneDNN's others. TensorFlow falls back to it for a batch
of one image, and for the gradient of a kernel that is larger than its feature map.

Importing this module patches Keras's convolution layers. Inside `use_fast_cpu_convolutions`,
they compute the same values in another way, provided that the batch size is static. Nothing
changes outside it, so an exported model holds plain convolutions.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import tensorflow as tf
from keras import layers

LayerMethod = Callable[..., tf.Tensor]
_is_enabled = ContextVar("fast_cpu_convolutions", default=False)


@contextmanager
def use_fast_cpu_convolutions(on_cpu: bool) -> Iterator[None]:
    """Make the convolutions inside this context avoid oneDNN's slow kernel, if `on_cpu` is true."""
    token = _is_enabled.set(on_cpu)
    try:
        yield
    finally:
        _is_enabled.reset(token)


def _patch_method(layer_class: type, method_name: str) -> Callable[[LayerMethod], LayerMethod]:
    """Return a decorator that installs a workaround for a method of a Keras layer.

    The workaround gets the original method as its first argument. The class itself is patched, so
    that pretrained networks and users' own networks are covered too.
    """

    def install(workaround: LayerMethod) -> LayerMethod:
        """Replace the layer class's method with one that can use this workaround."""
        original = getattr(layer_class, method_name)

        def dispatch(layer: Any, inputs: tf.Tensor, *rest: tf.Tensor) -> tf.Tensor:
            """Use the workaround if it is enabled and suits the input, or else Keras's method."""
            is_plain = layer.data_format == "channels_last" and set(layer.dilation_rate) == {1}
            if _is_enabled.get() and is_plain and inputs.dtype == tf.float32 and inputs.shape[0]:
                return workaround(original, layer, inputs, *rest)
            return original(layer, inputs, *rest)

        setattr(layer_class, method_name, tf.autograph.experimental.do_not_convert(dispatch))
        return workaround

    return install


@_patch_method(layers.Conv2D, "convolution_op")
def _convolve(original: LayerMethod, layer: Any, inputs: tf.Tensor, kernel: Any) -> tf.Tensor:
    """Convolve a tiny feature map by a matrix product, and a single image by another op."""
    if layer.groups == 1 and _is_smaller_than_kernel(inputs.shape, layer):
        patches = tf.concat(_slice_by_kernel_position(inputs, layer), -1)
        return tf.tensordot(patches, tf.reshape(kernel, [patches.shape[-1], -1]), 1)
    if layer.groups == 1 and inputs.shape[0] == 1:
        return _convolve_single_image(inputs, tf.convert_to_tensor(kernel), layer)
    return original(layer, inputs, kernel)


@_patch_method(layers.Conv2DTranspose, "call")
@_patch_method(layers.SeparableConv2D, "call")
def _call_on_at_least_two_images(original: LayerMethod, layer: Any, inputs: tf.Tensor) -> tf.Tensor:
    """Call the layer on two copies of a single image, and keep one result.

    Both layers contain a plain convolution: the transposed one in its gradient, and the separable
    one in its second half.
    """
    if inputs.shape[0] > 1:
        return original(layer, inputs)
    return original(layer, tf.concat([inputs, inputs], 0))[:1]


@_patch_method(layers.Conv2DTranspose, "call")
@_patch_method(layers.SeparableConv2D, "call")
@_patch_method(layers.DepthwiseConv2D, "call")
def _call_on_padded_input(original: LayerMethod, layer: Any, inputs: tf.Tensor) -> tf.Tensor:
    """Pad a tiny feature map to the kernel's size, call the layer, and crop the result."""
    if not _is_smaller_than_kernel(inputs.shape, layer):
        return original(layer, inputs)

    _, height, width, _ = layer.compute_output_shape(tuple(inputs.shape))
    paddings = []
    axes = zip(inputs.shape[1:3], layer.kernel_size, layer.strides, strict=True)
    for size, kernel_size, stride in axes:
        # Zeros are added in whole strides, so that the layer's own padding stays the same.
        missing = max(kernel_size - size, 0)
        paddings.append([0, (missing + stride - 1) // stride * stride])
    padded = tf.pad(inputs, [[0, 0], *paddings, [0, 0]])
    return original(layer, padded)[:, :height, :width]


def _is_smaller_than_kernel(shape: Sequence[Any], layer: Any) -> bool:
    """Return whether a layer with `same` padding has a kernel taller or wider than its input."""
    height, width = shape[1:3]
    if layer.padding != "same" or not height or not width:
        return False
    kernel_height, kernel_width = layer.kernel_size
    return height < kernel_height or width < kernel_width


def _slice_by_kernel_position(inputs: tf.Tensor, layer: Any) -> list[tf.Tensor]:
    """Return the input values that each position of the kernel sees, under `same` padding."""
    paddings = []
    slices_by_axis = []
    axes = zip(inputs.shape[1:3], layer.kernel_size, layer.strides, strict=True)
    for size, kernel_size, stride in axes:
        span = (size - 1) // stride * stride + 1
        missing = max(span + kernel_size - 1 - size, 0)
        paddings.append([missing // 2, missing - missing // 2])
        slices_by_axis.append([slice(start, start + span, stride) for start in range(kernel_size)])

    padded = tf.pad(inputs, [[0, 0], *paddings, [0, 0]])
    return [padded[:, rows, columns] for rows, columns in itertools.product(*slices_by_axis)]


def _convolve_single_image(image: tf.Tensor, kernel: tf.Tensor, layer: Any) -> tf.Tensor:
    """Convolve a batch of one image with the op `Conv`, which oneDNN does not replace.

    That op has no gradient, so it is given the gradient of Conv2D.
    """
    options = {"strides": [1, *layer.strides, 1], "padding": layer.padding.upper()}

    @tf.custom_gradient
    def convolve(image: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        """Convolve one image, and return the result with its custom gradient function."""

        def compute_gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            """Return the gradients of the convolution with respect to the image and the kernel."""
            image_gradient = tf.raw_ops.Conv2DBackpropInput(
                input_sizes=tf.shape(image), filter=kernel, out_backprop=upstream, **options
            )
            kernel_gradient = tf.raw_ops.Conv2DBackpropFilter(
                input=image, filter_sizes=kernel.shape, out_backprop=upstream, **options
            )
            return image_gradient, kernel_gradient

        output = tf.raw_ops.Conv(input=image, filter=kernel, dilations=[1, 1, 1, 1], **options)
        return output, compute_gradients

    return tf.ensure_shape(convolve(image, kernel), layer.compute_output_shape(image.shape))
