"""Keeps tf.data's threads out of Python once the interpreter begins to exit.

A thread that asks for the interpreter lock after that never returns, and an iterator's
destructor would wait for it for ever.
"""

import atexit
import functools
import time
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from pipelines.core.runtime import on_host

PAUSE = 0.05  # seconds, in which a thread that is past the gate reaches Python


class ExitGate:
    def __init__(self) -> None:
        with on_host():
            self.is_open = tf.Variable(True, trainable=False)
        self.inside: list[None] = []
        atexit.register(self.close)

    def call(self, function: Callable[..., Any], inputs: list[tf.Tensor], types: list[Any]) -> Any:
        """As tf.numpy_function."""

        def counted(*arrays: Any) -> Any:
            self.inside.append(None)
            try:
                return function(*arrays)
            finally:
                self.inside.pop()

        with tf.control_dependencies(inputs):
            passed = tf.raw_ops.Assert(condition=self.is_open, data=["Python is exiting."])
        with tf.control_dependencies([passed]):
            return tf.numpy_function(counted, inputs, types, stateful=False)

    def close(self) -> None:
        self.is_open.assign(False)
        time.sleep(PAUSE)
        while self.inside:
            time.sleep(PAUSE)
        time.sleep(PAUSE)  # the last one's results are converted with the lock held


exit_gate = functools.cache(ExitGate)
