"""Checkpoints: one .npz file each, replaced whole.

Arrays are named NETWORK/PART/VARIABLE, where the part is weights, average or optimizer. Format 1
has a variable's place in Keras's list for its name, so a released model must keep its layers'
names and their order. `state` is JSON: the format, and TrainerState.
"""

import json
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.core import UserError, log
from pipelines.io import storage
from pipelines.tasks import Task
from pipelines.tracking.run_folder import RunFolder
from pipelines.training.learner import Learner, by_name

FORMAT = 3


@dataclass
class TrainerState:
    """All that a run has to remember besides its variables."""

    step: int = 0
    evaluated_at: int | None = None
    evaluations: int = 0
    since_best: int = 0
    metrics: dict[str, float] = field(default_factory=dict)
    baselines: dict[str, float] = field(default_factory=dict)
    best: dict[str, Any] | None = None
    tuned: dict[str, Any] = field(default_factory=dict)  # the task's, since format 3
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


class Writer:
    """Saves in the background, in order. A failure is raised by a later call."""

    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self._thread = ThreadPoolExecutor(1)
        self._pending = deque[Future[None]]()

    def save(self, name: str, learners: Mapping[str, Learner], state: TrainerState) -> None:
        self.wait(but=1)  # the best and the last often come together
        arrays = {
            f"{network}/{part}/{key}": variable.numpy()
            for network, learner in learners.items()
            for part, variables in learner.state().items()
            for key, variable in variables.items()
        }
        self._pending.append(self._thread.submit(self._write, name, arrays, deepcopy(state)))

    def wait(self, but: float = 0) -> None:
        """Until no more than so many are left to write."""
        while self._pending and (len(self._pending) > but or self._pending[0].done()):
            self._pending.popleft().result()

    def close(self) -> None:
        with self._thread:
            self.wait()

    def _write(self, name: str, arrays: dict[str, Any], state: TrainerState) -> None:
        backup = self.run.checkpoint("previous") if name == "last" else None
        with storage.atomic_file(self.run.checkpoint(name), backup) as file:
            np.savez(file, state=json.dumps({"format": FORMAT, **asdict(state)}), **arrays)
        if name == "last":
            self.run.update_results(**state.results())


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            try:
                with np.load(file) as archive:
                    if name := archive.zip.testzip():
                        raise ValueError(f"{name} has a wrong checksum")
                    self.arrays = dict(archive)
                state = json.loads(str(self.arrays.pop("state")))
            except Exception as error:  # NumPy and zipfile raise many types on damaged files
                raise storage.Damaged(path, error) from error
        self.format = state.pop("format")
        storage.require_format(path, self.format, FORMAT)
        self.state = TrainerState(**state)

    def part(self, network: str, part: str) -> dict[str, np.ndarray]:
        prefix = f"{network}/{part}/"
        found = {k.removeprefix(prefix): v for k, v in self.arrays.items() if k.startswith(prefix)}
        return {k: found[k] for k in sorted(found, key=int)} if self.format == 1 else found

    def evaluated_weights(self, network: str) -> dict[str, np.ndarray]:
        return self.part(network, "average") or self.part(network, "weights")

    def restore(self, learners: Mapping[str, Learner]) -> None:
        for name, learner in learners.items():
            for part, variables in learner.state().items():
                self.assign(variables, self.part(name, part))

    def assign(self, variables: Mapping[str, Any], saved: Mapping[str, np.ndarray]) -> None:
        values = self.matched(variables, saved)
        for name, variable in variables.items():
            if tuple(variable.shape) != values[name].shape:
                shapes = f"{name} is {values[name].shape} there and {tuple(variable.shape)} here"
                raise UserError(f"{self.path} does not fit the model: {shapes}.")
            variable.assign(values[name])

    def matched(
        self, variables: Mapping[str, Any], saved: Mapping[str, np.ndarray]
    ) -> Mapping[str, np.ndarray]:
        """By name, or in format 1 by order."""
        if self.format == 1 and len(variables) == len(saved):
            return dict(zip(variables, saved.values(), strict=True))
        if variables.keys() == saved.keys():
            return saved
        odd = next(name for name in (*variables, *saved) if (name in saved) != (name in variables))
        lacking = "" if self.format == 1 else f", and only one has {odd}"
        counts = f"it has {len(saved)} arrays, the model {len(variables)}{lacking}"
        raise UserError(f"{self.path} does not fit the model: {counts}.")


def newest_sound(run: RunFolder, tidy: bool) -> Checkpoint:
    """To resume from. With `tidy`, it becomes the last, and damaged ones are set aside."""
    newest, damaged = None, []
    for path in map(run.checkpoint, ("last", "previous", "best")):
        try:
            found = Checkpoint(path)
            newest = found if newest is None or found.state.step > newest.state.step else newest
        except storage.Damaged:
            log.warning("%s is damaged.", path)
            damaged.append(path)
        except FileNotFoundError:
            continue
    if newest is None:
        raise UserError(
            f"{run.path} has no sound checkpoint to go on from, and is left as it is. "
            "Put one back in checkpoints/, or start again in another folder."
        )
    log.info("Resuming at step %d, from %s.", newest.state.step, newest.path.name)
    if tidy:
        for path in damaged:
            path.replace(path.with_suffix(".npz.damaged"))
        is_best = newest.state.best and newest.state.best["step"] == newest.state.step
        if newest.path.stem != "last":
            storage.copy(newest.path, run.checkpoint("last"))
        if is_best and run.keeps_best and not run.checkpoint("best").exists():
            storage.copy(newest.path, run.checkpoint("best"))
    return newest


def warm_start(task: Task, checkpoint: Checkpoint, same_classes: bool) -> None:
    for name, network in task.networks.items():
        variables, saved = by_name(network.weights), checkpoint.evaluated_weights(name)
        if not saved and network is not task.network:
            log.info("init_from: that run has no %s, so it starts afresh.", name)
            continue
        values = dict(checkpoint.matched(variables, saved))
        for key, variable in variables.items():
            values[key] = task.warm_start_value(key, variable.numpy(), values[key], same_classes)
        checkpoint.assign(variables, values)
