"""The process that times one loader for loaders.py, and the settings that all loaders share.

    python benchmarks/contender.py LIBRARY:WORKLOAD ROOT

The loader is the function `load_WORKLOAD` in `with_LIBRARY.py`. It takes the dataset's root, and
returns an endless iterator of float32 image batches. Each line of standard input is a number of
seconds. The process loads batches for that long, and then prints its images per second.
"""

import importlib
import os
import sys
import time
from pathlib import Path

import numpy as np

CIFAR_BATCH_SIZE = 256
BATCH_SIZE = 32
CIFAR_RECORD_BYTES = 3073  # One byte of label is followed by 3 planes of 32x32 pixels.
VGG_MEAN = [123.68, 116.779, 103.939]
NUM_CORES = len(os.sched_getaffinity(0))
MAX_QUEUED_BATCHES = 3 * NUM_CORES  # No loader holds more finished batches than this.


def read_cifar(root: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return CIFAR-10's training images, as uint8 [count, 32, 32, 3], and their labels."""
    paths = sorted(root.glob("data_batch_*.bin"))
    all_bytes = np.concatenate([np.fromfile(path, np.uint8) for path in paths])
    records = all_bytes.reshape(-1, CIFAR_RECORD_BYTES)

    labels = records[:, 0]
    images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1).copy()
    return images, labels


def read_image_list(root: Path) -> tuple[list[str], list[int]]:
    """Return the image paths and the labels that `root/train.txt` lists."""
    rows = [line.split() for line in (root / "train.txt").read_text().splitlines()]
    return [str(root / path) for path, _ in rows], [int(label) for _, label in rows]


def serve(name: str, root: Path) -> None:
    """Start the loader LIBRARY:WORKLOAD, and print its rate for each duration on standard input."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    library, workload = name.split(":")
    if library in ("plain", "keras"):
        from pipelines.core import runtime

        runtime.import_tensorflow()

    load = getattr(importlib.import_module(f"with_{library}"), f"load_{workload}")
    batches = iter(load(root))
    first_batch = np.asarray(next(batches))
    assert first_batch.dtype == np.float32, name

    for line in sys.stdin:
        min_seconds = float(line)
        # Batches that were finished before the clock starts must not be counted.
        for _ in range(MAX_QUEUED_BATCHES):
            next(batches)

        start_time = time.perf_counter()
        image_count = 0
        while image_count == 0 or time.perf_counter() - start_time < min_seconds:
            # Workers finish their batches together, so one batch is taken for each worker.
            for _ in range(NUM_CORES):
                next(batches)
            image_count += NUM_CORES * len(first_batch)
        print(image_count / (time.perf_counter() - start_time), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]))
