"""The command line of predict.py."""

import argparse
import functools
import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from pipelines.standalone.common import UserError, find_free_path
from pipelines.standalone.model import Model
from pipelines.standalone.reading import ImageReader
from pipelines.standalone.runtimes import LOADERS
from pipelines.standalone.thresholds import parse_threshold


def main(load_model: Callable[[str | None], tuple[Model, ImageReader]]) -> None:
    """Print a line of JSON for each image on the command line. Exit with 1 if any image failed."""
    parser = argparse.ArgumentParser(description="Prints a line of JSON for each image.")
    parser.add_argument("images", nargs="+", metavar="IMAGE")
    parser.add_argument("--threshold", help="the lowest score, as 0.3 or by class as {cat:0.2}")
    parser.add_argument("--tile", type=int, help="detect objects in squares of this many pixels")
    parser.add_argument("--style", help="the style in which to draw glyphs")
    parser.add_argument("--output", type=Path, default="predictions", help="folder for images")
    parser.add_argument("--runtime", choices=LOADERS, help="default: the first that is installed")
    options = parser.parse_args()

    try:
        threshold = parse_threshold(options.threshold) if options.threshold else None
        model, reader = load_model(options.runtime)
        model.check_options(threshold, options.tile)
        inputs = model.choose_style(options.style)
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")

    has_failed = False
    for path in options.images:
        try:
            outputs = model.predict(reader.read(path), threshold, options.tile, **inputs)
            save = functools.partial(_save_image, model, options.output / Path(path).name)
            print(json.dumps({"path": path} | model.to_json(outputs, save)), flush=True)
        except (UserError, OSError, ValueError, Image.DecompressionBombError) as error:
            print(f"Error: {path}: {error}", file=sys.stderr)
            has_failed = True
    sys.exit(int(has_failed))


def _save_image(model: Model, path: Path, name: str, pixels: np.ndarray) -> str:
    """Save an output with the stem of `path`, and return where. No file is ever overwritten."""
    content, suffix = model.encode_image(name, pixels)
    stem = path.stem if name in ("mask", "image") else f"{path.stem}-{name}"
    free_path = find_free_path(path.with_name(stem + suffix))
    free_path.parent.mkdir(parents=True, exist_ok=True)
    free_path.write_bytes(content)
    return str(free_path)
