"""Saving and loading checkpoints. Each one is a single .npz file that is replaced atomically.

An array's key is NETWORK/PART/VARIABLE, where PART is `weights`, `average` or `optimizer`. The key
`state` holds JSON: the format number and the TrainerState.

Since format 4, large frozen weights are stored once for the run, in frozen.npz. The key `frozen` of
the JSON then gives each such array's key in that file.

In format 1, VARIABLE is the variable's position in Keras's list, and not its name. So a released
model must keep both the names and the order of its layers.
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
from pipelines.tasks.warm_start import ClassMatch
from pipelines.tracking.run_folder import RunFolder
from pipelines.training.frozen_weights import FrozenWeightsFile
from pipelines.training.learner import Learner, index_by_name

FORMAT = 4


@dataclass
class TrainerState:
    """Everything that a run needs in order to resume, besides its variables."""

    step: int = 0
    evaluated_at: int | None = None  # the step of the last evaluation
    evaluations: int = 0  # how many there have been
    since_best: int = 0  # evaluations since the best one
    metrics: dict[str, float] = field(default_factory=dict)  # of the last evaluation
    baselines: dict[str, float] = field(default_factory=dict)
    best: dict[str, Any] | None = None  # the `step` and `metrics` of the best evaluation
    tuned: dict[str, Any] = field(default_factory=dict)  # `Task.tuned`, since format 3
    no_interval: str | None = None  # why the objective has none, since format 4
    loss_sums: dict[str, float] = field(default_factory=dict)  # since the last logged line
    summed_steps: int = 0  # how many steps are in `loss_sums`
    skipped: list[str] = field(default_factory=list)  # the bad examples that were skipped
    repaired: list[str] = field(default_factory=list)  # the examples that were repaired

    def to_results(self) -> dict[str, Any]:
        """Return the part of this state that goes into results.json."""
        return {
            "step": self.step,
            "metrics": self.metrics,
            "best": self.best,
            "no_interval": self.no_interval,
            "bad_examples": len(self.skipped),
            "repaired_examples": len(self.repaired),
        }


class CheckpointWriter:
    """Write checkpoints in order on a background thread. A later call raises any write error."""

    def __init__(self, run: RunFolder) -> None:
        """Create the background thread that writes a run's checkpoints."""
        self.run = run
        self._frozen_file = FrozenWeightsFile(run.frozen_weights_path)
        self._executor = ThreadPoolExecutor(1)
        self._pending: deque[Future[None]] = deque()

    def save(self, name: str, learners: Mapping[str, Learner], state: TrainerState) -> None:
        """Copy the variables and the state now, and queue them to be written as NAME.npz."""
        # One write may stay in the queue, because `best` and `last` are often saved together.
        self.wait(max_pending=1)

        arrays = {}
        frozen_keys = []
        for network_name, learner in learners.items():
            frozen_names = learner.list_frozen_names()
            for part, variables in learner.collect_variables().items():
                for variable_name, variable in variables.items():
                    key = f"{network_name}/{part}/{variable_name}"
                    arrays[key] = variable.numpy()
                    if part != "optimizer" and variable_name in frozen_names:
                        frozen_keys.append(key)
        write = self._executor.submit(self._write, name, arrays, frozen_keys, deepcopy(state))
        self._pending.append(write)

    def wait(self, max_pending: float = 0) -> None:
        """Wait until at most `max_pending` writes are left, and raise the error of a failed one."""
        while self._pending and (len(self._pending) > max_pending or self._pending[0].done()):
            self._pending.popleft().result()

    def close(self) -> None:
        """Finish all writes, and stop the thread."""
        with self._executor:
            self.wait()

    def _write(
        self, name: str, arrays: dict[str, Any], frozen_keys: list[str], state: TrainerState
    ) -> None:
        """Write one checkpoint.

        For `last`, also keep the old file as `previous`, and update results.json.
        """
        backup = self.run.get_checkpoint_path("previous") if name == "last" else None
        with storage.open_atomic_file(self.run.get_checkpoint_path(name), backup) as file:
            frozen = self._frozen_file.store({key: arrays[key] for key in frozen_keys})
            own_arrays = {key: array for key, array in arrays.items() if key not in frozen}
            header = {"format": FORMAT, "frozen": frozen, **asdict(state)}
            np.savez(file, state=json.dumps(header), **own_arrays)
        if name == "last":
            self.run.update_results(**state.to_results())


class Checkpoint:
    """A checkpoint file that has been read into memory, with its checksums verified."""

    def __init__(self, path: Path) -> None:
        """Read the file. Raise an error if it is damaged, or comes from a later release."""
        self.path = path
        with path.open("rb") as file:
            try:
                with np.load(file) as archive:
                    damaged_member = archive.zip.testzip()
                    if damaged_member:
                        raise ValueError(f"{damaged_member} has a wrong checksum")
                    self.arrays = dict(archive)
                state = json.loads(str(self.arrays.pop("state")))
            except Exception as error:  # NumPy and zipfile raise many types for damaged files.
                raise storage.DamagedFileError(path, error) from error

        self.format = state.pop("format")
        storage.require_format(path, self.format, FORMAT)
        frozen_file = FrozenWeightsFile(RunFolder(path.parents[1]).frozen_weights_path)
        self.arrays |= frozen_file.load(state.pop("frozen", {}))
        self.state = TrainerState(**state)

    def get_arrays(self, network_name: str, part: str) -> dict[str, np.ndarray]:
        """Return a network's `weights`, `average` or `optimizer` arrays, by variable name."""
        prefix = f"{network_name}/{part}/"
        arrays = {
            key.removeprefix(prefix): array
            for key, array in self.arrays.items()
            if key.startswith(prefix)
        }
        if self.format == 1:
            return {position: arrays[position] for position in sorted(arrays, key=int)}
        return arrays

    def get_evaluation_weights(self, network_name: str) -> dict[str, np.ndarray]:
        """Return a network's weights for evaluation: their moving average, if the run kept one."""
        average = self.get_arrays(network_name, "average")
        if average:
            return average
        return self.get_arrays(network_name, "weights")

    def restore(self, learners: Mapping[str, Learner]) -> None:
        """Load each learner's weights, moving average and optimizer state."""
        for network_name, learner in learners.items():
            for part, variables in learner.collect_variables().items():
                self.assign(variables, self.get_arrays(network_name, part))

    def assign(self, variables: Mapping[str, Any], saved: Mapping[str, np.ndarray]) -> None:
        """Assign saved arrays to variables. Raise a UserError if their names or shapes differ."""
        arrays = self.match_arrays(variables, saved)
        for name, variable in variables.items():
            if tuple(variable.shape) != arrays[name].shape:
                raise UserError(
                    f"{self.path} does not fit the model: {name} has the shape "
                    f"{arrays[name].shape} in the checkpoint and {tuple(variable.shape)} in the "
                    "model."
                )
            variable.assign(arrays[name])

    def match_arrays(
        self, variables: Mapping[str, Any], saved: Mapping[str, np.ndarray]
    ) -> Mapping[str, np.ndarray]:
        """Return the saved array of each variable, matched by name, or by order in format 1.

        Raise a UserError if a variable or an array has no match.
        """
        if self.format == 1 and len(variables) == len(saved):
            return dict(zip(variables, saved.values(), strict=True))
        if variables.keys() == saved.keys():
            return saved

        difference = f"the checkpoint has {len(saved)} arrays and the model has {len(variables)}"
        if self.format != 1:
            unmatched = [name for name in variables if name not in saved]
            unmatched += [name for name in saved if name not in variables]
            difference += f", and only one has {unmatched[0]}"
        raise UserError(f"{self.path} does not fit the model: {difference}.")


def load_newest_valid_checkpoint(run: RunFolder, repair: bool) -> Checkpoint:
    """Return the run's valid checkpoint with the highest step, or raise a UserError if it has none.

    With `repair`, also fix the folder: damaged files are set aside, and this checkpoint
    becomes `last`.
    """
    newest = None
    damaged_paths = []
    for name in ("last", "previous", "best"):
        path = run.get_checkpoint_path(name)
        try:
            checkpoint = Checkpoint(path)
        except storage.DamagedFileError:
            log.warning("%s is damaged.", path)
            damaged_paths.append(path)
            continue
        except FileNotFoundError:
            continue
        if newest is None or checkpoint.state.step > newest.state.step:
            newest = checkpoint

    if newest is None:
        raise UserError(
            f"{run.path} has no valid checkpoint to resume from, and is left unchanged. "
            "Put one back in checkpoints/, or start again in another folder."
        )
    log.info("Resuming at step %d, from %s.", newest.state.step, newest.path.name)
    if repair:
        _repair_checkpoints(run, newest, damaged_paths)
    return newest


def _repair_checkpoints(run: RunFolder, newest: Checkpoint, damaged_paths: list[Path]) -> None:
    """Rename the damaged files, and copy the newest checkpoint to `last`.

    If it is also the best one and `best` is missing, copy it there too.
    """
    for path in damaged_paths:
        path.replace(path.with_suffix(".npz.damaged"))
    if newest.path.stem != "last":
        storage.copy_file(newest.path, run.get_checkpoint_path("last"))

    is_best = newest.state.best and newest.state.best["step"] == newest.state.step
    if is_best and run.keeps_best and not run.get_checkpoint_path("best").exists():
        storage.copy_file(newest.path, run.get_checkpoint_path("best"))


def warm_start(task: Task, checkpoint: Checkpoint, classes: ClassMatch) -> None:
    """Load another run's weights into the task's networks, for init_from.

    The task decides for each variable whether to take the saved value or keep the initial one.
    """
    for network_name, network in task.networks.items():
        variables = index_by_name(network.weights)
        saved = checkpoint.get_evaluation_weights(network_name)
        if not saved and network is not task.network:
            log.info("init_from: that run has no %s, so it is trained from scratch.", network_name)
            continue

        values = dict(checkpoint.match_arrays(variables, saved))
        for name, variable in variables.items():
            values[name] = task.choose_warm_start_value(
                name, variable.numpy(), values[name], classes
            )
        checkpoint.assign(variables, values)
