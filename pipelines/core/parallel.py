"""Work spread over the cores by threads: decoders release the interpreter lock."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pipelines.core.terminal import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")
CHUNK = 16
CGROUP = Path("/sys/fs/cgroup")
QUOTAS = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


def cores() -> int:
    """That this process may use. A container's quota leaves all the machine's in sight."""
    in_sight = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for names in QUOTAS:
        with suppress(OSError, ValueError):  # there is none, or it is "max"
            quota, period = map(
                int, " ".join((CGROUP / each).read_text() for each in names).split()
            )
            if quota > 0:
                return min(in_sight or 1, math.ceil(quota / period))
    return in_sight or 1


def spread(work: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    if threads == 1:
        return list(map(work, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


def each(work: Callable[[Item], Result], items: Sequence[Item], title: str) -> Iterator[Result]:
    """Results in order, with progress."""
    return in_chunks(lambda chunk: list(map(work, chunk)), items, title, cores())


def in_chunks(
    work: Callable[[Any], list[Result]], items: Any, title: str, threads: int
) -> Iterator[Result]:
    """`work` takes a slice of the items. Only a few results are in memory at a time."""
    pending = deque[Future[list[Result]]]()
    with ThreadPoolExecutor(threads) as pool, Progress(title, len(items)) as progress:
        for start in range(0, len(items), CHUNK):
            pending.append(pool.submit(work, items[start : start + CHUNK]))
            while len(pending) > (threads if start + CHUNK < len(items) else 0):
                yield from (done := pending.popleft().result())
                progress.advance(len(done))
