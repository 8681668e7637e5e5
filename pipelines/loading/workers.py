"""The loader's pool of worker processes: how many run, and what happens when one fails.

Workers load only the examples that have no problem. All others are left to the main process, so
the same examples are skipped, and the same messages logged or raised, for any number of workers.
"""

import atexit
import io
import math
import pickle
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal

import cloudpickle
import numpy as np

from pipelines.core import DataError, Example, UserError, catch_data_error, log
from pipelines.core.parallel import count_cores
from pipelines.data.adapter import find_user_classes
from pipelines.data.data import Data
from pipelines.data.examples import REPAIRED
from pipelines.io import archives
from pipelines.loading.processes import WorkerCallError, WorkerDiedError, WorkerProcess

MIN_CORES_FOR_WORKERS = 3  # On fewer cores, threads are just as fast.
WINDOW_SECONDS = 3  # The time spent on loading is averaged over windows of this length.
MAX_PICKLED_ARRAY_BYTES = 1 << 27  # This limits a dataset's own state, which each worker copies.

# Each new pool closes the files of earlier pools' exited workers. A notebook would otherwise run
# out of file descriptors.
_all_pools: list["Workers"] = []


class WorkerJob:
    """Work for worker processes: load some examples, and optionally pass them to a function.

    The function is called as `function(data, examples, *arguments)`. The job is sent to a worker
    only once, and without the table of examples. Each call then sends only the rows that it needs.
    """

    def __init__(self, data: Data, function: Callable[..., Any] | None = None) -> None:
        """Store the data, and the function that a worker will call on some of its rows."""
        self.data = data
        self.function = function

    @cached_property
    def pickled_function(self) -> bytes:
        """The pickled function for a worker to call. Raises WorkerCallError if pickling fails."""
        empty_table = self.data.table.take(np.zeros(0, int))
        data = replace(self.data, table=empty_table, splits={})

        # A user's modules are pickled by value, so that a worker does not have to import them. They
        # may import TensorFlow.
        user_modules = {cls.__module__ for cls in find_user_classes(type(data.dataset))}
        user_modules &= sys.modules.keys()
        user_modules -= cloudpickle.list_registry_pickle_by_value()

        file = io.BytesIO()
        try:
            for name in user_modules - set(sys.stdlib_module_names):
                cloudpickle.register_pickle_by_value(sys.modules[name])
            _SizeLimitedPickler(file).dump(
                partial(_run_job, data, self.function, archives.ZIPS_BY_KEY)
            )
        except Exception as error:  # An open file, a lock and so on each raise a different type.
            raise WorkerCallError(f"the dataset cannot be pickled ({error})") from error
        finally:
            for name in user_modules & cloudpickle.list_registry_pickle_by_value():
                cloudpickle.unregister_pickle_by_value(sys.modules[name])
        return file.getvalue()


class _SizeLimitedPickler(cloudpickle.Pickler):
    """A pickler that raises PicklingError once its arrays exceed MAX_PICKLED_ARRAY_BYTES."""

    array_bytes = 0

    def reducer_override(self, value: Any) -> Any:
        """Count the bytes of pickled arrays, and raise an error once they pass the limit."""
        # An array is counted before it is copied, because a memory map can be larger than RAM.
        if isinstance(value, np.ndarray):
            self.array_bytes += value.nbytes
        if self.array_bytes > MAX_PICKLED_ARRAY_BYTES:
            limit_mib = MAX_PICKLED_ARRAY_BYTES >> 20
            raise pickle.PicklingError(f"it holds over {limit_mib} MiB of arrays")
        return super().reducer_override(value)


def _run_job(data: Data, function: Any, zip_archives: Any, source: Any, *arguments: Any) -> Any:
    """Load some examples inside a worker, and return them or the result of `function` on them.

    `source` is either a dict with the examples' rows of the table, or their CachedExamples. An
    example that is bad or needs repair becomes None, which leaves it to the main process.
    """
    archives.ZIPS_BY_KEY.update(zip_archives)

    examples: list[Example | None] = []
    if isinstance(source, dict):
        data = replace(data, table=replace(data.table, **source))
        for row in range(len(data.table)):
            result = catch_data_error(data.load, row)
            if isinstance(result, DataError) or REPAIRED in result:
                examples.append(None)
            else:
                examples.append(result)
    else:
        for position in range(len(source.sizes)):
            examples.append(source.read_example(position, data.images))

    if function:
        return function(data, examples, *arguments)
    return examples


class Workers:
    """A thread-safe pool of worker processes, each of which starts when it is first needed.

    With loader.workers=auto the pool starts empty. It then grows to twice the average number of
    loads that are in progress, with at most one worker for each core.
    """

    def __init__(self, setting: int | Literal["auto"]) -> None:
        """Set the largest number of workers from loader.workers. None is started yet."""
        self.is_auto = setting == "auto"
        if setting == "auto":
            self.max_count = count_cores() if count_cores() >= MIN_CORES_FOR_WORKERS else 0
        else:
            self.max_count = setting
        self.count = 0  # How many workers may run now. With 0, all loading is done in threads.
        self.started: set[WorkerProcess] = set()

        # None in this queue stands for a worker that may still be started. The most recently used
        # worker comes first, so no more workers start than are needed.
        self._idle: queue.LifoQueue[WorkerProcess | None] = queue.LifoQueue()
        self._lock = threading.RLock()
        self._busy_seconds = 0.0
        self._window_start = math.inf
        if not self.is_auto:
            self._grow_to(self.max_count)

        for pool in _all_pools:
            pool.release_exited_workers()
        if self.max_count:
            _all_pools.append(self)
            atexit.register(self.close)

    def run(self, job: WorkerJob, rows: np.ndarray, *arguments: Any, cached: Any = None) -> Any:
        """Run a job on these table rows in a worker. Return its result, or None if no worker can.

        `cached` is the rows' CachedExamples, if they are to be read from the cache. If the worker
        dies, the job is tried again. Raise UserError if a second worker dies too.
        """
        if not self.count:
            return None

        table = job.data.table
        source = cached if cached else table.get_row_values(rows)
        with suppress(WorkerDiedError):
            return self._call_worker(job, source, *arguments)

        # Load the examples one at a time, to find out whether one of them kills its worker.
        if not cached:
            load_only_job = WorkerJob(job.data)
            for row in rows:
                message = f"{table.get_location(row)}: a worker died while it loaded this"
                with _explain_worker_death(message):
                    self._call_worker(load_only_job, table.get_row_values(np.array([row])))

        with _explain_worker_death(
            f"A worker died twice on the batch of {table.get_location(rows[0])}"
        ):
            return self._call_worker(job, source, *arguments)

    @contextmanager
    def measure_load(self) -> Iterator[None]:
        """Count a block's time as loading, and grow the pool if loading keeps it busy.

        Use this around all loading, whether it is done in a worker or in a thread.
        """
        start_time = time.perf_counter()
        yield
        with self._lock:
            now = time.perf_counter()
            self._window_start = min(self._window_start, start_time)
            self._busy_seconds += now - start_time

            window_seconds = now - self._window_start
            if window_seconds >= WINDOW_SECONDS:
                mean_active_loads = self._busy_seconds / window_seconds
                if mean_active_loads >= 1:
                    self._grow_to(min(math.ceil(2 * mean_active_loads), self.max_count))
                self._busy_seconds = 0.0
                self._window_start = now

    def close(self) -> None:
        """Kill all workers. Any later loading is done in threads."""
        with self._lock:
            self.count = 0
            self.max_count = 0
            for process in self.started:
                process.kill()
            self.release_exited_workers()

    def release_exited_workers(self) -> None:
        """Close the sockets and the shared memory of the idle workers that have exited."""
        with self._lock, self._idle.mutex:
            for process in list(self._idle.queue):
                self._release_if_exited(process)

    def _grow_to(self, count: int) -> None:
        """Allow up to `count` workers, unless more are allowed already. None is started yet."""
        if self.is_auto and count > self.count:
            log.info("Loading in up to %d worker processes.", count)
        for _ in range(self.count, count):
            self._idle.put(None)
        self.count = max(self.count, count)

    def _call_worker(self, job: WorkerJob, *arguments: Any) -> Any:
        """Wait for a free worker, and return the job's result, or None if the worker cannot run it.

        Raise WorkerDiedError if the worker crashes. Any other failure closes the pool.
        """
        process = self._idle.get()
        try:
            with self._lock:
                if not self.count:  # The pool was closed during the wait.
                    return None
                pickled_function = job.pickled_function
                if not process or process.child.poll() is not None:
                    self._release_if_exited(process)
                    process = WorkerProcess()
                    self.started.add(process)
            return process.call(pickled_function, *arguments)
        except WorkerDiedError as error:
            # An exit code of 0 is no crash: the worker had just reached its idle timeout.
            if self.count and process and process.child.returncode:
                log.warning("A worker died (%s), and is replaced.", error)
                raise
        except (WorkerCallError, OSError) as error:
            with self._lock:
                if self.count:
                    log_message = log.info if self.is_auto else log.warning
                    log_message("Loading in threads, because worker processes failed: %s", error)
                self.close()
        finally:
            with self._lock:
                self._release_if_exited(process)
                self._idle.put(process if process in self.started else None)
        return None

    def _release_if_exited(self, process: WorkerProcess | None) -> None:
        """Forget a worker and close its files if it has exited. No thread may be using it."""
        if process and process.child.poll() is not None:
            self.started.discard(process)
            process.close()


@contextmanager
def _explain_worker_death(message: str) -> Iterator[None]:
    """Turn a block's WorkerDiedError into a UserError with this message, a cause and a remedy."""
    try:
        yield
    except WorkerDiedError as error:
        raise UserError(
            f"{message} ({error}). SIGKILL usually means that memory ran out: lower loader.workers."
        ) from error
