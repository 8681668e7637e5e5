"""Handles the signals that ask a run to stop, such as Ctrl-C and SIGTERM."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
# One Ctrl-C reaches a sweep's job twice: from the terminal, and from the sweep.
SAME_REQUEST_SECONDS = 2


class Interrupted(KeyboardInterrupt):
    """Raised when a signal stops a run. The message is the signal's name."""

    def __init__(self, number: int) -> None:
        """Store the number of the signal that stopped the run."""
        super().__init__(signal.Signals(number).name)
        self.number = number  # The command line reads this by name, for its exit status.


@contextmanager
def handle_stop_signals(handler: Callable[[int], None]) -> Iterator[None]:
    """Call `handler` with the number of each stop signal that arrives during the block.

    Outside the main thread this does nothing, because Python cannot set signal handlers there.
    """

    def handle(signal_number: int, frame: FrameType | None) -> None:
        """Pass the signal's number to the handler."""
        handler(signal_number)

    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for signal_number in STOP_SIGNALS:
            previous_handlers[signal_number] = signal.signal(signal_number, handle)
    try:
        yield
    finally:
        for signal_number, previous_handler in previous_handlers.items():
            signal.signal(signal_number, previous_handler)


class StopRequest:
    """A signal handler that records the first stop signal, and raises `Interrupted`.

    While `is_deferred` is set, the signal is only recorded, so that the trainer can stop between
    steps. A second, separate Ctrl-C always raises.
    """

    def __init__(self) -> None:
        """Start with no stop signal received."""
        self.is_deferred = False
        self.signal_number: int | None = None
        self.received_at = 0.0

    def __call__(self, signal_number: int) -> None:
        """Record a stop signal. Raise `Interrupted` if not deferred, or at a second Ctrl-C."""
        if self.signal_number is None:
            self.signal_number, self.received_at = signal_number, time.monotonic()
            if not self.is_deferred:
                raise Interrupted(signal_number)
        elif signal_number == signal.SIGINT:
            seconds_since_first = time.monotonic() - self.received_at
            if seconds_since_first > SAME_REQUEST_SECONDS:
                raise Interrupted(signal_number)
