"""The strides of a network that declares none, such as a user's, from the sizes of its maps."""

import math
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers

from pipelines.core import UserError

PROBE = 512  # the side of the image that is sent through
NO_FEATURES = (layers.InputLayer, layers.ZeroPadding2D, layers.Rescaling, layers.Normalization)


def measure_maps(body: keras.Model) -> tuple[KerasTensor, dict[int, KerasTensor]]:
    """Return a new input of the network, and the last map that it gives at each stride."""
    last = body.output["map"] if isinstance(body.output, dict) else body.outputs[0]
    if len(last.shape) != 4 or body.inputs[0].shape[1] is not None:
        raise UserError("Masks and boxes need a backbone that takes any size.")
    images, probe = keras.Input(body.inputs[0].shape[1:]), _probe_for(body)
    last_side = keras.Model(body.inputs[0], last)(probe).shape[1]
    if last_side == 1:
        raise UserError("This model pools away where things lie. Use model=plain_encoder.")
    maps, probed = {}, _outputs_by_operation(body, probe)
    for operation, tensor in _outputs_by_operation(body, images).items():
        if isinstance(operation, NO_FEATURES) or len(tensor.shape) != 4:
            continue
        side = probed[operation].shape[1]
        stride = 1 << round(math.log2(PROBE / side))
        if last_side <= side <= PROBE // stride:
            maps[stride] = tensor, PROBE // stride - side
    return images, {stride: _padded(*maps[stride]) for stride in sorted(maps)}


def measure_halvings(body: keras.Model, weighted: list[keras.Layer]) -> list[int]:
    """Return how many times the maps are halved after each of these layers."""
    outputs = _outputs_by_operation(body, _probe_for(body))
    sides = [outputs[layer].shape[1] if outputs[layer].ndim == 4 else 0 for layer in weighted]
    # Squeeze-and-excite pools to one pixel within a stage, so a later and larger map counts.
    sides = np.maximum.accumulate(sides[::-1])[::-1].tolist()
    smallest = min(filter(None, sides), default=1)
    return [round(math.log2(max(side / smallest, 1))) for side in sides]


def _probe_for(body: keras.Model) -> KerasTensor:
    return keras.Input([side or PROBE for side in body.inputs[0].shape[1:]])


def _outputs_by_operation(body: keras.Model, images: KerasTensor) -> dict[Any, KerasTensor]:
    """Call the network's own layers on another input, and return each one's output."""
    outputs: dict[Any, KerasTensor] = {}

    def call(operation: Any, *arguments: Any, **options: Any) -> Any:
        result = operation(*arguments, **options)
        # ConvNeXt's last layer is called on both the map and its mean, and the map counts.
        if operation not in outputs or outputs[operation].shape[1:3] == (1, 1):
            outputs[operation] = keras.tree.flatten(result)[0]
        return result

    inputs = keras.tree.pack_sequence_as(body.input, [images])
    keras.models.clone_model(body, inputs, clone_function=lambda layer: layer, call_function=call)
    return {operation: outputs[operation] for operation in body.operations if operation in outputs}


def _padded(tensor: KerasTensor, missing: int) -> KerasTensor:
    """Unpadded convolutions leave a map a fixed number of pixels short."""
    if not missing:
        return tensor
    return layers.ZeroPadding2D([(missing // 2, missing - missing // 2)] * 2)(tensor)
