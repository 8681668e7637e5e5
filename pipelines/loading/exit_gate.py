"""Stops tf.data's threads from calling Python once the interpreter starts to exit.

A thread that asks for the global interpreter lock (GIL) after that point never returns, and an
iterator's destructor would wait for that thread forever.
"""

import atexit
import functools
import time
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from pipelines.core.runtime import place_on_host

PAUSE_SECONDS = 0.05  # Long enough for a thread that has passed the gate to reach Python.


class ExitGate:
    """A replacement for `tf.numpy_function` whose calls fail once Python starts to exit."""

    def __init__(self) -> None:
        """Create an open gate, which closes when the interpreter exits."""
        with place_on_host():
            self.is_open = tf.Variable(True, trainable=False)
        # A list serves as the counter, because its append and pop are atomic.
        self._active_calls: list[None] = []
        atexit.register(self.close)

    def call(self, function: Callable[..., Any], inputs: list[tf.Tensor], types: list[Any]) -> Any:
        """Wrap a Python function as a TensorFlow op that fails if the gate is closed.

        The arguments and the result are those of `tf.numpy_function`.
        """

        def call_and_count(*arrays: Any) -> Any:
            """Call the function, and count it as active until it returns."""
            self._active_calls.append(None)
            try:
                return function(*arrays)
            finally:
                self._active_calls.pop()

        with tf.control_dependencies(inputs):
            assert_open = tf.raw_ops.Assert(condition=self.is_open, data=["Python is exiting."])
        with tf.control_dependencies([assert_open]):
            return tf.numpy_function(call_and_count, inputs, types, stateful=False)

    def close(self) -> None:
        """Make new calls fail, and wait until the active calls have returned."""
        self.is_open.assign(False)
        time.sleep(PAUSE_SECONDS)
        while self._active_calls:
            time.sleep(PAUSE_SECONDS)
        # TensorFlow still needs the GIL to convert the results of the last call.
        time.sleep(PAUSE_SECONDS)


@functools.cache
def get_exit_gate() -> ExitGate:
    """Return the process's one ExitGate, which the first call creates."""
    return ExitGate()
