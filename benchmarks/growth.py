"""How time and memory grow with the data, the steps and the jobs. Linux only.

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

LINES = 1_300_000


def megabytes(field: str = "VmRSS", process: int | str = "self") -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1000


def linked_list(folder: Path) -> Path:
    """1,300 images under 1,000 links to their folder, so that every path differs and opens."""
    (folder / "images").mkdir()
    for number in range(1300):
        Image.new("RGB", (64, 48), number).save(folder / f"images/photograph_{number:08d}.jpg")
    for label in range(1000):
        (folder / f"n{label:08d}").symlink_to("images")
    with (folder / "train.txt").open("w") as file:
        file.writelines(
            f"n{i // 1300:08d}/photograph_{i % 1300:08d}.jpg {i // 1300}\n" for i in range(LINES)
        )
    return folder / "train.txt"


def long_list(folder: Path) -> None:
    linked_list(folder)
    before, started = megabytes(), time.perf_counter()
    pipe = pipelines.load("dataset=image_list", f"dataset.root={folder}", "loader.cache=false")
    next(iter(pipe.batches("train")))
    seconds, added = time.perf_counter() - started, megabytes("VmHWM") - before
    print(f"{LINES:,} lines: first batch after {seconds:.1f} s, with a peak of {added:.0f} MB more")


def records(folder: Path) -> None:
    from pipelines.io import tfrecords

    for count in (20_000, 200_000):
        seconds = []
        for attempt in range(6):
            path = folder / f"{count}-{attempt}"
            path.write_bytes(tfrecords.encode_tfrecord(bytes(1000)) * count)
            if attempt == 5:  # tracing slows it, so this one is not timed
                tracemalloc.start()
            started = time.perf_counter()
            index = tfrecords.RecordFile(path, 1 << 20).offsets
            seconds.append(time.perf_counter() - started)
            path.unlink()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        memory = f"peak {peak / 1e6:.2f} MB, index {index.nbytes / 1e6:.2f} MB"
        print(f"{count:,} records: {np.median(seconds[:5]):.3f} s, {memory}")


def start(folder: Path) -> None:
    pipe = pipelines.load("aug=strong")
    seconds = {0: [], 1_000_000: []}
    for step in [*seconds] * 6:
        started = time.perf_counter()
        next(iter(pipe.batches("train", start_step=step)))
        seconds[step].append(time.perf_counter() - started)
    for step, found in seconds.items():
        print(f"start_step={step}: first batch after {np.median(found[1:]):.2f} s")


def watch(folder: Path, arguments: list[str], pattern: str, marks: list[int]) -> None:
    """The memory of train.py as the lines of its metrics files reach each mark.

    Mapped files are left out, since the kernel drops their pages when it likes.
    """
    tiny = ["model.widths=[4]", "batch_size=8", "logger=none"]
    command = [sys.executable, "-m", "pipelines", "train", *tiny, *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        for mark in marks:
            while sum(p.read_text().count("\n") for p in folder.glob(pattern)) < mark:
                assert run.poll() is None
                time.sleep(0.05)
            children = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
            used = " + ".join(f"{megabytes('RssAnon', each):.0f}" for each in [run.pid, *children])
            print(f"{mark:>4} lines of metrics: {used} MB")


def steps(folder: Path) -> None:
    """A line of metrics is 1,000 steps, an evaluation and a checkpoint."""
    periods = (f"trainer.{name}=1000" for name in ("log_every", "evaluate_every"))
    arguments = ["aug=strong", "trainer.max_steps=20200", *periods, f"hydra.run.dir={folder}"]
    watch(folder, arguments, "metrics.jsonl", [2, 5, 10, 15, 20])


def sweep(folder: Path) -> None:
    """A line of metrics is one job. The figures are the sweep's own process and the job's."""
    arguments = ["-m", "seed=range(20)", "trainer.max_steps=5", f"hydra.sweep.dir={folder}"]
    watch(folder, arguments, "*/metrics.jsonl", [1, 10, 20])


def peak_of(*words: object) -> float:
    """A command's whole peak, with TensorFlow's libraries."""
    with subprocess.Popen([sys.executable, "-m", "pipelines", *map(str, words)]) as command:
        peak = 0.0
        while command.poll() is None:
            with contextlib.suppress(TypeError):  # it has just ended
                peak = megabytes("VmHWM", command.pid)
            time.sleep(0.02)
    if command.returncode:
        raise SystemExit(command.returncode)
    return peak


def predict(folder: Path) -> None:
    for dataset in ("edof_pairs", "image_masks"):
        settings = (f"dataset={dataset}", "trainer.max_steps=1", "logger=none")
        run = pipelines.train(*settings, folder=folder / dataset).path
        for size in ((4000, 3000), (8000, 6000)):
            Image.radial_gradient("L").resize(size).convert("RGB").save(folder / "large.jpg")
            files = f"input={folder}/large.jpg", f"output={folder}/{dataset}{size[0]}"
            peak = peak_of("predict", f"run={run}", *files)
            print(f"{dataset}, {size[0] * size[1] // 10**6} megapixels: {peak:.0f} MB")


def scene(folder: Path) -> None:
    """Compressed squares of four 16-bit bands, the second with ten times the area."""
    small = ("model.widths=[4,8]", "task.decoder_width=4")  # and it still takes most of an hour
    settings = ("dataset=satellite", *small, "trainer.max_steps=1", "logger=none")
    run = pipelines.train(*settings, folder=folder / "run").path
    tile = np.random.default_rng(0).integers(500, 600, (8, 256, 4), np.uint16).repeat(32, 0)
    for side in (16384, 51968):
        tiles, shape = [tile] * (side // 256) ** 2, (side, side, 4)
        how = {"tile": (256, 256), "compression": "zstd", "planarconfig": "contig"}
        how |= {"shape": shape, "dtype": "uint16", "photometric": "minisblack"}
        tifffile.imwrite(folder / "scene.tif", iter(tiles), **how)
        files, started = (f"input={folder}/scene.tif", f"output={folder}/{side}"), time.time()
        peak = peak_of("predict", f"run={run}", *files)
        print(f"{side:,} pixels square: {peak:.0f} MB, in {time.time() - started:.0f} s")


def many(folder: Path) -> None:
    """`embed`, and `predict` by three folds, of a small network whose 512 features add up."""
    model = ("model.widths=[8,512]", "model.blocks=0", "dataset.size=32", "dataset.folds=3")
    for fold in range(3):
        settings = (*model, f"dataset.fold={fold}", "trainer.max_steps=1", "logger=none")
        run = pipelines.train("dataset=image_folder", *settings, folder=folder / f"folds/{fold}")
    (folder / "images").mkdir()
    random, made = np.random.default_rng(0), 0
    for count in (3000, 30_000):
        for number in range(made, count):
            blobs = Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8))
            blobs.resize((160, 120)).save(folder / f"images/{number}.jpg")
        made = count
        for verb, runs in (("embed", run.path), ("predict", folder / "folds")):
            files = f"input={folder}/images", f"output={folder}/{verb}{count}"
            print(f"{verb}, {count:,} images: {peak_of(verb, f'run={runs}', *files):.0f} MB")


if __name__ == "__main__":
    measures = {
        "list": long_list,
        "records": records,
        "steps": steps,
        "start": start,
        "sweep": sweep,
        "predict": predict,
        "scene": scene,
        "many": many,
    }
    if sys.argv[1:2] not in ([name] for name in measures):
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PIPELINES_CACHE_DIR"] = f"{scratch}/cache"
        runtime.import_tensorflow()
        measures[sys.argv[1]](Path(scratch))
