"""Compare worker processes with threads on uncached photographs: rate and main-process CPU time.

python benchmarks/workers.py FOLDER [OVERRIDES]

If py-spy is on the PATH, this also measures how long the main process holds the interpreter lock.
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
from contender import BATCH_SIZE, MAX_QUEUED_BATCHES, NUM_CORES

import pipelines

ROUNDS = 5
SECONDS_PER_ROUND = 2
PY_SPY_SAMPLES_PER_SECOND = 200


def take_batch(batches: Iterator) -> int:
    """Take the next batch, and return the number of images in it."""
    return len(next(batches)["index"])


def discard_queued_batches(batches: Iterator) -> None:
    """Take the batches that the loader finished in advance, so that they are not counted."""
    for _ in range(MAX_QUEUED_BATCHES):
        next(batches)


def wait_until_idle(batches: Iterator, images_per_second: float) -> None:
    """Sleep until a loader has refilled its buffers.

    It would otherwise take CPU time and the interpreter lock from the loader that is timed next.
    """
    batch_size = take_batch(batches)
    time.sleep(1.5 * MAX_QUEUED_BATCHES * batch_size / images_per_second)


def measure_round(batches: Iterator, seconds: float) -> tuple[float, float]:
    """Return a loader's images per second, and this process's CPU milliseconds per image."""
    discard_queued_batches(batches)

    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    image_count = 0
    while time.perf_counter() - start_time < seconds:
        image_count += sum(take_batch(batches) for _ in range(NUM_CORES))
    rate = image_count / (time.perf_counter() - start_time)
    cpu_ms = 1000 * (time.process_time() - start_cpu_time) / image_count

    wait_until_idle(batches, rate)
    return rate, cpu_ms


def measure_lock_ms(batches: Iterator, seconds: int = 15) -> float:
    """Return the milliseconds per image for which this process holds the interpreter lock.

    That includes the loop that takes the batches.
    """
    with tempfile.NamedTemporaryFile("r") as file:
        command = ["py-spy", "record", "--gil", "--nonblocking", "-f", "raw"]
        command += ["-r", str(PY_SPY_SAMPLES_PER_SECOND), "-d", str(seconds)]
        command += ["-p", str(os.getpid()), "-o", file.name]
        discard_queued_batches(batches)

        start_time = time.perf_counter()
        image_count = 0
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as py_spy:
            while py_spy.poll() is None:
                image_count += take_batch(batches)
        rate = image_count / (time.perf_counter() - start_time)

        wait_until_idle(batches, rate)
        # Each line is a call stack, followed by its number of samples.
        sample_count = sum(int(line.split()[-1]) for line in file)
    return 1000 * sample_count / PY_SPY_SAMPLES_PER_SECOND / (rate * seconds)


def print_comparison(name: str, in_threads: np.ndarray, in_workers: np.ndarray) -> None:
    """Print a measurement's median in threads and in workers, and their ratio over the rounds."""
    ratios = in_workers / in_threads
    print(
        f"{name}: {np.median(in_threads):.3g} in threads, {np.median(in_workers):.3g} in workers, "
        f"ratio {statistics.median(ratios):.2f} ({ratios.min():.2f}-{ratios.max():.2f})"
    )


def read_memory_mib(pid: int, field: str) -> int:
    """Return a memory field of /proc/PID/status, in MiB."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) // 1024


def main(root: str, *extra_overrides: str) -> None:
    """Time both loaders in alternating rounds, and print a worker's start time and memory too."""
    overrides = (
        "dataset=image_folder",
        f"dataset.root={root}",
        "dataset.val_fraction=0",
        "loader.cache=false",
        f"batch_size={BATCH_SIZE}",
        *extra_overrides,
    )
    thread_pipe = pipelines.load(*overrides, "loader.workers=0")
    worker_pipe = pipelines.load(*overrides, f"loader.workers={NUM_CORES}")

    # Reading one example starts the first worker.
    reader = worker_pipe.get_reader("train")
    start_time = time.perf_counter()
    reader.read(
        indices=np.arange(1),
        crop=None,
        crop_draws=np.zeros((1, 0)),
        choose_substitute=lambda *_: 0,
        num_threads=1,
    )
    startup_seconds = time.perf_counter() - start_time

    thread_batches = iter(thread_pipe.batches("train"))
    worker_batches = iter(worker_pipe.batches("train"))
    thread_rounds = []
    worker_rounds = []
    for _ in range(ROUNDS + 1):
        thread_rounds.append(measure_round(thread_batches, SECONDS_PER_ROUND))
        worker_rounds.append(measure_round(worker_batches, SECONDS_PER_ROUND))

    # The first round is a warm-up.
    thread_rates, thread_cpu_ms = np.transpose(thread_rounds[1:])
    worker_rates, worker_cpu_ms = np.transpose(worker_rounds[1:])
    print_comparison("images/s", thread_rates, worker_rates)
    print_comparison("CPU ms per image", thread_cpu_ms, worker_cpu_ms)

    if shutil.which("py-spy"):
        thread_lock_ms = measure_lock_ms(thread_batches)
        worker_lock_ms = measure_lock_ms(worker_batches)
        print(
            f"lock ms per image: {thread_lock_ms:.3f} in threads, {worker_lock_ms:.3f} in workers"
        )

    worker_pid = next(iter(worker_pipe.workers.started)).child.pid
    private_mib = read_memory_mib(worker_pid, "RssAnon")
    resident_mib = read_memory_mib(worker_pid, "VmRSS")
    print(
        f"a worker starts in {startup_seconds:.2f} s; "
        f"{private_mib} MB are its own, of {resident_mib} MB"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
