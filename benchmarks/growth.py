"""Measure how time and memory grow with the data, the steps and the jobs. Linux only.

python benchmarks/growth.py list|records|steps|start|sweep|predict|scene|many
"""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import pipelines
from pipelines.core import runtime

LIST_CLASS_COUNT = 1000
LIST_IMAGES_PER_CLASS = 1300
LIST_LINE_COUNT = LIST_CLASS_COUNT * LIST_IMAGES_PER_CLASS
ONE_STEP = ("trainer.max_steps=1", "logger=none")


def read_memory_mb(field: str = "VmRSS", pid: int | str = "self") -> float:
    """Return a memory field of /proc/PID/status, in MB.

    VmRSS is the resident memory, VmHWM is its peak, and RssAnon leaves out mapped files.
    """
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1000


def write_long_list(folder: Path) -> Path:
    """Write a train.txt of 1.3 million lines, and return its path.

    It lists 1,300 images under 1,000 links to their folder, so that every path differs and opens.
    """
    (folder / "images").mkdir()
    for index in range(LIST_IMAGES_PER_CLASS):
        Image.new("RGB", (64, 48), index).save(folder / f"images/photograph_{index:08d}.jpg")

    list_path = folder / "train.txt"
    with list_path.open("w") as file:
        for label in range(LIST_CLASS_COUNT):
            (folder / f"n{label:08d}").symlink_to("images")
            for index in range(LIST_IMAGES_PER_CLASS):
                file.write(f"n{label:08d}/photograph_{index:08d}.jpg {label}\n")
    return list_path


def measure_long_list(folder: Path) -> None:
    """Print the time and the extra memory to get the first batch of a very long image list."""
    write_long_list(folder)

    initial_mb = read_memory_mb()
    start_time = time.perf_counter()
    pipe = pipelines.load("dataset=image_list", f"dataset.root={folder}", "loader.cache=false")
    next(iter(pipe.batches("train")))
    seconds = time.perf_counter() - start_time

    added_mb = read_memory_mb("VmHWM") - initial_mb
    print(
        f"{LIST_LINE_COUNT:,} lines: first batch after {seconds:.1f} s, "
        f"with a peak of {added_mb:.0f} MB more"
    )


def measure_record_indexing(folder: Path) -> None:
    """Print the time and the peak memory to index TFRecord files of two sizes."""
    from pipelines.io import tfrecords

    timed_rounds = 5
    for count in (20_000, 200_000):
        seconds = []
        for round_index in range(timed_rounds + 1):
            # Each round has a new file, because a file's index is cached.
            path = folder / f"{count}-{round_index}"
            path.write_bytes(tfrecords.encode_tfrecord(bytes(1000)) * count)
            if round_index == timed_rounds:  # Tracing is slow, so this round's time is not used.
                tracemalloc.start()

            start_time = time.perf_counter()
            offsets = tfrecords.RecordFile(path, max_bytes=1 << 20).offsets
            seconds.append(time.perf_counter() - start_time)
            path.unlink()

        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        memory = f"peak {peak_bytes / 1e6:.2f} MB, index {offsets.nbytes / 1e6:.2f} MB"
        print(f"{count:,} records: {np.median(seconds[:timed_rounds]):.3f} s, {memory}")


def measure_late_start(folder: Path) -> None:
    """Print the time to the first batch, when starting from step 0 and from step 1,000,000."""
    pipe = pipelines.load("aug=strong")
    seconds_by_step = {0: [], 1_000_000: []}
    for _ in range(6):
        for step, seconds in seconds_by_step.items():
            start_time = time.perf_counter()
            next(iter(pipe.batches("train", start_step=step)))
            seconds.append(time.perf_counter() - start_time)

    for step, seconds in seconds_by_step.items():
        median = np.median(seconds[1:])  # The first round is a warm-up.
        print(f"start_step={step}: first batch after {median:.2f} s")


def count_lines(folder: Path, pattern: str) -> int:
    """Return the total number of lines in a folder's files that match a glob pattern."""
    return sum(path.read_text().count("\n") for path in folder.glob(pattern))


def watch_training_memory(
    folder: Path, arguments: list[str], metrics_pattern: str, line_counts: list[int]
) -> None:
    """Train a tiny model, and print its memory as its metrics files reach each of `line_counts`.

    The first figure is the command's process, and any others are its children. Mapped files are
    left out, because the kernel can drop their pages at any time.
    """
    tiny_run = ["model.widths=[4]", "batch_size=8", "logger=none"]
    command = [sys.executable, "-m", "pipelines", "train", *tiny_run, *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        for line_count in line_counts:
            while count_lines(folder, metrics_pattern) < line_count:
                assert process.poll() is None
                time.sleep(0.05)

            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            pids = [process.pid, *children]
            memory = " + ".join(f"{read_memory_mb('RssAnon', pid):.0f}" for pid in pids)
            print(f"{line_count:>4} lines of metrics: {memory} MB")


def measure_long_run(folder: Path) -> None:
    """Print a run's memory over 20,000 steps.

    Each line of metrics stands for 1,000 steps, an evaluation and a checkpoint.
    """
    arguments = [
        "aug=strong",
        "trainer.max_steps=20200",
        "trainer.log_every=1000",
        "trainer.evaluate_every=1000",
        f"hydra.run.dir={folder}",
    ]
    watch_training_memory(folder, arguments, "metrics.jsonl", [2, 5, 10, 15, 20])


def measure_sweep(folder: Path) -> None:
    """Print the memory of a sweep's process and of its job, over 20 jobs.

    Each line of metrics stands for one job.
    """
    arguments = ["-m", "seed=range(20)", "trainer.max_steps=5", f"hydra.sweep.dir={folder}"]
    watch_training_memory(folder, arguments, "*/metrics.jsonl", [1, 10, 20])


def measure_peak_mb(command: str, run: Path, input_path: Path, output_path: Path) -> float:
    """Run `predict` or `embed`, and return its peak memory in MB, with TensorFlow's libraries.

    If the command fails, exit with its status.
    """
    arguments = [command, f"run={run}", f"input={input_path}", f"output={output_path}"]
    if command == "embed":
        arguments.append("pick=100")
    peak_mb = 0.0
    with subprocess.Popen([sys.executable, "-m", "pipelines", *arguments]) as process:
        while process.poll() is None:
            with contextlib.suppress(TypeError):  # A process that has just exited has no VmHWM.
                peak_mb = read_memory_mb("VmHWM", process.pid)
            time.sleep(0.02)

    if process.returncode:
        raise SystemExit(process.returncode)
    return peak_mb


def measure_large_images(folder: Path) -> None:
    """Print the peak memory to restore and to segment an image of 12 and of 48 megapixels."""
    image_path = folder / "large.jpg"
    for dataset in ("edof_pairs", "image_masks"):
        run = pipelines.train(f"dataset={dataset}", *ONE_STEP, folder=folder / dataset).path
        for width, height in ((4000, 3000), (8000, 6000)):
            Image.radial_gradient("L").resize((width, height)).convert("RGB").save(image_path)
            peak_mb = measure_peak_mb("predict", run, image_path, folder / f"{dataset}{width}")
            print(f"{dataset}, {width * height // 10**6} megapixels: {peak_mb:.0f} MB")


def measure_scenes(folder: Path) -> None:
    """Print the peak memory and the time to segment two very large images.

    Both are square, compressed TIFFs of four 16-bit bands. The second has ten times the area.
    """
    # Even with this small model, the measurement takes most of an hour.
    small_model = ("model.widths=[4,8]", "task.decoder_width=4")
    run = pipelines.train("dataset=satellite", *small_model, *ONE_STEP, folder=folder / "run").path

    scene_path = folder / "scene.tif"
    tile = np.random.default_rng(0).integers(500, 600, (8, 256, 4), np.uint16).repeat(32, axis=0)
    for size in (16384, 51968):
        tiles = [tile] * (size // 256) ** 2
        tifffile.imwrite(
            scene_path,
            iter(tiles),
            shape=(size, size, 4),
            dtype="uint16",
            tile=(256, 256),
            compression="zstd",
            planarconfig="contig",
            photometric="minisblack",
        )

        start_time = time.time()
        peak_mb = measure_peak_mb("predict", run, scene_path, folder / str(size))
        print(f"{size:,} pixels square: {peak_mb:.0f} MB, in {time.time() - start_time:.0f} s")


def measure_many_images(folder: Path) -> None:
    """Print the peak memory of `embed pick=`, and of `predict` with folds, as images multiply.

    The network is small but has 512 features, so that keeping them all in memory would show.
    """
    overrides = (
        "dataset=image_folder",
        "model.widths=[8,512]",
        "model.blocks=0",
        "dataset.size=32",
        "dataset.folds=3",
    )
    folds_dir = folder / "folds"
    for fold in range(3):
        last_run = pipelines.train(
            *overrides, f"dataset.fold={fold}", *ONE_STEP, folder=folds_dir / str(fold)
        )

    images_dir = folder / "images"
    images_dir.mkdir()
    rng = np.random.default_rng(0)
    written_count = 0
    for count in (10_000, 100_000):
        for index in range(written_count, count):
            blobs = Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8))
            blobs.resize((160, 120)).save(images_dir / f"{index}.jpg")
        written_count = count

        for command, run in (("embed", last_run.path), ("predict", folds_dir)):
            peak_mb = measure_peak_mb(command, run, images_dir, folder / f"{command}{count}")
            print(f"{command}, {count:,} images: {peak_mb:.0f} MB")


MEASUREMENTS = {
    "list": measure_long_list,
    "records": measure_record_indexing,
    "steps": measure_long_run,
    "start": measure_late_start,
    "sweep": measure_sweep,
    "predict": measure_large_images,
    "scene": measure_scenes,
    "many": measure_many_images,
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in MEASUREMENTS:
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PIPELINES_CACHE_DIR"] = f"{scratch}/cache"
        runtime.import_tensorflow()
        MEASUREMENTS[sys.argv[1]](Path(scratch))
