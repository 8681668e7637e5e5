"""A backbone's layers by stage, under the same names for every network."""

import math
from typing import Literal, get_args

import keras
import numpy as np

from pipelines.models.pyramid import PROBE

Stage = Literal["stem", "stage1", "stage2", "stage3", "stage4"]
STAGES: tuple[str, ...] = get_args(Stage)


def stages_of(network: keras.Model) -> dict[str, list[keras.Layer]]:
    """Those with weights. Where their names do not begin with a stage's, the last stage is the
    layers that give the smallest maps, the one before it gives maps twice as large, and so on.
    """
    models = (each for each in network._flatten_layers() if isinstance(each, keras.Model))
    body = max(models, key=lambda each: len(each.layers))
    weighted = [layer for layer in body.layers if layer.weights]
    names = [layer.name.partition("_")[0] for layer in weighted]
    if not set(names) <= set(STAGES):
        names = [STAGES[max(len(STAGES) - 1 - n, 0)] for n in _doublings(body, weighted)]
    pairs = list(zip(names, weighted, strict=True))
    return {stage: [layer for name, layer in pairs if name == stage] for stage in STAGES}


def _doublings(body: keras.Model, weighted: list[keras.Layer]) -> list[int]:
    outputs = [layer._inbound_nodes[0].output_tensors[0] for layer in weighted]
    probe = keras.Input([side or PROBE for side in body.inputs[0].shape[1:]])
    found = keras.tree.flatten(keras.Model(body.inputs[0], outputs)(probe))
    # Squeeze-and-excite pools to one pixel within a stage, so a later and larger map counts.
    sides = np.maximum.accumulate([x.shape[1] if x.ndim == 4 else 0 for x in found[::-1]])[::-1]
    smallest = min(filter(None, sides), default=1)
    return [round(math.log2(max(side / smallest, 1))) for side in sides]
