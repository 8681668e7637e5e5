"""Our loader beside its peers, on the same data and work, to finished float32 batches.

python benchmarks/loaders.py DATA [--peers PEERS/bin/python] [--only WORK ...]

DATA has the folders cifar, image_list, camvid, blood_cells, fonts, edof_pairs and landmarks.
Each contender is a process of its own. They take turns, and are frozen in between.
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

# The ratios in the report are those of each of ours to every row.
WORKS = {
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
# What pipelines.load sets for itself, so that every contender has it.
MALLOC = {
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_TOP_PAD_": str(256 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
}
NEED_PEERS = ("dali", "albumentations", "torchvision")


class Contender:
    def __init__(self, name: str, python: str, root: Path, cores: int | None = None) -> None:
        self.name = name
        self.rates: list[float] = []
        command = [python, str(Path(__file__).with_name("contender.py")), name, str(root)]
        if cores:
            chosen = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
            command = ["taskset", "-c", chosen, *command]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, text=True, process_group=0, env=os.environ | MALLOC
        )

    def ask(self, seconds: float) -> float:
        os.killpg(self.process.pid, signal.SIGCONT)
        print(seconds, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            raise SystemExit(f"{self.name} failed.")
        os.killpg(self.process.pid, signal.SIGSTOP)
        return float(answer)

    def end(self) -> None:
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def race(names: list[str], root: Path, options: argparse.Namespace) -> None:
    contenders = []
    try:
        for name in names:
            python = options.peers if name.startswith(NEED_PEERS) else sys.executable
            if python:
                contenders.append(Contender(name, python, root))
        for contender in contenders:
            contender.ask(0)
        for repeat in range(options.repeats):
            for contender in contenders[:: -1 if repeat % 2 else 1]:
                contender.rates.append(contender.ask(options.seconds))
    finally:
        for contender in contenders:
            contender.end()
    medians = {each.name: statistics.median(each.rates) for each in contenders}
    ours = [
        name
        for name in medians
        if name.startswith("ours") and not name.endswith(("_only", "_unchecked"))
    ]
    print(
        f"\n{'images a second':<42}{'median':>9}{'lowest':>9}{'highest':>9}",
        *(f"{n} over it" for n in ours),
        sep="  ",
    )
    for each in contenders:
        rates = "".join(f"{f(each.rates):>9,.0f}" for f in (statistics.median, min, max))
        ratios = (f"{medians[name] / medians[each.name]:>{len(name) + 8}.2f}" for name in ours)
        print(f"{each.name:<42}{rates}", *ratios, sep="  ", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", help="the Python of an environment with peers.txt installed")
    parser.add_argument("--only", nargs="+", choices=WORKS, default=list(WORKS))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0)
    arguments = parser.parse_args()
    for work in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["PIPELINES_CACHE_DIR"] = f"{scratch}/cache"
            root = arguments.data.absolute() / work
            if work in photographs.FOLDERS:
                root = photographs.FOLDERS[work](root.with_name("image_list"), Path(scratch))
            race(WORKS[work], root, arguments)
