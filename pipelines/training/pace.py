"""How long a run will take, and how many steps fit into trainer.minutes."""

import math
from bisect import bisect
from dataclasses import dataclass

from pipelines.training.intervals import DRAWINGS_PER_RUN

# Besides running the network, an evaluation computes its metrics and saves a checkpoint.
EVALUATION_OVERHEAD_SECONDS = 0.3
DRAWING_SECONDS = 1.0
# The end of a run costs about this many further evaluations: the best weights are scored again,
# and then come the intervals and the mistakes.
FINAL_EVALUATIONS = 2
# If start-up has used more of trainer.minutes, training still gets this fraction of them.
MIN_TRAINING_FRACTION = 0.25
# The trial steps take this fraction of trainer.minutes, as a shorter trial is much noisier.
TRIAL_FRACTION = 0.05
MAX_TRIAL_SECONDS = 30
# Steps are planned for this fraction of the time that is left, as a machine's speed drifts.
SAFETY_FACTOR = 0.95


@dataclass(frozen=True)
class Pace:
    """The measured times of a run's parts."""

    step_seconds: float
    validation_seconds: float  # for the network's pass over the validation split
    evaluate_every: int

    def estimate_seconds(self, steps: int) -> float:
        """Return how long these last steps of a run take, with their evaluations and its end."""
        evaluations = math.ceil(steps / self.evaluate_every)
        evaluation_seconds = self.validation_seconds + EVALUATION_OVERHEAD_SECONDS
        return (
            steps * self.step_seconds
            + (evaluations + FINAL_EVALUATIONS) * evaluation_seconds
            + min(evaluations, DRAWINGS_PER_RUN) * DRAWING_SECONDS
        )

    def count_steps(self, minutes: float, elapsed_seconds: float) -> int:
        """Return the most steps with which a run ends in these minutes, of which some are gone."""
        seconds_left = SAFETY_FACTOR * (60 * minutes - elapsed_seconds)
        min_steps = math.ceil(MIN_TRAINING_FRACTION * 60 * minutes / self._mean_step_seconds)
        candidates = range(math.ceil(60 * minutes / self.step_seconds))
        return max(bisect(candidates, seconds_left, key=self.estimate_seconds) - 1, min_steps)

    @property
    def _mean_step_seconds(self) -> float:
        """The time of a step, with its part of the next evaluation."""
        evaluation_seconds = self.validation_seconds + EVALUATION_OVERHEAD_SECONDS
        return self.step_seconds + evaluation_seconds / self.evaluate_every


def format_duration(seconds: float) -> str:
    """Return a duration as text such as "40 s", "12 min" or "3.5 hours"."""
    if seconds < 90:
        return f"{max(5, 5 * round(seconds / 5))} s"
    if seconds < 90 * 60:
        return f"{round(seconds / 60)} min"
    return f"{seconds / 3600:.1f} hours"
