"""Whether every task works on this GPU, and its speed beside PyTorch and airbench.

python benchmarks/gpu.py [--peers PEERS/bin/python] [--airbench airbench94_muon.py] [--cifar FOLDER]

It needs no data: the times are the same on made-up images. With no GPU, it runs small on the CPU.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import photographs
from gpu_runs import TASKS
from loaders import Contender

from pipelines.core.gpus import list_nvidia_gpus
from pipelines.core.parallel import count_cores as usable_cores

HERE = Path(__file__).parent
CORES = usable_cores()
AIRBENCH_SECONDS = 120  # most of which it compiles


def answer_of(python: str, script: str, *arguments: object) -> Any:
    """Each run has a process of its own, so that it finds the GPU empty."""
    command = [python, str(HERE / script), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError("\n".join(done.stderr.splitlines()[-12:]))
    return json.loads(done.stdout.splitlines()[-1])


def tasks(scratch: Path, options: argparse.Namespace) -> None:
    def tried(name: str) -> str:
        try:
            return answer_of(sys.executable, "gpu_runs.py", "task", scratch / name, name)
        except RuntimeError as error:
            return f"FAILS\n{error}"

    with ThreadPoolExecutor(max(2, CORES // 2)) as pool:
        outcomes = dict(zip(TASKS, pool.map(tried, TASKS), strict=True))
    for name, outcome in outcomes.items():
        show(name, outcome)
    if any(each.startswith("FAILS") for each in outcomes.values()):
        raise RuntimeError("Not every task works.")


def resnet(scratch: Path, options: argparse.Namespace) -> None:
    batch, steps = (4, 6) if options.small else (256, 240)
    ours = answer_of(
        *(sys.executable, "gpu_runs.py", "timed", scratch / "resnet", steps // 3),
        *("dataset=image_folder", f"dataset.root={options.photographs}", "dataset.val_fraction=0"),
        *("model=resnet50", f"batch_size={batch}", f"trainer.max_steps={steps}"),
        *("loader.cache=false", f"trainer.evaluate_every={steps}"),
    )
    rate, waits = batch / ours["step_seconds"], f"{ours['input_wait']:.1%} waiting for input"
    show("ours", f"{rate:,.1f} images/s in {ours['precision']}, {waits} (target: under 3%)")
    if options.peers:
        peer = answer_of(options.peers, "torch_resnet.py", options.photographs, batch, steps)
        show("PyTorch", f"{peer:,.1f} images/s; ours is {rate / peer:.2f} times that (target: 1.2)")


def cifar94(scratch: Path, options: argparse.Namespace) -> None:
    root = options.cifar or made_up_cifar(scratch / "cifar", 600 if options.small else 60_000)
    small = ["batch_size=50", "trainer.max_steps=4", "dataset.limit=100"] * options.small
    started, settings = time.perf_counter(), ("experiment=cifar94", f"dataset.root={root}", *small)
    ours = answer_of(sys.executable, "gpu_runs.py", "timed", scratch / "cifar94", 1, *settings)
    seconds, whole = ours["step_seconds"] * ours["steps"], time.perf_counter() - started
    accuracy = f", accuracy {ours['accuracy']:.2%}" if options.cifar else ""
    show("ours", f"{seconds:.2f} s after compiling, {whole:.0f} s for the command{accuracy}")
    if options.peers and options.airbench and not options.small:
        peer = airbench_seconds(root, scratch, options)
        show("airbench", f"{peer:.2f} s; ours takes {seconds / peer:.2f} times that (target: 2)")


def made_up_cifar(root: Path, count: int) -> Path:
    records = np.random.default_rng(0).integers(0, 256, (count, 3073), np.uint8)
    records[:, 0] %= 10
    root.mkdir()
    records[: count // 6].tofile(root / "test_batch.bin")
    records[count // 6 :].tofile(root / "data_batch_1.bin")
    return root


def airbench_seconds(root: Path, scratch: Path, options: argparse.Namespace) -> float:
    """Of its first run after the warm-up. It would go on for 200."""
    answer_of(options.peers, "torch_resnet.py", "--cifar", root, scratch / "cifar10")
    command = [options.peers, "-u", str(options.airbench.absolute())]
    with subprocess.Popen(command, cwd=scratch, stdout=subprocess.PIPE, text=True) as script:
        (timer := threading.Timer(AIRBENCH_SECONDS, script.kill)).start()
        ends = (line for line in script.stdout if re.search(r"\|\s+eval\s+\|", line))
        _, line = next(ends, ""), next(ends, "")
        timer.cancel()
        script.kill()
    if not line:
        raise RuntimeError(f"airbench gave no time in {AIRBENCH_SECONDS} s. Run this part again.")
    return float(line.split("|")[-2])


def loading(scratch: Path, options: argparse.Namespace) -> None:
    pythons = {"ours": sys.executable} | ({"torchvision": options.peers} if options.peers else {})
    on_one = None
    for cores in sorted({min(count, CORES) for count in (1, 4, 16)}):
        racing = [
            Contender(f"{name}:image_folder", python, options.photographs, cores)
            for name, python in pythons.items()
        ]
        try:
            for each in racing:
                each.ask(5 if cores > 2 else 0)  # in which `auto` starts its workers
            for each in racing * 3:
                each.rates.append(each.ask(1))
        finally:
            for each in racing:
                each.end()
        ours, *peer = (statistics.median(each.rates) for each in racing)
        on_one = on_one or ours
        told = f"{ours:,.0f} images/s, {ours / on_one:.1f} times one core's"
        told += "".join(f", {ours / rate:.2f} times torchvision's" for rate in peer)
        show(f"{cores} core(s)", told + " (targets: 13 and 1.5)" * (cores == 16))


def show(name: str, text: str) -> None:
    print(f"  {name:<12}{text}", flush=True)


PARTS = {each.__name__: each for each in (tasks, resnet, cifar94, loading)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--peers",
        type=os.path.abspath,
        help="the Python of an environment with torch and torchvision",
    )
    parser.add_argument("--airbench", type=Path, help="its script, to run with that Python")
    parser.add_argument("--cifar", type=Path, help="the real CIFAR-10, to see the accuracy too")
    parser.add_argument("--photographs", type=Path, help="class folders of your own JPEGs")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    arguments, cards, failed = parser.parse_args(), list_nvidia_gpus(), []
    arguments.small = not cards or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    os.environ["NEEDS_GPU"] = "" if arguments.small else "yes"
    print(
        f"{'No GPU, so this runs small' if arguments.small else cards[0]}; {CORES} cores",
        flush=True,
    )
    # So that the peers, too, keep to a container's quota.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PIPELINES_CACHE_DIR"] = f"{folder}/cache"
        count = 100 if arguments.small else 2000
        arguments.photographs = arguments.photographs or photographs.made_up(
            Path(folder, "photographs"), count
        )
        for part in arguments.only:
            print(part, flush=True)
            began = time.perf_counter()
            try:
                PARTS[part](Path(folder), arguments)
            except (RuntimeError, SystemExit) as failure:  # the other parts are still of use
                failed.append(part)
                show("FAILS", str(failure))
            show("took", f"{time.perf_counter() - began:.0f} s")
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
