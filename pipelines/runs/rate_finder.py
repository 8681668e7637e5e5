"""Smith's range test (2017): a short run in which the learning rate rises without end."""

import math
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf
from scipy.ndimage import gaussian_filter1d

from pipelines.core import UserError
from pipelines.core.terminal import tracked
from pipelines.runs import setup
from pipelines.runs.experiment import Experiment
from pipelines.tracking.run_folder import RunFolder
from pipelines.training import Schedule

LOWEST, HIGHEST = 1e-6, 10.0
TAKE_OFF = 2  # times the first losses
MARGIN = 3  # the loss is lowest just before training breaks down, so the rate to use lies below
MOST_OF_THE_FALL = 0.9
NO_FALL = "The loss fell at no rate. Try more steps=, or look at the data with `pipelines preview`."


@dataclass(frozen=True, kw_only=True)
class Rising(Schedule):
    def share(self, step: tf.Tensor, steps: int) -> tf.Tensor:
        return (LOWEST / HIGHEST) ** (1 - step / (steps - 1))


def losses_by_rate(experiment: Experiment, steps: int) -> tuple[np.ndarray, np.ndarray]:
    config = experiment.config
    experiment = Experiment(
        config
        | {"schedule": {"_target_": f"{__name__}.Rising"}}
        | {"optimizer": config["optimizer"] | {"learning_rate": HIGHEST}}
        | {"trainer": config["trainer"] | {"max_steps": steps}}
    )
    losses: list[float] = []
    with tempfile.TemporaryDirectory() as folder, setup.plain_device_errors(experiment):
        trainer = setup.ready_trainer(experiment, RunFolder(Path(folder)), resuming=False).trainer
        if len(trainer.learners) > 1:
            raise UserError("The loss of networks that compete says nothing about their rate.")
        with closing(trainer.pipeline), trainer.pipeline.plain_errors():
            trainer.train_step.feed(0)
            for step in tracked(range(steps), "Raising the rate", steps):
                if not math.isfinite(loss := trainer.train_step.run(step, 1).losses[0]["loss"]):
                    break
                losses.append(loss)
                first = np.mean(losses[:10])
                if step > 10 and min(losses[-3:]) > first + (TAKE_OFF - 1) * abs(first):
                    break
    if not losses:
        raise UserError("The loss is not finite before any step, so no rate can mend it.")
    return np.array([trainer.rates(step) for step in range(len(losses))]), np.array(losses)


def smoothed(losses: np.ndarray) -> np.ndarray:
    """The take-off is capped first, or it would spill back over the lowest losses."""
    first = np.mean(losses[:10])
    return gaussian_filter1d(losses.clip(None, first + abs(first) / 4), len(losses) / 30)


def suggested(rates: np.ndarray, smooth: np.ndarray) -> float | None:
    """None where the loss is lowest among the first steps, whose rate moves nothing."""
    lowest = int(np.argmin(smooth))
    # On easy data the loss stays at its floor up to rates that would never have brought it there.
    fallen = np.argmax(smooth[0] - smooth >= MOST_OF_THE_FALL * (smooth[0] - smooth[lowest]))
    rate = min(rates[fallen], rates[lowest] / MARGIN)
    return float(f"{rate:.1g}") if rates[lowest] > 10 * LOWEST else None
