"""Runs work on several cores. Threads are enough, because decoders release the interpreter lock."""

import math
import os
import platform
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pipelines.core.terminal import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")

CHUNK_SIZE = 16
CGROUP = Path("/sys/fs/cgroup")
# The files that hold the CPU quota and its period, in cgroup v2 and in cgroup v1.
QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


def count_cores() -> int:
    """Count the cores that this process may use.

    A container sees all the machine's cores, so its CPU quota is taken into account too.
    """
    if hasattr(os, "sched_getaffinity"):
        visible_cores = len(os.sched_getaffinity(0)) or 1
    else:
        visible_cores = os.cpu_count() or 1

    for file_names in QUOTA_FILES:
        with suppress(OSError, ValueError):  # The files do not exist, or the quota is "max".
            text = " ".join((CGROUP / name).read_text() for name in file_names)
            quota, period = map(int, text.split())
            if quota > 0:
                return min(visible_cores, math.ceil(quota / period))
    return visible_cores


def describe_processor() -> str:
    """Return the CPU's name and the count of usable cores, as in "2 cores of AMD EPYC 7B13"."""
    name = platform.processor() or platform.machine()
    with suppress(OSError):  # Only Linux has this file.
        match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        name = match[1] if match else name
    return f"{count_cores()} cores of {name}"


def map_in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """Call a function on every item in a pool of threads, and return the results in order."""
    if threads == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def map_with_progress(
    function: Callable[[Item], Result], items: Sequence[Item], title: str
) -> Iterator[Result]:
    """Call a function on every item, on all cores and with progress. Yield the results in order."""
    return map_in_chunks(lambda chunk: list(map(function, chunk)), items, title, count_cores())


def map_in_chunks(
    function: Callable[[Any], list[Result]], items: Any, title: str, threads: int
) -> Iterator[Result]:
    """Call a function on slices of `items`, in threads and with progress, and yield each result.

    The function returns a list for each slice. Results come in order, and only those of a few
    slices are in memory at a time.
    """
    pending = deque[Future[list[Result]]]()
    with ThreadPoolExecutor(threads) as pool, Progress(title, len(items)) as progress:
        for start in range(0, len(items), CHUNK_SIZE):
            end = start + CHUNK_SIZE
            pending.append(pool.submit(function, items[start:end]))

            is_last_chunk = end >= len(items)
            max_pending = 0 if is_last_chunk else threads
            while len(pending) > max_pending:
                results = pending.popleft().result()
                yield from results
                progress.advance(len(results))
