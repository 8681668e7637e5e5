"""Running an export's script where only its stated packages can be imported."""

import base64
import io
import json
import os
import sys
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from packaging.requirements import Requirement
from PIL import Image

from tests import making
from tests.driving import process


def bare_environment(folder, *packages):
    """Link the packages, and what they require, into a folder that replaces site-packages."""
    folder.mkdir(exist_ok=True)
    for package in map(distribution, packages):
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (folder / name).exists():
                (folder / name).symlink_to(package.locate_file(name))
        requirements = map(Requirement, package.requires or ())
        needed = [r.name for r in requirements if not r.marker or r.marker.evaluate({"extra": ""})]
        bare_environment(folder, *needed)
    return folder


def python_in(environment, *arguments, cwd=None):
    variables = os.environ | {"PYTHONPATH": str(environment)}
    return process(sys.executable, "-S", *arguments, env=variables, cwd=cwd)


def script_lines(environment, export, *arguments):
    done = python_in(environment, export / "predict.py", *arguments, cwd=environment.parent)
    assert done.returncode == 0, done.stderr
    return json_lines(done.stdout)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def read_output(value, folder=None):
    """Return a value of a prediction's JSON as an array: a list, a file's path, or base64."""
    if not isinstance(value, str):
        return np.array(value)
    content = (folder / value).read_bytes() if folder else base64.b64decode(value)
    if content.startswith(b"\x93NUMPY"):
        return np.load(io.BytesIO(content))
    return np.atleast_3d(np.asarray(Image.open(io.BytesIO(content))))


def assert_agrees(found, expected, where=""):
    """Require a prediction's arrays to equal the run's, up to the rounding of a resize."""
    for name, value in expected.items():
        other = found[name].reshape(value.shape) if not value.size else found[name]
        assert other.shape == value.shape, (where, name)
        if value.ndim == 3 and value.dtype == np.uint8:
            allowed = 0 if name == "mask" else 1
            assert np.mean(np.abs(other.astype(int) - value) <= allowed) > 0.999, (where, name)
        else:
            tolerance = 2e-3 * np.abs(np.nan_to_num(value)).max(initial=1)
            np.testing.assert_allclose(other, value, atol=tolerance, err_msg=f"{where} {name}")


def save_rotated(path, upright, orientation):
    """Save an image as a camera would: stored on its side or mirrored, with an EXIF tag."""
    to_stored = {
        1: lambda pixels: pixels,
        3: lambda pixels: np.rot90(pixels, 2),
        6: np.rot90,
        7: lambda pixels: pixels[::-1, ::-1].swapaxes(0, 1),
    }
    exif = Image.Exif()
    exif[274] = orientation
    return making.save(Path(path), np.ascontiguousarray(to_stored[orientation](upright)), exif=exif)
