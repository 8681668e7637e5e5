"""Turning the setting task.class_weights into a loss weight for each class."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat

from pipelines.core import UserError, format_suggestion

Weights = Literal["balanced"] | list[NonNegativeFloat] | dict[str | int, NonNegativeFloat]


def compute_class_weights(
    setting: Weights | None, class_names: Sequence[str], class_counts: Sequence[int]
) -> np.ndarray:
    """Return each class's loss weight, which is 1 unless the setting says otherwise.

    "balanced" makes each weight inversely proportional to the class's count. Raise UserError for
    an unknown class, a list of the wrong length, or weights that are all 0.
    """
    weights = np.ones(len(class_names), np.float32)
    if setting == "balanced":
        mean_count = sum(class_counts) / np.count_nonzero(class_counts)
        weights[: len(class_counts)] = mean_count / np.clip(class_counts, 1, None)
    elif isinstance(setting, dict):
        for key, weight in setting.items():
            name = str(key)  # YAML reads a class name such as 7 as a number.
            if name not in class_names:
                hint = format_suggestion(name, class_names)
                raise UserError(f"task.class_weights: no class is called {name}.{hint}")
            weights[class_names.index(name)] = weight
    elif setting is not None:
        if len(setting) != len(weights):
            raise UserError(f"task.class_weights needs {len(weights)} values, one for each class.")
        weights[:] = setting

    if not weights.any():
        raise UserError("task.class_weights are all 0, so nothing would be learned.")
    return weights
