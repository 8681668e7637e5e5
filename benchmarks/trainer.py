"""The trainer's rate beside a bare train step on a resident batch, in alternating turns.

python benchmarks/trainer.py [OVERRIDES]
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from pipelines import runtime
from pipelines.config.composing import compose
from pipelines.config.experiment import Experiment
from pipelines.interruption import StopRequest
from pipelines.tracking.run_folder import RunFolder
from pipelines.tracking.tracker import Tracker

TURNS, STEPS = 9, 50


def main(run: RunFolder) -> None:
    runtime.start()
    import tensorflow as tf

    from pipelines.runs.setup import ready_trainer

    # Without validation, whose time is no part of either rate. Logging and saving are.
    experiment = Experiment(compose([*sys.argv[1:], "trainer.pictures=0"]))
    trainer = ready_trainer(experiment, run, {}, resuming=False)
    trainer.evaluator = None
    pipeline = trainer.pipeline
    task, batch = experiment.task(pipeline.schema), pipeline.batch_at(0)
    optimizer = experiment.optimization()[0].build(trainer.rates)
    optimizer.build(task.network.trainable_variables)

    @tf.function
    def bare_step(batch: dict) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = task.losses(batch, None)["loss"]
        optimizer.apply(tape.gradient(loss, task.network.trainable_variables))
        return loss

    rates: dict[str, list[float]] = {"trainer": [], "bare step": []}

    class TakingTurns(Tracker):
        """The loop logs every 50 steps, which is when the bare step gets its turn."""

        resumed = 0.0

        def log(self, step: int, metrics: dict, pictures: dict) -> None:
            super().log(step, metrics, pictures)
            paused = time.perf_counter()
            rates["trainer"].append(STEPS * pipeline.batch_size / (paused - TakingTurns.resumed))
            for _ in range(STEPS):
                bare_step(batch).numpy()
            TakingTurns.resumed = time.perf_counter()
            rates["bare step"].append(STEPS * pipeline.batch_size / (TakingTurns.resumed - paused))

    timetable = trainer.timetable
    timetable.log_every, timetable.total = STEPS, STEPS * (TURNS + 1)
    timetable.evaluate_every = timetable.total
    trainer.train(TakingTurns(run, None), StopRequest())
    for name, (_, *found) in rates.items():  # the first turn builds the graphs
        spread = f"{min(found):,.0f} to {max(found):,.0f}"
        print(f"{name:<10} {statistics.median(found):,.0f} images/s ({spread})")
    ratios = [ours / bare for ours, bare in zip(*rates.values(), strict=True)][1:]
    print(f"ratio      {statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(RunFolder(Path(folder)))
