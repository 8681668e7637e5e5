"""Check that every task works on this GPU, and compare the speed with PyTorch and airbench.

python benchmarks/gpu.py [--peers PEERS/bin/python] [--airbench airbench94_muon.py] [--cifar FOLDER]

No data is needed, because the times are the same on synthetic images. Without a GPU, a small
version runs on the CPU.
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
from contender import CIFAR_RECORD_BYTES
from gpu_runs import TASKS
from loaders import Contender
from photographs import write_synthetic_photographs

from pipelines.core.gpus import list_nvidia_gpus
from pipelines.core.parallel import count_cores

BENCHMARKS_DIR = Path(__file__).parent
NUM_CORES = count_cores()
AIRBENCH_TIMEOUT_SECONDS = 120  # airbench spends most of this time compiling.


def run_script(python: str, script: str, *arguments: object) -> Any:
    """Run a benchmark script, and return its last line of output, parsed as JSON.

    Each run has its own process, so that it starts with an empty GPU. If the script fails, raise a
    RuntimeError with the end of its error output.
    """
    command = [python, str(BENCHMARKS_DIR / script), *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError("\n".join(process.stderr.splitlines()[-12:]))
    return json.loads(process.stdout.splitlines()[-1])


def time_our_training(folder: Path, warmup_steps: int, overrides: list[str]) -> dict[str, Any]:
    """Train in a new process, and return the result of `gpu_runs.time_training`."""
    return run_script(sys.executable, "gpu_runs.py", "timed", folder, warmup_steps, *overrides)


def print_result(name: str, text: str) -> None:
    """Print one indented line of the report."""
    print(f"  {name:<12}{text}", flush=True)


def check_tasks(scratch: Path, options: argparse.Namespace) -> None:
    """Train, export and resume every task, and print the outcomes. Raise if any task fails."""

    def try_task(name: str) -> str:
        try:
            return run_script(sys.executable, "gpu_runs.py", "task", scratch / name, name)
        except RuntimeError as error:
            return f"FAILS\n{error}"

    with ThreadPoolExecutor(max(2, NUM_CORES // 2)) as pool:
        outcomes = dict(zip(TASKS, pool.map(try_task, TASKS), strict=True))

    for name, outcome in outcomes.items():
        print_result(name, outcome)
    if any(outcome.startswith("FAILS") for outcome in outcomes.values()):
        raise RuntimeError("Not every task works.")


def compare_resnet(scratch: Path, options: argparse.Namespace) -> None:
    """Print ResNet-50's training rate on uncached JPEGs, and PyTorch's if --peers is given."""
    batch_size = 4 if options.small else 256
    steps = 6 if options.small else 240
    overrides = [
        "dataset=image_folder",
        f"dataset.root={options.photographs}",
        "dataset.val_fraction=0",
        "model=resnet50",
        f"batch_size={batch_size}",
        f"trainer.max_steps={steps}",
        "loader.cache=false",
        f"trainer.evaluate_every={steps}",
    ]
    result = time_our_training(scratch / "resnet", steps // 3, overrides)
    rate = batch_size / result["step_seconds"]
    print_result(
        "ours",
        f"{rate:,.1f} images/s in {result['precision']}, "
        f"{result['input_wait']:.1%} waiting for input (target: under 3%)",
    )

    if options.peers:
        torch_rate = run_script(
            options.peers, "torch_resnet.py", options.photographs, batch_size, steps
        )
        print_result(
            "PyTorch",
            f"{torch_rate:,.1f} images/s; ours is {rate / torch_rate:.2f} times that (target: 1.2)",
        )


def compare_cifar94(scratch: Path, options: argparse.Namespace) -> None:
    """Print the training time of experiment=cifar94, and airbench's if it can be run."""
    root = options.cifar
    if not root:
        root = write_synthetic_cifar(scratch / "cifar", 600 if options.small else 60_000)
    overrides = ["experiment=cifar94", f"dataset.root={root}"]
    if options.small:
        overrides += ["batch_size=50", "trainer.max_steps=4", "dataset.limit=100"]

    start_time = time.perf_counter()
    result = time_our_training(scratch / "cifar94", 1, overrides)
    command_seconds = time.perf_counter() - start_time
    train_seconds = result["step_seconds"] * result["steps"]

    text = f"{train_seconds:.2f} s after compiling, {command_seconds:.0f} s for the command"
    if options.cifar:
        text += f", accuracy {result['accuracy']:.2%}"
    print_result("ours", text)

    if options.peers and options.airbench and not options.small:
        airbench_seconds = time_airbench(root, scratch, options)
        ratio = train_seconds / airbench_seconds
        print_result(
            "airbench", f"{airbench_seconds:.2f} s; ours takes {ratio:.2f} times that (target: 2)"
        )


def write_synthetic_cifar(root: Path, count: int) -> Path:
    """Write random images in CIFAR-10's binary format, a sixth of them as test. Return `root`."""
    records = np.random.default_rng(0).integers(0, 256, (count, CIFAR_RECORD_BYTES), np.uint8)
    records[:, 0] %= 10  # The first byte is the label.

    root.mkdir()
    records[: count // 6].tofile(root / "test_batch.bin")
    records[count // 6 :].tofile(root / "data_batch_1.bin")
    return root


def time_airbench(root: Path, scratch: Path, options: argparse.Namespace) -> float:
    """Return the seconds of airbench's first run after its warm-up, or raise a RuntimeError.

    The script is then killed, because it would continue for 200 runs.
    """
    run_script(options.peers, "torch_resnet.py", "--cifar", root, scratch / "cifar10")

    command = [options.peers, "-u", str(options.airbench.absolute())]
    with subprocess.Popen(command, cwd=scratch, stdout=subprocess.PIPE, text=True) as process:
        timer = threading.Timer(AIRBENCH_TIMEOUT_SECONDS, process.kill)
        timer.start()
        # Each run ends with an `eval` row in airbench's table, whose last cell is the time.
        eval_rows = (line for line in process.stdout if re.search(r"\|\s+eval\s+\|", line))
        next(eval_rows, "")  # Skip the warm-up.
        row = next(eval_rows, "")
        timer.cancel()
        process.kill()

    if not row:
        raise RuntimeError(
            f"airbench printed no time in {AIRBENCH_TIMEOUT_SECONDS} s. "
            "Try again with --only cifar94."
        )
    return float(row.split("|")[-2])


def measure_loading_rates(pythons: dict[str, str], root: Path, cores: int) -> dict[str, float]:
    """Return each library's median images per second on this many cores.

    `pythons` maps a library's name to the interpreter that runs it.
    """
    contenders = {
        library: Contender(f"{library}:image_folder", python, root, cores)
        for library, python in pythons.items()
    }
    try:
        # loader.workers=auto starts its workers during this warm-up.
        for contender in contenders.values():
            contender.measure_rate(5 if cores > 2 else 0)
        for _ in range(3):
            for contender in contenders.values():
                contender.rates.append(contender.measure_rate(1))
    finally:
        for contender in contenders.values():
            contender.kill()
    return {
        library: statistics.median(contender.rates) for library, contender in contenders.items()
    }


def compare_loading(scratch: Path, options: argparse.Namespace) -> None:
    """Print the uncached loading rate on 1, 4 and 16 cores, or on as many as the machine has."""
    pythons = {"ours": sys.executable}
    if options.peers:
        pythons["torchvision"] = options.peers

    our_rates = {}
    for cores in sorted({min(count, NUM_CORES) for count in (1, 4, 16)}):
        rates = measure_loading_rates(pythons, options.photographs, cores)
        rate = rates["ours"]
        our_rates[cores] = rate

        text = f"{rate:,.0f} images/s, {rate / our_rates[1]:.1f} times one core's"
        if options.peers:
            text += f", {rate / rates['torchvision']:.2f} times torchvision's"
        if cores == 16:
            text += " (targets: 13 and 1.5)"
        print_result(f"{cores} core(s)", text)


PARTS = {
    "tasks": check_tasks,
    "resnet": compare_resnet,
    "cifar94": compare_cifar94,
    "loading": compare_loading,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--peers",
        type=os.path.abspath,
        help="the Python of an environment with torch and torchvision",
    )
    parser.add_argument("--airbench", type=Path, help="airbench's script, which --peers runs")
    parser.add_argument("--cifar", type=Path, help="the real CIFAR-10, to see the accuracy too")
    parser.add_argument("--photographs", type=Path, help="class folders of your own JPEGs")
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to run"
    )
    return parser.parse_args()


def main() -> None:
    """Run the chosen parts, and exit with an error that names any that failed."""
    options = parse_arguments()
    gpus = list_nvidia_gpus()
    options.small = not gpus or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    # With NEEDS_GPU, a child process fails instead of silently running on the CPU.
    os.environ["NEEDS_GPU"] = "" if options.small else "yes"
    hardware = "No GPU, so a small version runs" if options.small else gpus[0]
    print(f"{hardware}; {NUM_CORES} cores", flush=True)

    # This makes the other libraries stay within a container's CPU quota too.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:NUM_CORES])

    failed_parts = []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ["PIPELINES_CACHE_DIR"] = str(scratch / "cache")
        if not options.photographs:
            count = 100 if options.small else 2000
            options.photographs = write_synthetic_photographs(scratch / "photographs", count)

        for part in options.only:
            print(part, flush=True)
            start_time = time.perf_counter()
            try:
                PARTS[part](scratch, options)
            except (RuntimeError, SystemExit) as error:  # The other parts are still useful.
                failed_parts.append(part)
                print_result("FAILS", str(error))
            print_result("took", f"{time.perf_counter() - start_time:.0f} s")

    if failed_parts:
        sys.exit(f"Failed: {', '.join(failed_parts)}")


if __name__ == "__main__":
    main()
