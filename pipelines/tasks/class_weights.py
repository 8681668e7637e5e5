"""The setting task.class_weights."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat

from pipelines.core import UserError, suggestion

Weights = Literal["balanced"] | list[NonNegativeFloat] | dict[str | int, NonNegativeFloat]


def weights_of(setting: Weights | None, names: Sequence[str], counts: Sequence[int]) -> np.ndarray:
    weights = np.ones(len(names), np.float32)
    if setting == "balanced":
        weights[: len(counts)] = sum(counts) / np.count_nonzero(counts) / np.clip(counts, 1, None)
    elif isinstance(setting, dict):
        for name, weight in ((str(k), v) for k, v in setting.items()):
            if name not in names:
                hint = suggestion(name, names)
                raise UserError(f"task.class_weights: no class is called {name}.{hint}")
            weights[names.index(name)] = weight
    elif setting is not None:
        if len(setting) != len(weights):
            raise UserError(f"task.class_weights needs {len(weights)} values, one a class.")
        weights[:] = setting
    if not weights.any():
        raise UserError("task.class_weights are all 0, so nothing would be learned.")
    return weights
