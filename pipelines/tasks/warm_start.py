"""Carrying a head's weights over to a run whose classes differ, for init_from."""

from dataclasses import dataclass

import numpy as np

from pipelines.core import Schema
from pipelines.models.blocks import HEAD_PREFIX

# For each layer of a head that has weights for each class, the axis along which they lie.
CLASS_AXES = {HEAD_PREFIX: -1, f"{HEAD_PREFIX}_units": -1, f"{HEAD_PREFIX}_condition": 0}
# This layer has none, but the classes' weights were learned on its output.
STANDARDIZATION_LAYER = f"{HEAD_PREFIX}_standardized"


@dataclass(frozen=True)
class ClassMatch:
    """The classes, tags or values of a new run, matched by name with those of an earlier run."""

    new: Schema
    saved: Schema

    @property
    def is_identical(self) -> bool:
        """Whether every output means the same in both runs."""
        new, saved = (
            [(spec.classes, spec.offset) for spec in schema.fields.values() if spec.classes]
            for schema in (self.new, self.saved)
        )
        return new == saved

    @property
    def saved_indices(self) -> dict[int, int]:
        """The earlier run's index of each class that it knows, by the new run's index."""
        saved = {meaning: index for index, meaning in enumerate(_list_meanings(self.saved))}
        meanings = enumerate(_list_meanings(self.new))
        return {index: saved[meaning] for index, meaning in meanings if meaning in saved}

    def carry_over(self, layer: str, initial: np.ndarray, saved: np.ndarray) -> np.ndarray | None:
        """Return a head's variable with the saved values that still apply, or None if none do."""
        if self.is_identical and initial.shape == saved.shape:
            return saved
        indices = self.saved_indices
        if indices and layer == STANDARDIZATION_LAYER:
            return saved
        if not indices or layer not in CLASS_AXES:
            return None

        merged = initial.copy()
        target, source = (np.moveaxis(array, CLASS_AXES[layer], 0) for array in (merged, saved))
        counts = _count_outputs(self.new), _count_outputs(self.saved)
        if (len(target), len(source)) != counts or target.shape[1:] != source.shape[1:]:
            return None
        target[list(indices)] = source[list(indices.values())]
        return merged


def _list_meanings(schema: Schema) -> list[tuple[str, float]]:
    """Return each output's name, with the offset that is subtracted from it if it is a value."""
    names = schema.output_names
    offsets = schema.fields["value"].offset if "value" in schema.fields else ()
    return list(zip(names, offsets or [0.0] * len(names), strict=False))


def _count_outputs(schema: Schema) -> int:
    """Return the number of classes that a head has weights for, including any spare ones."""
    return len(schema.output_names) + schema.spare_classes
