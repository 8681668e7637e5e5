"""Compare the trainer's images per second with a bare train step on a batch that is in memory.

python benchmarks/trainer.py [OVERRIDES]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from pipelines.config.composing import compose
from pipelines.core import runtime
from pipelines.core.signals import StopRequest
from pipelines.runs.experiment import Experiment
from pipelines.tracking.run_folder import RunFolder
from pipelines.tracking.tracker import Tracker

ROUNDS = 9  # A round lasts from one line of metrics to the next.


def print_report(
    trainer_seconds: np.ndarray, bare_seconds: np.ndarray, images_per_round: int
) -> None:
    """Print the median and range of both rates and of their ratio, from each round's seconds."""
    rows = {
        "trainer": images_per_round / trainer_seconds,
        "bare step": images_per_round / bare_seconds,
        "ratio": bare_seconds / trainer_seconds,
    }
    for name, values in rows.items():
        print(f"{name:<10} {np.median(values):.4g} ({values.min():.4g} to {values.max():.4g})")

    overall_ratio = bare_seconds.sum() / trainer_seconds.sum()
    print(f"overall    {overall_ratio:.4g}, including the rounds that save a checkpoint")


def main(run: RunFolder) -> None:
    """Train with a bare step before each of the trainer's steps, and report the two rates."""
    runtime.start()
    import tensorflow as tf

    from pipelines.runs.setup import prepare_trainer

    experiment = Experiment(compose([*sys.argv[1:], "trainer.pictures=0"]))
    trainer = prepare_trainer(experiment, run, resuming=False).trainer
    # The trainer's rate includes logging and saving, but not validation.
    trainer.evaluator = None

    pipeline = trainer.pipeline
    task = experiment.build_task(pipeline.schema)
    fixed_batch = pipeline.load_train_batch(0)
    optimizer_settings, _ = experiment.build_optimizer_and_schedule()
    optimizer = optimizer_settings.build(trainer.rate_schedule)
    optimizer.build(task.network.trainable_variables)

    @tf.function
    def run_bare_step(batch: dict) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = task.losses(batch, None)["loss"]
        optimizer.apply(tape.gradient(loss, task.network.trainable_variables))
        return loss

    run_trainer_steps = trainer.train_step.run
    bare_call_seconds = []
    log_times = []
    bare_seconds_at_logs = []

    # The two alternate step by step, because a machine's speed drifts within seconds. The loader
    # also works during the bare steps, so check in a normal run that speed/input_wait is near 0.
    def run_both(first_step: int, step_count: int, wants_to_stop: bool) -> object:
        start_time = time.perf_counter()
        for _ in range(step_count):
            run_bare_step(fixed_batch).numpy()
        bare_call_seconds.append(time.perf_counter() - start_time)
        return run_trainer_steps(first_step, step_count, wants_to_stop)

    class TimingTracker(Tracker):
        """A tracker that records the time, and the bare steps' total so far, at each log line."""

        def log(self, step: int, metrics: dict, pictures: dict) -> None:
            super().log(step, metrics, pictures)
            log_times.append(time.perf_counter())
            bare_seconds_at_logs.append(sum(bare_call_seconds))

    trainer.train_step.run = run_both
    intervals = trainer.intervals
    intervals.total_steps = intervals.log_every * (ROUNDS + 1)
    intervals.evaluate_every = intervals.total_steps
    trainer.train(TimingTracker(run), StopRequest())

    # Taking differences leaves out the first round, which builds the graphs.
    bare_seconds = np.diff(bare_seconds_at_logs)
    trainer_seconds = np.diff(log_times) - bare_seconds
    print_report(trainer_seconds, bare_seconds, intervals.log_every * pipeline.batch_size)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(RunFolder(Path(folder)))
