"""Images with .pts files to face crops and landmark lists."""

from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import NonNegativeFloat, PositiveInt

from pipelines.core.errors import DataError
from pipelines.datasets.class_folders import split_folders
from pipelines.formats import images
from pipelines.formats.folders import images_in, require_folder
from pipelines.formats.list_values import quoted_path
from pipelines.formats.pts import read_points
from pipelines.preparing.writer import DECODER, DatasetWriter


def to_crops(
    *, writer: DatasetWriter, input: Path, size: PositiveInt = 96, margin: NonNegativeFloat = 0.15
) -> None:
    """Each crop is a square about the points, with `margin` of their extent on every side."""

    def line(path: Path) -> str:
        pixels, points = DECODER.decode(path), read_points(_points_file(path))
        low, high = points.min(axis=0), points.max(axis=0)
        if (
            (high < 0).any()
            or (low > pixels.shape[1::-1]).any()
            or (high - low).max() > 3 * max(pixels.shape)
        ):
            raise DataError("its points are far outside it.", kind="points outside", where=path)
        side = max(2, round((high - low).max() * (1 + 2 * margin)))
        corner = np.rint((low + high - side) / 2)
        crop = Image.fromarray(pixels).crop((*corner, *(corner + side)))
        name = f"images/{path.relative_to(input).as_posix()}.png"
        writer.write(
            name, images.encode(np.asarray(crop.resize((size, size), Image.Resampling.BILINEAR)))
        )
        return landmark_line(name, (points - corner) / side)

    require_folder(input)
    for split, folder in split_folders(input).items():
        paths = [folder / name for name in images_in(folder)]
        writer.write_lines(f"{split}.txt", writer.each(line, paths))
    writer.settings += [f"dataset.size={size}"] if size != 96 else []


def landmark_line(name: str, points: np.ndarray) -> str:
    return " ".join([quoted_path(name), *(f"{value:.5f}" for value in points.ravel())])


def _points_file(image: Path) -> Path:
    names = [image.with_suffix(ending) for ending in (".pts", ".PTS")]
    return next((path for path in names if path.exists()), names[0])
