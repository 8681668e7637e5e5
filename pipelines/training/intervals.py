"""The steps at which a run logs, evaluates, draws pictures and saves."""

import math

from pipelines.core.settings import TrainerSettings

STEPS_PER_CALL_ON_GPU = 10
DRAWINGS_PER_RUN = 5  # By default, pictures are drawn about this many times.
# With a few examples, validating after every epoch would use up most of trainer.minutes.
MIN_TIMED_EVALUATION_STEPS = 50
REFERENCE_EXAMPLES = 100  # trainer.auto_epochs is the length for this many training examples.
MIN_AUTO_EXAMPLES = 25  # Fewer examples get as many steps as this many.


def count_steps(settings: TrainerSettings, steps_per_epoch: int, example_count: int) -> int:
    """Return the length of a run that trains on this many examples, unless it is set in minutes.

    With trainer.epochs=auto, four times the examples get twice the steps, but at least an epoch.
    """
    if settings.max_steps:
        return settings.max_steps
    if settings.epochs != "auto":
        return settings.epochs * steps_per_epoch

    examples_seen = settings.auto_epochs * math.sqrt(
        REFERENCE_EXAMPLES * max(example_count, MIN_AUTO_EXAMPLES)
    )
    return round(max(1, examples_seen / example_count) * steps_per_epoch)


class Intervals:
    """A run's length and the periods of its recurring jobs, with the defaults filled in."""

    def __init__(
        self, settings: TrainerSettings, total_steps: int, steps_per_epoch: int, has_gpu: bool
    ) -> None:
        """Work out the steps between logs, validations and checkpoints."""
        # These are counted in steps.
        self.total_steps = total_steps
        self.log_every = settings.log_every
        min_period = MIN_TIMED_EVALUATION_STEPS if settings.minutes else 1
        self.evaluate_every = settings.evaluate_every or max(steps_per_epoch, min_period)
        self.save_every = settings.checkpoint_every or self.evaluate_every
        default_steps_per_call = STEPS_PER_CALL_ON_GPU if has_gpu else 1
        self.steps_per_call = settings.steps_per_call or default_steps_per_call

        # This one is counted in evaluations.
        evaluation_count = self.total_steps / self.evaluate_every
        self.draw_every = settings.pictures_every or math.ceil(evaluation_count / DRAWINGS_PER_RUN)

    def count_next_steps(self, step: int) -> int:
        """Return how many steps the next call runs. It never passes a step where a job is due."""
        periods = (self.log_every, self.evaluate_every, self.save_every)
        steps_until_due = min(period - step % period for period in periods)
        return min(self.steps_per_call, self.total_steps - step, steps_until_due)

    def should_evaluate(self, step: int) -> bool:
        """Return whether validation follows this step. It always follows the last one."""
        return step % self.evaluate_every == 0 or step == self.total_steps

    def should_log(self, step: int) -> bool:
        """Return whether metrics are logged after this step, as they are at every validation."""
        return step % self.log_every == 0 or self.should_evaluate(step)

    def should_save(self, step: int) -> bool:
        """Return whether a checkpoint follows this step. One always follows the last step."""
        return step % self.save_every == 0 or step == self.total_steps

    def should_draw(self, evaluation_number: int) -> bool:
        """Return whether to draw pictures at an evaluation, counted from 1.

        The first one always draws, so that a wrong batch is seen early.
        """
        return evaluation_number == 1 or evaluation_number % self.draw_every == 0
