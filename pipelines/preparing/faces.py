"""Converting images with .pts files to face crops and landmark lists."""

from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import NonNegativeFloat, PositiveInt

from pipelines.core import DataError, UserError
from pipelines.data.examples import build_examples_from_files
from pipelines.data.index import FileIndex
from pipelines.data.splits.predefined import Listing, Splitter
from pipelines.io import images
from pipelines.io.cells import quote_cell
from pipelines.io.folders import require_input_folder
from pipelines.io.text import read_lines
from pipelines.preparing.writer import DatasetWriter, read_8_bit_image


def to_crops(
    *, writer: DatasetWriter, input: Path, size: PositiveInt = 96, margin: NonNegativeFloat = 0.15
) -> None:
    """Write a square crop around each image's landmarks, and a landmark list for each split.

    `margin` is added at every edge of the crop, as a fraction of the landmarks' extent.
    """

    def write_crop(path: Path) -> str:
        """Write one image's crop, and return its line for the list."""
        pixels = read_8_bit_image(path)
        points = read_points(_find_points_file(path))
        min_xy, max_xy = points.min(axis=0), points.max(axis=0)
        extent = (max_xy - min_xy).max()
        height, width = pixels.shape[:2]
        is_outside = (max_xy < 0).any() or (min_xy > (width, height)).any()
        if is_outside or extent > 3 * max(pixels.shape):
            raise DataError("its points are far outside it.", kind="points outside", where=path)

        crop_size = max(2, round(extent * (1 + 2 * margin)))
        top_left = np.rint((min_xy + max_xy - crop_size) / 2)
        crop = Image.fromarray(pixels).crop((*top_left, *(top_left + crop_size)))
        resized_crop = crop.resize((size, size), Image.Resampling.BILINEAR)

        name = f"images/{path.relative_to(input).as_posix()}.png"
        writer.write(name, images.encode_image(np.asarray(resized_crop)))
        return format_landmark_line(name, (points - top_left) / crop_size)

    index = FileIndex(require_input_folder(input))
    if not index.images:
        raise UserError(f"{input} has no images.")
    listing = Listing(build_examples_from_files(input, "images", [[name] for name in index.images]))
    examples = Splitter(index).split(listing).examples

    for split in dict.fromkeys(examples.splits):
        paths = [input / name for name in examples.names[examples.find_rows(split)]]
        writer.write_lines(f"{split}.txt", writer.convert_all(write_crop, paths))
    if size != 96:
        writer.overrides.append(f"dataset.size={size}")


def format_landmark_line(name: str, points: np.ndarray) -> str:
    """Return an image's line for a landmark list. `points` is [count, 2], as normalized x and y."""
    return " ".join([quote_cell(name), *(f"{value:.5f}" for value in points.ravel())])


def _find_points_file(image: Path) -> Path:
    """Return the .pts or .PTS file beside an image, or the missing .pts path if it has neither."""
    for suffix in (".pts", ".PTS"):
        if image.with_suffix(suffix).exists():
            return image.with_suffix(suffix)
    return image.with_suffix(".pts")


def read_points(path: Path) -> np.ndarray:
    """Return the landmarks in an iBUG .pts file as [count, 2], x and y in pixels from the corner.

    The file has one point on each line, between braces, and puts the first pixel's centre at 1, 1.
    A malformed file raises a `DataError`.
    """
    declared_count = None
    points = []
    for number, line in read_lines(path):
        try:
            if line.startswith("n_points"):
                declared_count = int(line.partition(":")[2])
            elif line not in "{}" and not line.startswith("version"):
                x, y = np.asarray_chkfinite(line.split(), float)
                points.append((x, y))
        except ValueError as error:
            where = f"{path}, line {number}"
            raise DataError(f"{line!r} is not x and y.", kind="bad line", where=where) from error

    if not points or declared_count not in (None, len(points)):
        cause = f"it has {len(points)} points, and n_points is {declared_count}."
        raise DataError(cause, kind="bad line", where=path)
    return np.array(points) - 0.5
