"""A worker process, from both sides: it is sent calls by a socket, and answers in shared memory.

It is a fresh interpreter, so no script needs a main guard. Its memory is a file with no name, which
takes no room in /dev/shm and goes with the last process that holds it.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any

import numpy as np

from pipelines.core.arrays import aligned_array
from pipelines.core.runtime import keep_freed_memory

WATCH_SECONDS = 0.2
# A worker then ends. TensorFlow never lets go of a pipeline, so a notebook would gather them.
IDLE_SECONDS = 60


class Died(Exception):
    pass


class Failed(Exception):
    """The call raised. The process can take another."""


class Process:
    def __init__(self) -> None:
        self._memory, (self._socket, theirs) = _nameless_file(), Pipe()
        self._functions: dict[bytes, int] = {}
        files = theirs.fileno(), self._memory.fileno()
        alone = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        with theirs:
            self.child = subprocess.Popen(
                [
                    sys.executable,
                    "-Pc",
                    f"from {__name__} import serve; serve{os.getpid(), *files, IDLE_SECONDS}",
                ],
                env=os.environ | alone | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                stdin=subprocess.DEVNULL,
                pass_fds=files,
                start_new_session=True,  # Ctrl-C is for the run, which then finishes its step
            )

    def call(self, function: bytes, *arguments: Any) -> Any:
        """The function is a pickle, which is sent only once."""
        is_known = function in self._functions
        number = self._functions.setdefault(function, len(self._functions))
        try:
            self._socket.send((number, None if is_known else function, arguments))
            if isinstance(answer := self._socket.recv(), str):
                raise Failed(answer)
            return self._unpickled(*answer)
        except (EOFError, OSError) as error:
            code = self.kill()
            raise Died(signal.Signals(-code).name if code < 0 else f"exit code {code}") from error

    def _unpickled(self, head: bytes, sizes: list[int]) -> Any:
        arrays = [aligned_array((size,), np.uint8) for size in sizes]
        with open(self._memory.fileno(), "rb", closefd=False) as memory:
            memory.seek(0)
            # Read without the interpreter lock. It is empty if the worker ended while we slept.
            if [memory.readinto(array.data) for array in arrays] != sizes:
                raise EOFError
        return pickle.loads(head, buffers=arrays)

    def kill(self) -> int:
        self.child.kill()
        return self.child.wait()

    def close(self) -> None:
        """Once it has ended."""
        self._socket.close()
        self._memory.close()


def _nameless_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("pipelines"), "r+b")
    return tempfile.TemporaryFile()


class NeedsTensorFlow(BaseException):
    """No Exception, which a decoder would take for a damaged image."""


class _NoTensorFlow:
    """It would cost each worker ten seconds, half a gigabyte and a share of the GPU."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name in ("tensorflow", "keras"):
            raise NeedsTensorFlow(f"loading imports {name}")


def serve(parent: int, socket_number: int, memory_number: int, idle_seconds: float) -> None:
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    sys.meta_path.insert(0, _NoTensorFlow)
    keep_freed_memory()
    socket = Connection(socket_number)
    functions: dict[int, Callable[..., Any]] = {}

    def answer(number: int, function: bytes | None, arguments: tuple[Any, ...]) -> Any:
        if function:
            functions[number] = pickle.loads(function)
        buffers: list[pickle.PickleBuffer] = []
        head = pickle.dumps(functions[number](*arguments), 5, buffer_callback=buffers.append)
        with open(memory_number, "wb", closefd=False) as memory:
            memory.seek(0)
            return head, [memory.write(each.raw()) for each in buffers]

    with suppress(EOFError, OSError):  # the run has ended
        while socket.poll(idle_seconds):
            request = socket.recv_bytes()
            try:
                found = answer(*pickle.loads(request))
            except (Exception, NeedsTensorFlow) as error:
                found = traceback.format_exception_only(error)[-1].strip()
            socket.send(found)
    os.truncate(memory_number, 0)


def _end_with(parent: int) -> None:
    """Even in the middle of a long read, and even if the parent was killed."""
    while os.getppid() == parent:
        time.sleep(WATCH_SECONDS)
    os._exit(0)
