"""A backbone's layers by stage, under the same names for every network."""

import re
from collections.abc import Sequence
from typing import Literal, get_args

import keras

from pipelines.models.measuring import measure_halvings

Stage = Literal["stem", "stage1", "stage2", "stage3", "stage4"]
STAGES: tuple[str, ...] = get_args(Stage)


def stages_of(
    network: keras.Model, starts: Sequence[str] | None = None
) -> dict[str, list[keras.Layer]]:
    """Return the layers with weights in each stage. `starts` are `Backbone.stage_starts`.

    A network may name each layer after its stage. Otherwise stage4 is the layers that give the
    smallest maps, stage3 those that give maps twice as large, and so on.
    """
    models = (layer for layer in network._flatten_layers() if isinstance(layer, keras.Model))
    body = max(models, key=lambda model: len(model.layers))
    weighted = [layer for layer in body.layers if layer.weights]
    names = [layer.name.partition("_")[0] for layer in weighted]
    if not set(names) <= set(STAGES):
        if starts is None:
            halvings = measure_halvings(body, weighted)
        else:
            halvings = _declared_halvings(weighted, starts)
        names = [STAGES[max(len(STAGES) - 1 - count, 0)] for count in halvings]
    pairs = list(zip(names, weighted, strict=True))
    return {stage: [layer for name, layer in pairs if name == stage] for stage in STAGES}


def _declared_halvings(weighted: list[keras.Layer], starts: Sequence[str]) -> list[int]:
    """Return how many stages begin after each layer. A network that was cut short has fewer."""
    positions = []
    for pattern in starts:
        positions += [at for at, layer in enumerate(weighted) if re.match(pattern, layer.name)][:1]
    return [sum(start > position for start in positions) for position in range(len(weighted))]
