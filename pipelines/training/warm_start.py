"""init_from: starting a task's networks from another run's weights."""

import logging

from pipelines.tasks import Task
from pipelines.training.checkpoints import Checkpoint
from pipelines.training.learner import by_name

log = logging.getLogger(__name__)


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
