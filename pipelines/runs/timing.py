"""How fast a config's loader and step are, apart and together."""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from pipelines.runs import setup
from pipelines.runs.experiment import Experiment
from pipelines.tracking.run_folder import RunFolder

WARM_UP_CALLS = 2
BUFFERED_BATCHES = 24  # more than the loader can have made ahead


def images_per_second(experiment: Experiment, seconds: float) -> Iterator[tuple[str, float]]:
    with tempfile.TemporaryDirectory() as folder, setup.plain_device_errors(experiment):
        trainer = setup.ready_trainer(experiment, RunFolder(Path(folder)), {}, resuming=False)
        step, size = trainer.train_step, trainer.pipeline.batch_size
        count = trainer.intervals.steps_per_call
        with trainer.pipeline.plain_errors():
            loading = partial(next, step.batches(0))
            yield "loader alone", size * _calls_per_second(loading, seconds, BUFFERED_BATCHES)
            del loading  # or it would go on filling its buffers
            for name, repeat_first in (("step alone", True), ("both", False)):
                call = partial(step.run, step.batches(0, repeat_first), 0, count)
                warm_up = WARM_UP_CALLS if repeat_first else BUFFERED_BATCHES // count
                yield name, size * count * _calls_per_second(call, seconds, warm_up)


def _calls_per_second(call: Callable[[], object], seconds: float, warm_up: int) -> float:
    for _ in range(warm_up):
        call()
    started, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - started < seconds:
        call()
        calls += 1
    return calls / (time.perf_counter() - started)
