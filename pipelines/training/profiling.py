"""A profiler trace of a few calls, after the one that builds the graph."""

import logging
from pathlib import Path

import tensorflow as tf

log = logging.getLogger(__name__)
TRACED_CALLS = 10


class Profiler:
    """With no folder, it does nothing."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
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
