"""The loader's worker processes: how many there are, and what happens when one cannot go on.

Workers load only what loads cleanly. All else is left to this process, so what is skipped, logged
or raised is the same for any count of them.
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

from pipelines.core import DataError, Example, UserError, caught, log
from pipelines.core.parallel import cores
from pipelines.data.adapter import user_classes
from pipelines.data.data import Data
from pipelines.data.examples import REPAIRED
from pipelines.io import archives
from pipelines.loading.processes import Died, Failed, Process

FEWEST_CORES = 3  # on fewer, threads are as quick
WINDOW_SECONDS = 3
MOST_BYTES_SENT = 1 << 27  # of a dataset's own state, of which each worker has a copy
_pools: list["Workers"] = []  # each new one tidies them, or a notebook would run out of files


class Job:
    """A function of the data and of some rows' examples. Only those rows travel with a call."""

    def __init__(self, data: Data, function: Callable[..., Any] | None = None) -> None:
        self.data, self.function = data, function

    @cached_property
    def pickled(self) -> bytes:
        data = replace(self.data, table=self.data.table.take(np.zeros(0, int)), splits={})
        # By value, so that a worker need not run the user's file, which may import TensorFlow.
        names = {each.__module__ for each in user_classes(type(data.dataset))}
        modules = names & sys.modules.keys() - cloudpickle.list_registry_pickle_by_value()
        file = io.BytesIO()
        try:
            for name in modules - set(sys.stdlib_module_names):
                cloudpickle.register_pickle_by_value(sys.modules[name])
            _Pickler(file).dump(partial(_in_a_worker, data, self.function, archives.ZIPS))
        except Exception as error:  # an open file or a lock, say, each with its own type
            raise Failed(f"the dataset cannot be pickled ({error})") from error
        finally:
            for name in modules & cloudpickle.list_registry_pickle_by_value():
                cloudpickle.unregister_pickle_by_value(sys.modules[name])
        return file.getvalue()


class _Pickler(cloudpickle.Pickler):
    array_bytes = 0

    def reducer_override(self, value: Any) -> Any:
        # Counted before they are copied: a memory map can be larger than the memory.
        self.array_bytes += value.nbytes if isinstance(value, np.ndarray) else 0
        if self.array_bytes > MOST_BYTES_SENT:
            raise pickle.PicklingError(f"it holds over {MOST_BYTES_SENT >> 20} MiB of arrays")
        return super().reducer_override(value)


def _in_a_worker(data: Data, function: Any, zips: Any, source: Any, *arguments: Any) -> Any:
    """`source` is the rows' cells, or their part of the cache. None stands for a faulty example."""
    archives.ZIPS.update(zips)
    examples: list[Example | None]
    if isinstance(source, dict):
        data = replace(data, table=replace(data.table, **source))
        loaded = (caught(data.load, row) for row in range(len(data.table)))
        examples = [None if isinstance(e, DataError) or REPAIRED in e else e for e in loaded]
    else:
        examples = [source.get(slot, data.images) for slot in range(len(source.sizes))]
    return function(data, examples, *arguments) if function else examples


class Workers:
    """With "auto" there are none at first, and then twice as many as loading keeps busy."""

    def __init__(self, wish: int | Literal["auto"]) -> None:
        self.is_auto = wish == "auto"
        self.most = cores() * (cores() >= FEWEST_CORES) if wish == "auto" else wish
        self.count = 0
        self.started: set[Process] = set()
        # None is a place for one more. The latest comes first, so few start if few will do.
        self._idle: queue.LifoQueue[Process | None] = queue.LifoQueue()
        self._lock = threading.RLock()
        self._busy, self._since = 0.0, math.inf
        self._grow_to(0 if self.is_auto else self.most)
        for earlier in _pools:
            earlier.tidy()
        if self.most:
            _pools.append(self)
            atexit.register(self.close)

    def run(self, job: Job, rows: np.ndarray, *arguments: Any, stored: Any = None) -> Any:
        """None if this process has to do it. `stored` is the rows' part of the cache."""
        if not self.count:
            return None
        table = job.data.table
        with suppress(Died):
            return self._call(job, stored or table.cells(rows), *arguments)
        alone = Job(job.data)
        for row in () if stored else rows[:, None]:  # to find the one that kills a worker, if any
            with _death_explained(f"{table.where(row[0])}: a worker died while it loaded this"):
                self._call(alone, table.cells(row))
        with _death_explained(f"A worker died twice on the batch of {table.where(rows[0])}"):
            return self._call(job, stored or table.cells(rows), *arguments)

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Around any loading, wherever it is done."""
        started = time.perf_counter()
        yield
        with self._lock:
            now, self._since = time.perf_counter(), min(self._since, started)
            self._busy += now - started
            if now - self._since >= WINDOW_SECONDS:
                if (kept_busy := self._busy / (now - self._since)) >= 1:
                    self._grow_to(min(math.ceil(2 * kept_busy), self.most))
                self._busy, self._since = 0.0, now

    def close(self) -> None:
        """Threads do whatever is loaded after this."""
        with self._lock:
            self.count = self.most = 0
            for process in self.started:
                process.kill()
            self.tidy()

    def tidy(self) -> None:
        """Closes the files of idle workers that have ended."""
        with self._lock, self._idle.mutex:
            self._drop_ended(*self._idle.queue)

    def _grow_to(self, count: int) -> None:
        if self.is_auto and count > self.count:
            log.info("Loading in up to %d worker processes.", count)
        for _ in range(self.count, count):
            self._idle.put(None)
        self.count = max(self.count, count)

    def _call(self, job: Job, *arguments: Any) -> Any:
        process = self._idle.get()
        try:
            with self._lock:
                if not self.count:
                    return None
                function = job.pickled
                if not process or process.child.poll() is not None:
                    self._drop_ended(process)
                    self.started.add(process := Process())
            return process.call(function, *arguments)
        except Died as death:
            if self.count and process and process.child.returncode:  # 0 is of one that was idle
                log.warning("A worker died (%s), and is replaced.", death)
                raise
        except (Failed, OSError) as failure:
            with self._lock:
                if self.count:
                    tell = log.info if self.is_auto else log.warning
                    tell("Loading in threads, as a worker cannot: %s", failure)
                self.close()
        finally:
            with self._lock:
                self._drop_ended(process)
                self._idle.put(process if process in self.started else None)
        return None

    def _drop_ended(self, *processes: Process | None) -> None:
        """Of those that no other thread is using."""
        for process in processes:
            if process and process.child.poll() is not None:
                self.started.discard(process)
                process.close()


@contextmanager
def _death_explained(told: str) -> Iterator[None]:
    try:
        yield
    except Died as death:
        raise UserError(
            f"{told} ({death}). SIGKILL usually means that memory ran out: lower loader.workers."
        ) from death
