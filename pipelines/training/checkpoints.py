"""Checkpoints: one .npz file each, replaced whole.

Arrays are named NETWORK/PART/NUMBER, where the part is weights, average or optimizer and the
number is the variable's place in Keras's list. `state` is JSON: the format, and the standing.
"""

import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from pipelines import storage
from pipelines.errors import UserError
from pipelines.training.learner import Learner

FORMAT = 1


@dataclass
class Standing:
    """All that a run has to remember besides its variables."""

    step: int = 0
    evaluated_at: int | None = None
    evaluations: int = 0
    since_best: int = 0
    metrics: dict[str, float] = field(default_factory=dict)
    baselines: dict[str, float] = field(default_factory=dict)
    best: dict[str, Any] | None = None
    loss_sums: dict[str, float] = field(default_factory=dict)  # since the last logged line
    summed_steps: int = 0
    skipped: list[str] = field(default_factory=list)
    repaired: list[str] = field(default_factory=list)

    def results(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "metrics": self.metrics,
            "best": self.best,
            "bad_examples": len(self.skipped),
            "repaired_examples": len(self.repaired),
        }


def save(path: Path, learners: Mapping[str, Learner], standing: Standing) -> None:
    arrays: dict[str, Any] = {
        f"{name}/{part}/{number}": variable.numpy()
        for name, learner in learners.items()
        for part, variables in learner.state().items()
        for number, variable in enumerate(variables)
    }
    with storage.atomic_file(path) as file:
        np.savez(file, state=json.dumps({"format": FORMAT, **asdict(standing)}), **arrays)


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file, np.load(file) as archive:
                self.arrays = dict(archive)
            state = json.loads(str(self.arrays.pop("state")))
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise UserError(f"{path} is damaged ({error}). Copy it again.") from error
        storage.require_format(path, state.pop("format"), FORMAT)
        self.standing = Standing(**state)

    def part(self, network: str, part: str) -> list[np.ndarray]:
        count = sum(name.startswith(f"{network}/{part}/") for name in self.arrays)
        return [self.arrays[f"{network}/{part}/{number}"] for number in range(count)]

    def evaluated_weights(self, network: str) -> list[np.ndarray]:
        return self.part(network, "average") or self.part(network, "weights")

    def restore(self, learners: Mapping[str, Learner]) -> None:
        for name, learner in learners.items():
            for part, variables in learner.state().items():
                self.assign(variables, self.part(name, part))

    def assign(self, variables: Sequence[tf.Variable], values: Sequence[np.ndarray]) -> None:
        if [tuple(v.shape) for v in variables] != [value.shape for value in values]:
            raise UserError(f"{self.path} does not fit the model. Has the model's code changed?")
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
