"""Work spread over the cores by threads: decoders release the interpreter lock."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from pipelines.core.terminal import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")
CHUNK = 16


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def spread(work: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    if threads == 1:
        return list(map(work, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


def each(work: Callable[[Item], Result], items: Sequence[Item], title: str) -> Iterator[Result]:
    """Results in order, with progress. Only a few chunks are in memory at a time."""

    def run(start: int) -> list[Result]:
        return [work(item) for item in items[start : start + CHUNK]]

    threads, pending = cores(), deque[Future[list[Result]]]()
    with ThreadPoolExecutor(threads) as pool, Progress(title, len(items)) as progress:
        for start in range(0, len(items) + threads * CHUNK, CHUNK):  # the last ones are empty
            pending.append(pool.submit(run, start))
            if len(pending) > threads:
                yield from (done := pending.popleft().result())
                progress.advance(len(done))
