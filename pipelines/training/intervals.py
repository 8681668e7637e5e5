"""At which steps a run logs, evaluates and saves."""

import math

from pipelines.core.settings import TrainerSettings

STEPS_PER_CALL_ON_GPU = 10
PICTURES_A_RUN = 5


class Intervals:
    def __init__(self, settings: TrainerSettings, steps_per_epoch: int, has_gpu: bool) -> None:
        self.total = settings.max_steps or settings.epochs * steps_per_epoch
        self.log_every = settings.log_every
        self.evaluate_every = settings.evaluate_every or steps_per_epoch
        self.save_every = settings.checkpoint_every or self.evaluate_every
        self.steps_per_call = settings.steps_per_call or (STEPS_PER_CALL_ON_GPU if has_gpu else 1)
        evaluations = self.total / self.evaluate_every
        self.draw_every = settings.pictures_every or math.ceil(evaluations / PICTURES_A_RUN)

    def steps_from(self, step: int) -> int:
        """As many as one call takes, but never past a step at which something is due."""
        periods = (self.log_every, self.evaluate_every, self.save_every)
        return min(self.steps_per_call, self.total - step, *(n - step % n for n in periods))

    def evaluates_at(self, step: int) -> bool:
        return step % self.evaluate_every == 0 or step == self.total

    def logs_at(self, step: int) -> bool:
        return step % self.log_every == 0 or self.evaluates_at(step)

    def saves_at(self, step: int) -> bool:
        return step % self.save_every == 0 or step == self.total

    def draws_at(self, evaluation: int) -> bool:
        """Always at the first, so that a wrong batch is seen early."""
        return evaluation == 1 or evaluation % self.draw_every == 0
