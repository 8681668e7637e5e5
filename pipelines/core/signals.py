"""Signals that ask a run to stop."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
# One Ctrl-C reaches a sweep's job twice: from the terminal, and from the sweep.
SAME_REQUEST_SECONDS = 2


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


@contextmanager
def handling(handler: Callable[[int], None]) -> Iterator[None]:
    def handle(number: int, frame: FrameType | None) -> None:
        handler(number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handle) for number in SIGNALS if in_main_thread}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


class StopRequest:
    """A handler that raises at once, or waits to be asked while `deferred` is set."""

    def __init__(self) -> None:
        self.deferred = False
        self.number: int | None = None
        self.received = 0.0

    def __call__(self, number: int) -> None:
        if self.number is None:
            self.number, self.received = number, time.monotonic()
            if not self.deferred:
                raise Interrupted(number)
        elif number == signal.SIGINT and time.monotonic() - self.received > SAME_REQUEST_SECONDS:
            raise Interrupted(number)
