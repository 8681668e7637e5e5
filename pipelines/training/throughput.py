"""Images a second, and the share of the time spent waiting for input."""

from collections import deque

import numpy as np


class Throughput:
    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size
        self.warmed_up = False
        self.recent: deque[tuple[int, float, float]] = deque(maxlen=20)
        self.unlogged: list[tuple[int, float, float]] = []

    def add(self, steps: int, seconds: float, waited: float) -> None:
        # The first call's time goes into building the graph.
        if self.warmed_up:
            self.recent.append((steps, seconds, waited))
            self.unlogged.append((steps, seconds, waited))
        self.warmed_up = True

    def describe(self) -> str:
        if not self.recent:
            return "warming up"
        rate, wait = self._rates(list(self.recent))
        return f"{rate:,.0f} images/s, {wait:.0%} waiting for input"

    def take_metrics(self) -> dict[str, float]:
        calls, self.unlogged = self.unlogged, []
        names = ("speed/images_per_second", "speed/input_wait")
        return dict(zip(names, self._rates(calls), strict=True)) if calls else {}

    def _rates(self, calls: list[tuple[int, float, float]]) -> tuple[float, float]:
        steps, seconds, waited = np.sum(calls, axis=0).tolist()
        return steps * self.batch_size / seconds, waited / seconds
