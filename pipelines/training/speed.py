"""Measuring training speed: images per second, time spent waiting for input, and profiling."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from pipelines.core import log

PROFILED_CALLS = 10
# The time of a step is known after at least this many calls, and this many seconds.
MIN_TIMED_CALLS = 3
MIN_TIMED_SECONDS = 2.0


class Throughput:
    """Measure images per second, and the fraction of time spent waiting for input."""

    def __init__(self, batch_size: int, timed_seconds: float = 0) -> None:
        """Start counting steps and seconds. The first steps are a warm-up.

        `step_seconds` is measured for at least `timed_seconds`.
        """
        self.timed_seconds = max(timed_seconds, MIN_TIMED_SECONDS)
        self.batch_size = batch_size
        self.is_warmed_up = False
        self.step_seconds = 0.0  # It stays 0 until enough calls have been timed.
        self._first_calls: list[tuple[int, float]] = []  # the steps and seconds of each
        # These are sums since the last logged line.
        self.steps = 0
        self.seconds = 0.0
        self.idle_seconds = 0.0

    def add(self, steps: int, seconds: float, idle_seconds: float) -> None:
        """Record one call of the training step. The first is ignored, as it builds the graph."""
        if not self.is_warmed_up:
            self.is_warmed_up = True
            return
        self.steps += steps
        self.seconds += seconds
        self.idle_seconds += idle_seconds
        if not self.step_seconds:
            self._time_first_calls(steps, seconds)

    def _time_first_calls(self, steps: int, seconds: float) -> None:
        """Record an early call, and set `step_seconds` once there are enough of them."""
        self._first_calls.append((steps, seconds))
        total_seconds = sum(seconds for _, seconds in self._first_calls)
        if len(self._first_calls) >= MIN_TIMED_CALLS and total_seconds >= self.timed_seconds:
            # The earlier calls may still fill caches and buffers.
            steps, seconds = np.sum(self._first_calls[len(self._first_calls) // 3 :], axis=0)
            self.step_seconds = float(seconds / steps)

    def describe(self) -> str:
        """Return the current speed as text for the progress bar."""
        if not self.steps:
            return "warming up"
        return f"{self._images_per_second:,.0f} images/s, {self._input_wait:.0%} waiting for input"

    def take_metrics(self) -> dict[str, float]:
        """Return the speed metrics since the last call, if any steps were timed, and reset them."""
        metrics = {}
        if self.steps:
            metrics["speed/images_per_second"] = self._images_per_second
            metrics["speed/input_wait"] = self._input_wait

        self.steps = 0
        self.seconds = 0.0
        self.idle_seconds = 0.0
        return metrics

    @property
    def _images_per_second(self) -> float:
        """The number of training examples processed per second so far."""
        return self.steps * self.batch_size / self.seconds

    @property
    def _input_wait(self) -> float:
        """The fraction of the time in which the device was waiting for input."""
        return self.idle_seconds / self.seconds


class Profiler:
    """Write a TensorFlow profiler trace of a few training calls to profile/ in the run folder.

    Without a run folder, it does nothing.
    """

    def __init__(self, run_path: Path | None) -> None:
        """Prepare to write a trace into the run's profile/ folder. None turns profiling off."""
        self.folder = run_path / "profile" if run_path else None
        self.call_count = 0

    def record_call(self) -> None:
        """Count a finished call. The trace starts after the first, and covers PROFILED_CALLS."""
        self.call_count += 1
        if self.folder and self.call_count == 1:
            tf.profiler.experimental.start(str(self.folder))
        elif self.call_count > PROFILED_CALLS:
            self.close()

    def close(self) -> None:
        """Stop the trace and write it, if one is running."""
        if self.folder and self.call_count:
            tf.profiler.experimental.stop()
            log.info("The profiler's trace is in %s", self.folder)
            self.folder = None
