"""Sharp photographs to blurred pairs."""

from pathlib import Path

import numpy as np
from pydantic import PositiveInt
from scipy import ndimage
from skimage.morphology import disk

from pipelines.core import Fraction
from pipelines.data.index import input_images
from pipelines.io import images
from pipelines.io.cells import quoted_path
from pipelines.preparing.writer import DatasetWriter, read_picture, split_names


def to_blurred_pairs(
    *, writer: DatasetWriter, input: Path, radius: PositiveInt = 3, val_fraction: Fraction = 0.1
) -> None:
    def pair(name: str) -> str:
        # The old ending stays, so that a.jpg and a.png do not meet.
        return write_pair(writer, f"{name}.png", read_picture(input / name), radius)

    sides = split_names(input_images(input), val_fraction)
    for split, names in zip(("train", "val"), sides, strict=True):
        writer.write_lines(f"{split}_pair.lst", writer.each(pair, names))


def write_pair(writer: DatasetWriter, name: str, sharp: np.ndarray, radius: int) -> str:
    """Returns the pair's line for a list."""
    writer.write(f"blurred/{name}", images.encode(blurred_by_disc(sharp, radius)))
    writer.write(f"sharp/{name}", images.encode(sharp))
    return f"{quoted_path(f'blurred/{name}')} {quoted_path(f'sharp/{name}')}"


def blurred_by_disc(sharp: np.ndarray, radius: int) -> np.ndarray:
    """As a lens out of focus does."""
    kernel = disk(radius)[..., None] / disk(radius).sum()
    return np.rint(ndimage.convolve(sharp.astype(np.float32), kernel)).astype(np.uint8)
