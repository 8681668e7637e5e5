"""One worker process: the main process's handle to it, and the loop that the worker runs.

Calls are sent through a socket, and the arrays in their results come back through shared memory.
A worker is a fresh interpreter, so a user's script needs no `if __name__ == "__main__"` guard. The
shared memory is an anonymous file, which takes no space in /dev/shm and is freed when the last
process that has it open exits.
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

from pipelines.core.arrays import allocate_aligned_array
from pipelines.core.runtime import keep_freed_memory

PARENT_POLL_SECONDS = 0.2
# A worker exits after this long without a call. TensorFlow never releases a pipeline, so idle
# workers would otherwise pile up in a notebook.
IDLE_SECONDS = 60


class WorkerDiedError(Exception):
    """The worker process exited before it returned a result. The message is its signal or code."""


class WorkerCallError(Exception):
    """A call could not be sent, or raised an exception. The worker process is still usable."""


class WorkerProcess:
    """The main process's handle to one worker process. Creating it starts the worker."""

    def __init__(self) -> None:
        """Start a worker process, with a socket and a shared file to talk through."""
        self._shared_memory = _open_anonymous_file()
        self._socket, worker_socket = Pipe()
        self._function_ids: dict[bytes, int] = {}

        descriptors = (worker_socket.fileno(), self._shared_memory.fileno())
        serve_arguments = (os.getpid(), *descriptors, IDLE_SECONDS)
        environment = os.environ | {
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
        }
        with worker_socket:
            self.child = subprocess.Popen(
                [sys.executable, "-Pc", f"from {__name__} import serve; serve{serve_arguments}"],
                env=environment,
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                # Ctrl-C must reach only the run, which needs its workers to finish the step.
                start_new_session=True,
            )

    def call(self, pickled_function: bytes, *arguments: Any) -> Any:
        """Call a pickled function in the worker, and return its result.

        Each function is sent only once. Raise WorkerCallError if it raises an exception, and
        WorkerDiedError if the worker exits.
        """
        was_sent = pickled_function in self._function_ids
        function_id = self._function_ids.setdefault(pickled_function, len(self._function_ids))
        try:
            self._socket.send((function_id, None if was_sent else pickled_function, arguments))
            response = self._socket.recv()
            if isinstance(response, str):
                raise WorkerCallError(response)
            return self._read_result(*response)
        except (EOFError, OSError) as error:
            exit_code = self.kill()
            cause = signal.Signals(-exit_code).name if exit_code < 0 else f"exit code {exit_code}"
            raise WorkerDiedError(cause) from error

    def _read_result(self, pickled_result: bytes, buffer_sizes: list[int]) -> Any:
        """Unpickle a call's result, with the data of its arrays copied from the shared memory."""
        buffers = [allocate_aligned_array((size,), np.uint8) for size in buffer_sizes]
        with open(self._shared_memory.fileno(), "rb", closefd=False) as shared_memory:
            shared_memory.seek(0)
            # readinto releases the GIL, so other threads can run during the copy.
            bytes_read = [shared_memory.readinto(buffer.data) for buffer in buffers]

        # The file is empty if the worker timed out and exited while this process was suspended.
        if bytes_read != buffer_sizes:
            raise EOFError
        return pickle.loads(pickled_result, buffers=buffers)

    def kill(self) -> int:
        """Kill the worker, wait for it to exit, and return its exit code."""
        self.child.kill()
        return self.child.wait()

    def close(self) -> None:
        """Close the socket and the shared memory of a worker that has exited."""
        self._socket.close()
        self._shared_memory.close()


def _open_anonymous_file() -> IO[bytes]:
    """Open a new file that has no path. It is in memory where the system supports that."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("pipelines"), "r+b")
    return tempfile.TemporaryFile()


class NeedsTensorFlow(BaseException):
    """Raised when code in a worker imports TensorFlow or Keras.

    It is not an Exception, because a decoder would catch that and report a damaged image.
    """


class _TensorFlowImportBlocker:
    """An import hook that rejects TensorFlow and Keras.

    Importing them would cost each worker ten seconds, half a gigabyte and part of the GPU.
    """

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        """Raise `NeedsTensorFlow` if a worker tries to import TensorFlow or Keras."""
        if name in ("tensorflow", "keras"):
            raise NeedsTensorFlow(f"loading imports {name}")


def serve(parent_pid: int, socket_fd: int, memory_fd: int, idle_seconds: float) -> None:
    """Run a worker's main loop, which executes calls until the parent exits or stops sending any.

    The response to a call is its pickled result with the sizes of its buffers, or an error message.
    """
    threading.Thread(target=_exit_with_parent, args=[parent_pid], daemon=True).start()
    sys.meta_path.insert(0, _TensorFlowImportBlocker)
    keep_freed_memory()
    socket = Connection(socket_fd)
    functions: dict[int, Callable[..., Any]] = {}

    def execute_call(
        function_id: int, pickled_function: bytes | None, arguments: tuple[Any, ...]
    ) -> Any:
        """Run one requested function in the worker, and pickle its result for the parent."""
        if pickled_function:
            functions[function_id] = pickle.loads(pickled_function)
        result = functions[function_id](*arguments)

        # Protocol 5 keeps the arrays' data out of the pickle, so it can go to the shared memory.
        buffers: list[pickle.PickleBuffer] = []
        pickled_result = pickle.dumps(result, protocol=5, buffer_callback=buffers.append)
        with open(memory_fd, "wb", closefd=False) as shared_memory:
            shared_memory.seek(0)
            buffer_sizes = [shared_memory.write(buffer.raw()) for buffer in buffers]
        return pickled_result, buffer_sizes

    with suppress(EOFError, OSError):  # These mean that the run has finished.
        while socket.poll(idle_seconds):
            request = socket.recv_bytes()
            try:
                response = execute_call(*pickle.loads(request))
            except (Exception, NeedsTensorFlow) as error:
                response = traceback.format_exception_only(error)[-1].strip()
            socket.send(response)
    os.truncate(memory_fd, 0)


def _exit_with_parent(parent_pid: int) -> None:
    """Wait until the parent process is gone, and then exit this process.

    In its own thread, this works even during a long read, and even if the parent was killed.
    """
    while os.getppid() == parent_pid:
        time.sleep(PARENT_POLL_SECONDS)
    os._exit(0)
