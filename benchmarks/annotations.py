"""Measure the time and memory to list a COCO dataset, against `json.load` of the same file.

    ./dev python benchmarks/annotations.py FOLDER [FRACTION]

If FOLDER does not exist, synthetic data is written into it: that fraction of COCO's 118,287 images
and 860,001 polygons, by default a fifth. Each measurement runs in a new process, after its imports.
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

COCO_IMAGE_COUNT = 118_287
COCO_ANNOTATION_COUNT = 860_001
COCO_CLASS_COUNT = 80
VERTICES_PER_POLYGON = 26
ANNOTATION_FILE = "instances_train2017.json"
DEFAULT_FRACTION = "0.2"
ROUNDS = 3
# "json" only parses the file. "first" lists the dataset with an empty cache, and "next" lists it
# again with the cache that "first" filled.
JOBS = ("json", "first", "next")


def write_images(folder: Path, count: int, rng: np.random.Generator) -> list[dict]:
    """Write grey JPEGs into a new folder, and return their entries for COCO's `images` list."""
    folder.mkdir(parents=True)
    jpeg = io.BytesIO()
    Image.new("RGB", (640, 480), "grey").save(jpeg, "JPEG")

    entries = []
    for image_id in range(count):
        name = f"{image_id:012d}.jpg"
        # As in COCO, many files have the same size as another, but none has the same bytes.
        trailing_bytes = rng.bytes(rng.integers(100, 8000))
        (folder / name).write_bytes(jpeg.getvalue() + trailing_bytes)
        entries.append({"id": image_id, "file_name": name, "width": 640, "height": 480})
    return entries


def make_annotation(annotation_id: int, image_count: int, rng: np.random.Generator) -> dict:
    """Return a COCO annotation of a random polygon, with a random image and class."""
    corner = rng.uniform(0, 300, 2)
    points = (corner + rng.uniform(0, 150, (VERTICES_PER_POLYGON, 2))).round(2)
    return {
        "segmentation": [points.ravel().tolist()],
        "area": rng.uniform(1, 9000),
        "iscrowd": 0,
        "image_id": int(rng.integers(image_count)),
        "bbox": [*points.min(axis=0).tolist(), *np.ptp(points, axis=0).round(2).tolist()],
        "category_id": int(rng.integers(COCO_CLASS_COUNT)),
        "id": annotation_id,
    }


def write_dataset(root: Path, fraction: float) -> None:
    """Write a synthetic COCO dataset, with this fraction of COCO's images and annotations."""
    rng = np.random.default_rng(0)
    images = write_images(root / "train2017", round(COCO_IMAGE_COUNT * fraction), rng)
    categories = [{"id": index, "name": f"class {index}"} for index in range(COCO_CLASS_COUNT)]

    # The annotations are written one at a time, so that they are never all in memory.
    with (root / ANNOTATION_FILE).open("w") as file:
        file.write(json.dumps({"images": images, "categories": categories}).removesuffix("}"))
        file.write(', "annotations": [')
        for annotation_id in range(round(COCO_ANNOTATION_COUNT * fraction)):
            if annotation_id > 0:
                file.write(",")
            annotation = make_annotation(annotation_id, len(images), rng)
            file.write(json.dumps(annotation, separators=(",", ":")))
        file.write("]}")


def measure_job(job: str, root: Path) -> None:
    """Run a job in this process, and print its seconds and the process's peak memory in GB."""
    from pipelines.config.composing import compose
    from pipelines.runs.experiment import Experiment

    experiment = Experiment(compose(["dataset=image_boxes", f"dataset.root={root}"]))

    # The result stays in a variable, so that freeing it is not timed.
    start_time = time.perf_counter()
    if job == "json":
        with (root / ANNOTATION_FILE).open() as file:
            result = json.load(file)
    else:
        result = experiment.load_data()
    seconds = time.perf_counter() - start_time

    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(seconds, peak_gigabytes, type(result).__name__)


def main(root: Path, fraction: float) -> None:
    """Run each job in new processes, and print its median time, ratio to `json.load` and memory."""
    if not root.exists():
        write_dataset(root, fraction)

    seconds: dict[str, list[float]] = {job: [] for job in JOBS}
    gigabytes: dict[str, list[float]] = {job: [] for job in JOBS}
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as cache_dir:
            environment = os.environ | {"PIPELINES_CACHE_DIR": cache_dir}
            for job in JOBS:
                command = [sys.executable, __file__, str(root), job]
                output = subprocess.check_output(command, env=environment, text=True)
                job_seconds, job_gigabytes = output.split()[:2]
                seconds[job].append(float(job_seconds))
                gigabytes[job].append(float(job_gigabytes))

    for job in JOBS:
        ratio = statistics.median(np.divide(seconds[job], seconds["json"]))
        print(
            f"{job:5} {np.median(seconds[job]):5.2f} s  {ratio:.2f} of json.load  "
            f"{np.median(gigabytes[job]):.2f} GB"
        )


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    argument = sys.argv[2] if len(sys.argv) > 2 else DEFAULT_FRACTION
    if argument in JOBS:  # This is one of the processes that `main` starts.
        measure_job(argument, folder)
    else:
        main(folder, float(argument))
