"""Compare our loader with other libraries, on the same data and work, up to float32 batches.

python benchmarks/loaders.py DATA [--peers PEERS/bin/python] [--only DATASET ...]

DATA has the folders cifar, image_list, camvid, blood_cells, fonts, edof_pairs and landmarks.
Each loader runs in its own process. They are timed one at a time, while the others are suspended.
"""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import photographs

# Each contender is LIBRARY:WORKLOAD, which names the function `load_WORKLOAD` in `with_LIBRARY.py`.
CONTENDERS_BY_DATASET = {
    "cifar": [
        "ours:cifar_standard",
        "ours:cifar_standard_unchecked",
        "dali:cifar_standard",
        "albumentations:cifar_standard",
        "torchvision:cifar_standard",
        "keras:cifar_standard",
        "plain:cifar_standard",
        "ours:cifar_strong",
        "dali:cifar_strong",
        "albumentations:cifar_strong",
        "torchvision:cifar_strong",
        "keras:cifar_strong",
    ],
    "image_list": [
        "ours:image_list",
        "ours:image_list_cached",
        "dali:image_list",
        "albumentations:image_list",
        "torchvision:image_list",
        "plain:image_list",
        "albumentations:image_list_decoded",
        "plain:image_list_decode_only",
        "plain:image_list_decode_and_resize_only",
    ],
    **{
        name: [
            "ours:image_folder",
            "ours:image_folder_cached",
            "ours:image_folder_cached_unchecked",
            "dali:image_folder",
            "pillow:image_folder",
            "torchvision:image_folder",
            "ours:image_folder_decode_only",
        ]
        for name in ("photographs", "12_megapixels")
    },
    "camvid": ["ours:masks", "albumentations:masks", "albumentations:masks_decoded"],
    "blood_cells": ["ours:boxes", "albumentations:boxes", "albumentations:boxes_decoded"],
    **{name: [f"ours:{name}", f"plain:{name}"] for name in ("fonts", "edof_pairs", "landmarks")},
}
# pipelines.load makes these allocator settings for itself, so every contender gets them too.
MALLOC_SETTINGS = {
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_TOP_PAD_": str(256 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
}
PEER_LIBRARIES = ("dali", "albumentations", "torchvision")  # These are skipped without --peers.


class Contender:
    """One loader in its own process, which is suspended between measurements.

    With `cores`, the process may use only that many cores.
    """

    def __init__(self, name: str, python: str, root: Path, cores: int | None = None) -> None:
        self.name = name
        self.rates: list[float] = []

        command = [python, str(Path(__file__).with_name("contender.py")), name, str(root)]
        if cores:
            core_ids = sorted(os.sched_getaffinity(0))[:cores]
            command = ["taskset", "-c", ",".join(map(str, core_ids)), *command]
        # In a process group of its own, the loader's workers get each signal too.
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            process_group=0,
            env=os.environ | MALLOC_SETTINGS,
        )

    def measure_rate(self, seconds: float) -> float:
        """Run the loader for at least this long, and return its images per second.

        Raise SystemExit if its process has failed.
        """
        os.killpg(self.process.pid, signal.SIGCONT)
        print(seconds, file=self.process.stdin, flush=True)
        reply = self.process.stdout.readline()
        if not reply:
            raise SystemExit(f"{self.name} failed.")
        os.killpg(self.process.pid, signal.SIGSTOP)
        return float(reply)

    def kill(self) -> None:
        """Kill the loader's process and its workers."""
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def measure_rates(
    names: list[str], root: Path, options: argparse.Namespace
) -> dict[str, list[float]]:
    """Time these contenders in alternating rounds, and return each one's rate in every round."""
    contenders = []
    try:
        for name in names:
            python = options.peers if name.startswith(PEER_LIBRARIES) else sys.executable
            if python:
                contenders.append(Contender(name, python, root))
        for contender in contenders:
            contender.measure_rate(0)  # This waits until the loader has started.

        for round_index in range(options.repeats):
            # Every second round is in reverse, so that a drift in speed favours no contender.
            order = reversed(contenders) if round_index % 2 else contenders
            for contender in order:
                contender.rates.append(contender.measure_rate(options.seconds))
    finally:
        for contender in contenders:
            contender.kill()
    return {contender.name: contender.rates for contender in contenders}


def print_table(rates_by_name: dict[str, list[float]]) -> None:
    """Print each contender's rates, and the speed-up over it of each of our complete loaders."""
    medians = {name: statistics.median(rates) for name, rates in rates_by_name.items()}
    ratio_headings = {
        name: f"{name} over it"
        for name in medians
        if name.startswith("ours") and not name.endswith(("_only", "_unchecked"))
    }
    header = f"{'images a second':<42}{'median':>9}{'lowest':>9}{'highest':>9}"
    print()
    print(header, *ratio_headings.values(), sep="  ")

    for name, rates in rates_by_name.items():
        cells = [f"{name:<42}{medians[name]:>9,.0f}{min(rates):>9,.0f}{max(rates):>9,.0f}"]
        for our_name, heading in ratio_headings.items():
            cells.append(f"{medians[our_name] / medians[name]:>{len(heading)}.2f}")
        print(*cells, sep="  ", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder that holds the datasets")
    parser.add_argument("--peers", help="the Python of an environment with peers.txt installed")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=CONTENDERS_BY_DATASET,
        default=list(CONTENDERS_BY_DATASET),
        help="the datasets to load",
    )
    parser.add_argument("--repeats", type=int, default=5, help="the number of rounds")
    parser.add_argument("--seconds", type=float, default=1.0, help="each loader's time in a round")
    return parser.parse_args()


def main() -> None:
    """Print a table of loading rates for each dataset, starting each with an empty cache."""
    options = parse_arguments()
    data_dir = options.data.absolute()
    for dataset in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["PIPELINES_CACHE_DIR"] = f"{scratch}/cache"
            if dataset == "photographs":
                root = data_dir / "image_list/images"
            elif dataset == "12_megapixels":
                root = photographs.write_large_mosaics(
                    data_dir / "image_list/images", Path(scratch, "large")
                )
            else:
                root = data_dir / dataset
            print_table(measure_rates(CONTENDERS_BY_DATASET[dataset], root, options))


if __name__ == "__main__":
    main()
