"""init_from: starting a task's networks from another run's weights."""

import logging

import numpy as np

from pipelines.errors import UserError
from pipelines.models.blocks import HEAD, PER_STYLE
from pipelines.tasks import Task
from pipelines.training.checkpoints import Checkpoint

log = logging.getLogger(__name__)


def inherit(task: Task, checkpoint: Checkpoint, same_classes: bool) -> None:
    misfit = f"init_from: {checkpoint.path} is of another model"
    mend = "Use that run's task, model, channels and image size."
    for name, network in task.networks.items():
        saved = checkpoint.evaluated_weights(name)
        if not saved and network is not task.network:
            log.info("init_from: that run has no %s, so it starts afresh.", name)
            continue
        if len(saved) != len(network.weights):
            raise UserError(f"{misfit}: {len(saved)} arrays, not {len(network.weights)}. {mend}")
        fresh = set()
        for variable, value in zip(network.weights, saved, strict=True):
            layer = variable.path.split("/")[-2]
            fits = tuple(variable.shape) == value.shape
            if layer.startswith(HEAD) and not (fits and same_classes):
                fresh.add(layer)
            elif layer.startswith(PER_STYLE):
                grown = variable.numpy()
                shared = tuple(map(slice, np.minimum(grown.shape, value.shape)))
                grown[shared] = value[shared]
                variable.assign(grown)
            elif fits:
                variable.assign(value)
            else:
                shapes = f"{value.shape} there and {tuple(variable.shape)} here"
                raise UserError(f"{misfit}: {variable.path} is {shapes}. {mend}")
        if fresh:
            log.info(
                "init_from: the %s gets a new head, as the data's classes or size differ.", name
            )
