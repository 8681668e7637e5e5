"""What listing a COCO file costs, against `json.load` of the same file.

    ./dev python benchmarks/annotations.py FOLDER [FRACTION]

It writes made-up data into FOLDER, once: that fraction of COCO's 118,287 images and 860,001
polygons, by default a fifth. Each figure is from a process of its own, after its imports.
"""

import io
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

IMAGES, ANNOTATIONS, VERTICES = 118_287, 860_001, 26
ROUNDS = 3


def write_data(root: Path, fraction: float) -> None:
    random, count = np.random.default_rng(0), round(IMAGES * fraction)
    (root / "train2017").mkdir(parents=True)
    Image.new("RGB", (640, 480), "grey").save(jpeg := io.BytesIO(), "JPEG")
    images = []
    for number in range(count):
        name = f"{number:012d}.jpg"
        # As in COCO, many files have the size of another, and none has its bytes.
        tail = random.bytes(random.integers(100, 8000))
        (root / "train2017" / name).write_bytes(jpeg.getvalue() + tail)
        images.append({"id": number, "file_name": name, "width": 640, "height": 480})
    categories = [{"id": number, "name": f"class {number}"} for number in range(80)]
    with (root / "instances_train2017.json").open("w") as file:
        file.write(json.dumps({"images": images, "categories": categories})[:-1])
        file.write(', "annotations": [')
        for number in range(round(ANNOTATIONS * fraction)):
            points = (random.uniform(0, 300, 2) + random.uniform(0, 150, (VERTICES, 2))).round(2)
            annotation = {
                "segmentation": [points.ravel().tolist()],
                "area": random.uniform(1, 9000),
                "iscrowd": 0,
                "image_id": int(random.integers(count)),
                "bbox": [*points.min(axis=0).tolist(), *np.ptp(points, axis=0).round(2).tolist()],
                "category_id": int(random.integers(80)),
                "id": number,
            }
            file.write("," * bool(number) + json.dumps(annotation, separators=(",", ":")))
        file.write("]}")


def measure(job: str, root: Path) -> None:
    """Print the job's seconds, and the process's peak memory in GB."""
    from pipelines.config.composing import compose
    from pipelines.runs.experiment import Experiment

    experiment = Experiment(compose(["dataset=image_boxes", f"dataset.root={root}"]))
    started = time.perf_counter()
    if job == "json":
        with (root / "instances_train2017.json").open() as file:
            result = json.load(file)
    else:
        result = experiment.load_data()
    seconds = time.perf_counter() - started
    print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, type(result).__name__)


def main(root: Path, fraction: float) -> None:
    if not root.exists():
        write_data(root, fraction)
    figures: dict[str, list[list[float]]] = {"json": [], "first": [], "next": []}
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            for job, rounds in figures.items():
                command = [sys.executable, __file__, str(root), job]
                environment = os.environ | {"PIPELINES_CACHE_DIR": cache}
                output = subprocess.check_output(command, env=environment, text=True)
                rounds.append([float(word) for word in output.split()[:2]])
    for job, rounds in figures.items():
        seconds, gigabytes = np.median(rounds, axis=0)
        ratios = (own[0] / base[0] for own, base in zip(rounds, figures["json"], strict=True))
        ratio = statistics.median(ratios)
        print(f"{job:5} {seconds:5.2f} s  {ratio:.2f} of json.load  {gigabytes:.2f} GB")


if __name__ == "__main__":
    folder, argument = Path(sys.argv[1]).absolute(), [*sys.argv[2:], "0.2"][0]
    if argument in ("json", "first", "next"):
        measure(argument, folder)
    else:
        main(folder, float(argument))
