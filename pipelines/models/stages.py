"""Grouping a backbone's layers into stages, which have the same names in every network."""

import re
from collections.abc import Sequence
from typing import Literal, get_args

import keras

from pipelines.models.measuring import measure_halvings

BackboneStage = Literal["stem", "stage1", "stage2", "stage3", "stage4"]
STAGES: tuple[str, ...] = get_args(BackboneStage)


def group_layers_by_stage(
    network: keras.Model, start_patterns: Sequence[str] | None = None
) -> dict[str, list[keras.Layer]]:
    """Return the layers with weights in each stage of a backbone, by stage name.

    If every layer's name starts with a stage's name, those names decide. Otherwise stage4 holds
    the layers with the smallest feature maps, stage3 those with maps twice as large, and so on.
    `start_patterns` come from `Backbone.list_stage_starts`. If they are None, the stages are
    measured with a probe image.
    """
    models = [layer for layer in network._flatten_layers() if isinstance(layer, keras.Model)]
    body = max(models, key=lambda model: len(model.layers))
    weighted_layers = [layer for layer in body.layers if layer.weights]

    stage_names = [layer.name.partition("_")[0] for layer in weighted_layers]
    if not set(stage_names) <= set(STAGES):
        if start_patterns is None:
            halvings = measure_halvings(body, weighted_layers)
        else:
            halvings = _count_declared_halvings(weighted_layers, start_patterns)
        stage_names = [STAGES[max(len(STAGES) - 1 - count, 0)] for count in halvings]

    layers_by_stage: dict[str, list[keras.Layer]] = {stage: [] for stage in STAGES}
    for stage, layer in zip(stage_names, weighted_layers, strict=True):
        layers_by_stage[stage].append(layer)
    return layers_by_stage


def _count_declared_halvings(
    weighted_layers: list[keras.Layer], start_patterns: Sequence[str]
) -> list[int]:
    """Return how many stages start after each layer.

    A pattern that matches no layer is skipped, because the network may have been cut short.
    """
    starts = []
    for pattern in start_patterns:
        for position, layer in enumerate(weighted_layers):
            if re.match(pattern, layer.name):
                starts.append(position)
                break
    return [sum(start > position for start in starts) for position in range(len(weighted_layers))]
