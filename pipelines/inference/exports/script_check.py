"""Running an export's predict.py on image files, and comparing what it prints with the run."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import ExifTags, Image

from pipelines.core import Batch
from pipelines.inference.exports.record import SCRIPT_FILE
from pipelines.inference.exports.verifying import ODD_IMAGE_SIZE, make_random_pixels
from pipelines.inference.graph import TaskGraph
from pipelines.inference.run_model import RunModel
from pipelines.io.images import to_pillow

# How far the script's outputs may be from the run's, relative to their range. The
# network gets the same pixels, so only the runtimes' rounding differs, which a GPU makes coarse.
SCRIPT_TOLERANCE = 0.01
INT8_TOLERANCE = 0.2
GDAL_NODATA_TAG = 42113
# Each test image's height and width as multiples of the frame's, its EXIF orientation and suffix.
TEST_IMAGES = (
    ((1.0, 1.0), 1, ".png"),
    ((1.7, 2.3), 6, ".jpg"),
    ((2.1, 1.2), 3, ".jpg"),
    ((0.6, 0.9), 8, ".png"),
    ((1.3, 1.1), 2, ".jpg"),
    ((1.1, 1.9), 5, ".jpg"),
)


class ScriptError(Exception):
    """The script failed. The message is the last line that it printed."""


def measure_script_difference(folder: Path, runtime: str, graph: TaskGraph) -> tuple[str, float]:
    """Return the output in which the script differs most from the run, and by how much, 0 to 1.

    The images are synthetic, because the run's data may no longer be available.
    """
    reference = RunModel(graph.to_cpu())
    model = reference.model
    threshold = graph.output_type.lowest_threshold if model.takes_threshold else None
    style = model.classes[0] if "style" in model.input_names else None

    differences = [("", 0.0)]
    with tempfile.TemporaryDirectory() as scratch:
        paths = [
            _write_test_image(Path(scratch), index, graph) for index in range(len(TEST_IMAGES))
        ]
        options = {"runtime": runtime, "output": scratch, "threshold": threshold, "style": style}
        for path, record in zip(paths, _run_script(folder, paths, options), strict=True):
            pixels = reference.decoder.decode(path)
            expected = model.predict(pixels, threshold, **model.choose_style(style))
            printed = {name: _read_output(record, name, expected[name]) for name in expected}
            differences += graph.output_type.measure_differences(printed, expected).items()
    return max(differences, key=lambda item: item[1])


def _write_test_image(folder: Path, index: int, graph: TaskGraph) -> Path:
    """Write one of `TEST_IMAGES` as the kind of file that the model takes, and return its path."""
    factors, orientation, suffix = TEST_IMAGES[index]
    frame_size = graph.frame.size if graph.frame else ODD_IMAGE_SIZE
    height, width = np.ceil(np.multiply(frame_size, factors)).astype(int).tolist()
    pixels = make_random_pixels(graph, (height, width), np.random.default_rng(index))

    raster = graph.task.schema.raster
    if raster:
        stored = np.nan_to_num(pixels[..., raster.channels_by_file_band]).astype(raster.form.dtype)
        path = folder / f"{index}.tif"
        tags: list[Any] = [
            (ExifTags.Base.Orientation, "H", 1, orientation),
            (GDAL_NODATA_TAG, "s", 0, "0"),
        ]
        planar = "contig" if raster.form.bands > 1 else None
        tifffile.imwrite(
            path, stored.squeeze(), photometric="minisblack", planarconfig=planar, extratags=tags
        )
        return path

    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = folder / f"{index}{suffix}"
    to_pillow(pixels).save(path, exif=exif, quality=95)
    return path


def _run_script(folder: Path, paths: list[Path], options: dict[str, Any]) -> list[dict[str, Any]]:
    """Run predict.py in a new process, and return the JSON that it prints for each image."""
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    command = [sys.executable, str(folder / SCRIPT_FILE), *map(str, paths), *flags]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise ScriptError(result.stderr.strip().rpartition("\n")[2])
    return [json.loads(line) for line in result.stdout.splitlines()]


def _read_output(record: Batch, name: str, expected: np.ndarray) -> np.ndarray:
    """Return one output from the script's JSON as an array, reading it if it is a file."""
    value = record.get(name, [])
    if value == []:
        return np.empty((0, *expected.shape[1:]))
    if not isinstance(value, str):
        return np.array(value, float)
    if value.endswith(".npy"):
        return np.load(value)
    return np.atleast_3d(np.asarray(Image.open(value)))
