"""How fast the steps are: images a second, the wait for input, and a profiler's trace."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from pipelines.core import log

TRACED_CALLS = 10


class Throughput:
    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size
        self.sums: np.ndarray | None = None  # steps, seconds and waits, since the last line

    def add(self, steps: int, seconds: float, waited: float) -> None:
        # The first call's time goes into building the graph.
        added = steps, seconds, waited
        self.sums = np.zeros(3) if self.sums is None else self.sums + added

    def describe(self) -> str:
        told = "{:,.0f} images/s, {:.0%} waiting for input"
        return told.format(*rates) if (rates := self._rates()) else "warming up"

    def take_metrics(self) -> dict[str, float]:
        rates, self.sums = self._rates(), np.zeros(3)
        return dict(zip(("speed/images_per_second", "speed/input_wait"), rates, strict=False))

    def _rates(self) -> tuple[float, ...]:
        steps, seconds, waited = [0, 0, 0] if self.sums is None else self.sums.tolist()
        return (steps * self.batch_size / seconds, waited / seconds) if steps else ()


class Profiler:
    """With no run folder, it does nothing."""

    def __init__(self, run: Path | None) -> None:
        self.folder = run and run / "profile"
        self.calls = 0

    def after_call(self) -> None:
        self.calls += 1
        if self.folder and self.calls == 1:
            tf.profiler.experimental.start(str(self.folder))
        elif self.calls > TRACED_CALLS:
            self.close()

    def close(self) -> None:
        if self.folder and self.calls:
            tf.profiler.experimental.stop()
            log.info("The profiler's trace is in %s", self.folder)
            self.folder = None
