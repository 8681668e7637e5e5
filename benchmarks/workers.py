"""Uncached photographs in worker processes, beside threads: the rate, and what is left to us.

python benchmarks/workers.py FOLDER [OVERRIDES]

With py-spy on the path, it also measures how long this process holds the interpreter lock.
"""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from contender import BATCH, CORES, QUEUED

import pipelines

TURNS, SECONDS = 5, 2
SAMPLES_A_SECOND = 200


def turn(batches: Iterator, seconds: float) -> tuple[float, float]:
    """Images a second, and this process's CPU milliseconds an image."""
    for _ in range(QUEUED):
        next(batches)
    started, used, count = time.perf_counter(), time.process_time(), 0
    while time.perf_counter() - started < seconds:
        count += sum(len(next(batches)["index"]) for _ in range(CORES))
    found = count / (time.perf_counter() - started), 1000 * (time.process_time() - used) / count
    settle(batches, found[0])
    return found


def settle(batches: Iterator, rate: float) -> None:
    """Until its buffers are full, as it would take time and the lock from the other."""
    time.sleep(1.5 * QUEUED * len(next(batches)["index"]) / rate)


def lock_milliseconds(batches: Iterator, seconds: int = 15) -> float:
    """An image. The loop that takes the batches counts too."""
    with tempfile.NamedTemporaryFile("r") as file:
        command = f"py-spy record --gil --nonblocking -f raw -r {SAMPLES_A_SECOND} -d {seconds}"
        target = ["-p", str(os.getpid()), "-o", file.name]
        for _ in range(QUEUED):
            next(batches)
        started, count = time.perf_counter(), 0
        with subprocess.Popen(command.split() + target, stdout=subprocess.DEVNULL) as spy:
            while spy.poll() is None:
                count += len(next(batches)["index"])
        rate = count / (time.perf_counter() - started)
        settle(batches, rate)
        samples = sum(int(line.split()[-1]) for line in file)
    return 1000 * samples / SAMPLES_A_SECOND / (rate * seconds)


def main(root: str, *overrides: str) -> None:
    settings = ("dataset=image_folder", f"dataset.root={root}", "dataset.val_fraction=0")
    settings += ("loader.cache=false", f"batch_size={BATCH}", *overrides)
    pipes = [pipelines.load(*settings, f"loader.workers={count}") for count in (0, CORES)]
    reader, started = pipes[1].get_reader("train"), time.perf_counter()
    reader.read(np.arange(1), None, np.zeros((1, 0)), lambda *_: 0, 1)
    start_seconds = time.perf_counter() - started
    streams = [iter(pipe.batches("train")) for pipe in pipes]
    turns = np.array([[turn(each, SECONDS) for each in streams] for _ in range(TURNS + 1)])[1:]
    for name, (threads, workers) in zip(("images/s", "CPU ms an image"), turns.T, strict=True):
        ratios = workers / threads
        spread = f"{statistics.median(ratios):.2f} ({ratios.min():.2f}-{ratios.max():.2f})"
        each = f"{np.median(threads):.3g} in threads, {np.median(workers):.3g} in workers"
        print(f"{name}: {each}, ratio {spread}")
    if shutil.which("py-spy"):
        print(
            "lock ms an image: {:.3f} in threads, {:.3f} in workers".format(
                *map(lock_milliseconds, streams)
            )
        )
    status = Path(f"/proc/{next(iter(pipes[1].workers.started)).child.pid}/status").read_text()
    own, resident = (
        int(re.search(rf"{key}:\s+(\d+)", status)[1]) >> 10 for key in ("RssAnon", "VmRSS")
    )
    print(f"a worker starts in {start_seconds:.2f} s; {own} MB are its own, of {resident} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
