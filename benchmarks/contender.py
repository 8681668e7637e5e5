"""One loader. For each line of seconds that it reads, it answers with its images a second."""

import importlib
import os
import sys
import time
from pathlib import Path

import numpy as np

CIFAR_BATCH, BATCH = 256, 32
VGG_MEAN = [123.68, 116.779, 103.939]
CORES = len(os.sched_getaffinity(0))
QUEUED = 3 * CORES  # no loader holds more finished batches than this


def cifar_arrays(root: Path) -> tuple[np.ndarray, np.ndarray]:
    files = sorted(root.glob("data_batch_*.bin"))
    records = np.concatenate([np.fromfile(path, np.uint8) for path in files]).reshape(-1, 3073)
    return records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1).copy(), records[:, 0]


def listed_images(root: Path) -> tuple[list[str], list[int]]:
    rows = [line.split() for line in (root / "train.txt").read_text().splitlines()]
    return [str(root / path) for path, _ in rows], [int(label) for _, label in rows]


def serve(name: str, root: Path) -> None:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    library, work = name.split(":")
    if library in ("plain", "keras"):
        from pipelines.core import runtime

        runtime.import_tensorflow()
    batches = iter(getattr(importlib.import_module(f"with_{library}"), work)(root))
    first = np.asarray(next(batches))
    assert first.dtype == np.float32, name
    for line in sys.stdin:
        for _ in range(QUEUED):
            next(batches)
        started, count = time.perf_counter(), 0
        while not count or time.perf_counter() - started < float(line):
            # Workers finish their batches together, so count whole rounds of them.
            for _ in range(CORES):
                next(batches)
            count += CORES * len(first)
        print(count / (time.perf_counter() - started), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]))
