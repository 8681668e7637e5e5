"""The trainer's images a second, beside those of a bare train step on a resident batch.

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

ROUNDS = 9  # each from one line of metrics to the next


def main(run: RunFolder) -> None:
    runtime.start()
    import tensorflow as tf

    from pipelines.runs.setup import prepare_trainer

    # Without validation, whose time is no part of either rate. Logging and saving are.
    experiment = Experiment(compose([*sys.argv[1:], "trainer.pictures=0"]))
    trainer = prepare_trainer(experiment, run, resuming=False).trainer
    trainer.evaluator = None
    pipeline = trainer.pipeline
    task, batch = experiment.build_task(pipeline.schema), pipeline.load_train_batch(0)
    optimizer = experiment.build_optimizer_and_schedule()[0].build(trainer.rate_schedule)
    optimizer.build(task.network.trainable_variables)

    @tf.function
    def bare_step(batch: dict) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = task.losses(batch, None)["loss"]
        optimizer.apply(tape.gradient(loss, task.network.trainable_variables))
        return loss

    # They alternate step by step, since a machine's speed drifts within seconds. The loader gets
    # the bare steps' time too, so check in a plain run that speed/input_wait is near 0.
    own_steps, bare_seconds, logged = trainer.train_step.run, [], []

    def in_turn(first: int, count: int, stops: bool) -> object:
        started = time.perf_counter()
        for _ in range(count):
            bare_step(batch).numpy()
        bare_seconds.append(time.perf_counter() - started)
        return own_steps(first, count, stops)

    class Timing(Tracker):
        def log(self, step: int, metrics: dict, pictures: dict) -> None:
            super().log(step, metrics, pictures)
            logged.append((time.perf_counter(), sum(bare_seconds)))

    trainer.train_step.run = in_turn
    intervals = trainer.intervals
    intervals.total_steps = intervals.evaluate_every = intervals.log_every * (ROUNDS + 1)
    trainer.train(Timing(run), StopRequest())
    both, bare = np.diff(logged, axis=0).T  # without the first round, which builds the graphs
    images = intervals.log_every * pipeline.batch_size
    found = {
        "trainer": images / (both - bare),
        "bare step": images / bare,
        "ratio": bare / (both - bare),
    }
    for name, values in found.items():
        print(f"{name:<10} {np.median(values):.4g} ({values.min():.4g} to {values.max():.4g})")
    print(f"in all     {bare.sum() / (both - bare).sum():.4g}, with the rounds that save")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(RunFolder(Path(folder)))
