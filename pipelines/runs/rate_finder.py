"""Smith's learning rate range test (2017): a short run in which the rate keeps rising."""

import math
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf
from scipy.ndimage import gaussian_filter1d

from pipelines.core import UserError
from pipelines.core.terminal import track_progress
from pipelines.runs import setup
from pipelines.runs.experiment import Experiment
from pipelines.tracking.run_folder import RunFolder
from pipelines.training import Schedule

MIN_RATE = 1e-6
MAX_RATE = 10.0
INITIAL_STEPS = 10  # The initial loss is the mean over this many steps.
DIVERGENCE_FACTOR = 2  # The test stops when the loss is this many times the initial loss.
# The loss is lowest just before training diverges, so the rate to use is this many times smaller.
SAFETY_FACTOR = 3
SUFFICIENT_DROP = 0.9  # as a fraction of the whole drop in the loss
NO_SUGGESTION_MESSAGE = (
    "The loss did not fall at any learning rate. Try a larger steps=, or look at the data with "
    "`pipelines preview`."
)


@dataclass(frozen=True, kw_only=True)
class RisingSchedule(Schedule):
    """Raises the learning rate exponentially, from MIN_RATE to a peak of MAX_RATE."""

    def compute_fraction(
        self, step: tf.Tensor, steps: tf.Tensor, warmup_steps: tf.Tensor
    ) -> tf.Tensor:
        """Return a fraction of the peak rate that rises exponentially to 1 at the last step."""
        return (MIN_RATE / MAX_RATE) ** (1 - step / (steps - 1))


def run_range_test(experiment: Experiment, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Train with a rising learning rate until the loss diverges. Return the rates and losses."""
    config = experiment.config
    changes = {
        "schedule": {"_target_": f"{__name__}.RisingSchedule"},
        "optimizer": config["optimizer"] | {"learning_rate": MAX_RATE},
        "trainer": config["trainer"] | {"max_steps": steps},
    }
    experiment = Experiment(config | changes)

    losses: list[float] = []
    with tempfile.TemporaryDirectory() as folder, setup.explain_device_errors(experiment):
        trainer = setup.prepare_trainer(experiment, RunFolder(Path(folder)), resuming=False).trainer
        if len(trainer.learners) > 1:
            raise UserError(
                "lr_find does not work for networks that compete, as in a GAN: their loss does "
                "not show which learning rate is good."
            )
        with closing(trainer.pipeline), trainer.pipeline.unwrap_errors():
            trainer.train_step.start_loading(0)
            for step in track_progress(range(steps), "Raising the learning rate", steps):
                loss = trainer.train_step.run(step, 1).losses[0]["loss"]
                if not math.isfinite(loss):
                    break
                losses.append(loss)
                if step > INITIAL_STEPS and _has_diverged(losses):
                    break

    if not losses:
        raise UserError("The loss is not finite before any step, so no learning rate can fix it.")
    rates = [trainer.rate_schedule(step) for step in range(len(losses))]
    return np.array(rates), np.array(losses)


def smooth_losses(losses: np.ndarray) -> np.ndarray:
    """Return the losses after Gaussian smoothing.

    The diverging losses at the end are capped first, or they would hide the lowest ones.
    """
    initial_loss = np.mean(losses[:INITIAL_STEPS])
    capped_losses = losses.clip(None, initial_loss + abs(initial_loss) / 4)
    return gaussian_filter1d(capped_losses, len(losses) / 30)


def suggest_rate(rates: np.ndarray, smoothed_losses: np.ndarray) -> float | None:
    """Return a learning rate to train with, rounded to one significant digit.

    Return None if the loss is lowest in the first steps, whose rate is too small to do anything.
    """
    lowest_step = int(np.argmin(smoothed_losses))

    # On easy data the loss stays at its floor, even at rates that are too high to have brought it
    # there. So the rate is at most the one at which most of the drop had happened.
    drops = smoothed_losses[0] - smoothed_losses
    sufficient_step = np.argmax(drops >= SUFFICIENT_DROP * drops[lowest_step])
    rate = min(rates[sufficient_step], rates[lowest_step] / SAFETY_FACTOR)
    return float(f"{rate:.1g}") if rates[lowest_step] > 10 * MIN_RATE else None


def _has_diverged(losses: list[float]) -> bool:
    """Return whether the last three losses are all far above the initial loss."""
    initial_loss = np.mean(losses[:INITIAL_STEPS])
    return bool(min(losses[-3:]) > initial_loss + (DIVERGENCE_FACTOR - 1) * abs(initial_loss))
