"""Images with .pts files to face crops and landmark lists."""

from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import NonNegativeFloat, PositiveInt

from pipelines.core import DataError, UserError
from pipelines.data.examples import from_files
from pipelines.data.index import FileIndex
from pipelines.data.splits.stated import Listing, Splitter
from pipelines.io import images
from pipelines.io.cells import quoted_path
from pipelines.io.folders import existing_folder
from pipelines.io.text import read_lines
from pipelines.preparing.writer import DatasetWriter, read_picture


def to_crops(
    *, writer: DatasetWriter, input: Path, size: PositiveInt = 96, margin: NonNegativeFloat = 0.15
) -> None:
    """Each crop is a square about the points, with `margin` of their extent on every side."""

    def line(path: Path) -> str:
        pixels, points = read_picture(path), read_points(_points_file(path))
        low, high = points.min(axis=0), points.max(axis=0)
        is_off = (high < 0).any() or (low > pixels.shape[1::-1]).any()
        if is_off or (high - low).max() > 3 * max(pixels.shape):
            raise DataError("its points are far outside it.", kind="points outside", where=path)
        side = max(2, round((high - low).max() * (1 + 2 * margin)))
        corner = np.rint((low + high - side) / 2)
        crop = Image.fromarray(pixels).crop((*corner, *(corner + side)))
        name = f"images/{path.relative_to(input).as_posix()}.png"
        small = crop.resize((size, size), Image.Resampling.BILINEAR)
        writer.write(name, images.encode(np.asarray(small)))
        return landmark_line(name, (points - corner) / side)

    index = FileIndex(existing_folder(input))
    if not index.images:
        raise UserError(f"{input} has no images.")
    listing = Listing(from_files(input, "images", [[name] for name in index.images]))
    examples = Splitter(index).split(listing).examples
    for split in dict.fromkeys(examples.splits):
        paths = [input / name for name in examples.names[examples.rows_of(split)]]
        writer.write_lines(f"{split}.txt", writer.each(line, paths))
    writer.settings += [f"dataset.size={size}"] if size != 96 else []


def landmark_line(name: str, points: np.ndarray) -> str:
    return " ".join([quoted_path(name), *(f"{value:.5f}" for value in points.ravel())])


def _points_file(image: Path) -> Path:
    names = [image.with_suffix(ending) for ending in (".pts", ".PTS")]
    return next((path for path in names if path.exists()), names[0])


def read_points(path: Path) -> np.ndarray:
    """iBUG's x and y a line, between braces. There the first pixel's centre is 1, 1."""
    declared = None
    points = []
    for number, line in read_lines(path):
        try:
            if line.startswith("n_points"):
                declared = int(line.partition(":")[2])
            elif line not in "{}" and not line.startswith("version"):
                x, y = np.asarray_chkfinite(line.split(), float)
                points.append((x, y))
        except ValueError as error:
            where = f"{path}, line {number}"
            raise DataError(f"{line!r} is not x and y.", kind="bad line", where=where) from error
    if not points or declared not in (None, len(points)):
        cause = f"it has {len(points)} points, and n_points is {declared}."
        raise DataError(cause, kind="bad line", where=path)
    return np.array(points) - 0.5
