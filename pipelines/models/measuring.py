"""Measuring the strides of a network that declares none, such as a user's own.

A symbolic probe image of a known size is passed through the network, and the size of each layer's
output gives its stride.
"""

import math
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers

from pipelines.core import UserError

PROBE_SIZE = 512  # the height and width of the probe image
# The outputs of these layers are not feature maps.
NON_FEATURE_LAYERS = (
    layers.InputLayer,
    layers.ZeroPadding2D,
    layers.Rescaling,
    layers.Normalization,
)


def measure_feature_maps(body: keras.Model) -> tuple[KerasTensor, dict[int, KerasTensor]]:
    """Return a new input of the network, and the last feature map that it gives at each stride.

    Raise a UserError if the network has a fixed input size, or does not end in a feature map.
    """
    last_map = body.output["map"] if isinstance(body.output, dict) else body.outputs[0]
    if len(last_map.shape) != 4 or body.inputs[0].shape[1] is not None:
        raise UserError(
            "Masks and boxes need a backbone that takes images of any size and returns a feature "
            "map. Use another model, such as model=plain_encoder."
        )

    images = keras.Input(body.inputs[0].shape[1:])
    probe = _make_probe(body)
    last_size = keras.Model(body.inputs[0], last_map)(probe).shape[1]
    if last_size == 1:
        raise UserError(
            "This model pools over the whole image, so it loses the positions that masks and boxes "
            "need. Use model=plain_encoder."
        )

    probe_outputs = _trace_outputs(body, probe)
    feature_maps = {}
    missing_pixels = {}
    for operation, output in _trace_outputs(body, images).items():
        if isinstance(operation, NON_FEATURE_LAYERS) or len(output.shape) != 4:
            continue
        size = probe_outputs[operation].shape[1]
        stride = 1 << round(math.log2(PROBE_SIZE / size))
        full_size = PROBE_SIZE // stride
        if last_size <= size <= full_size:
            feature_maps[stride] = output
            missing_pixels[stride] = full_size - size

    padded_maps = {
        stride: _pad_feature_map(feature_maps[stride], missing_pixels[stride])
        for stride in sorted(feature_maps)
    }
    return images, padded_maps


def measure_halvings(body: keras.Model, weighted_layers: list[keras.Layer]) -> list[int]:
    """Return how many times the network halves its feature maps after each of these layers."""
    outputs = _trace_outputs(body, _make_probe(body))
    sizes = [
        outputs[layer].shape[1] if outputs[layer].ndim == 4 else 0 for layer in weighted_layers
    ]
    # Squeeze-and-excite pools to one pixel in the middle of a stage. So each layer takes the
    # largest size from itself to the end of the network.
    sizes = np.maximum.accumulate(sizes[::-1])[::-1].tolist()

    min_size = min((size for size in sizes if size), default=1)
    return [round(math.log2(max(size / min_size, 1))) for size in sizes]


def _make_probe(body: keras.Model) -> KerasTensor:
    """Return a symbolic input for the network, with PROBE_SIZE for each unknown dimension."""
    return keras.Input([size or PROBE_SIZE for size in body.inputs[0].shape[1:]])


def _trace_outputs(body: keras.Model, images: KerasTensor) -> dict[Any, KerasTensor]:
    """Call the network's own layers on another input, and return each one's output, in order."""
    outputs: dict[Any, KerasTensor] = {}

    def call_and_record(operation: Any, *arguments: Any, **options: Any) -> Any:
        """Call one layer, and record its output tensor."""
        result = operation(*arguments, **options)
        # ConvNeXt's last layer is called on both the feature map and its mean. Keep the former.
        if operation not in outputs or outputs[operation].shape[1:3] == (1, 1):
            outputs[operation] = keras.tree.flatten(result)[0]
        return result

    inputs = keras.tree.pack_sequence_as(body.input, [images])
    keras.models.clone_model(
        body, inputs, clone_function=lambda layer: layer, call_function=call_and_record
    )
    return {operation: outputs[operation] for operation in body.operations if operation in outputs}


def _pad_feature_map(feature_map: KerasTensor, missing_pixels: int) -> KerasTensor:
    """Add back, as zeros, the fixed number of rows and columns that unpadded convolutions lose."""
    if not missing_pixels:
        return feature_map
    padding = (missing_pixels // 2, missing_pixels - missing_pixels // 2)
    return layers.ZeroPadding2D([padding, padding])(feature_map)
