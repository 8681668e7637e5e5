"""Converting sharp photographs to pairs of a blurred image and a sharp one."""

from pathlib import Path

import numpy as np
from pydantic import PositiveInt
from scipy import ndimage
from skimage.morphology import disk

from pipelines.core import Fraction
from pipelines.data.index import find_input_images
from pipelines.io import images
from pipelines.io.cells import quote_cell
from pipelines.preparing.writer import DatasetWriter, read_8_bit_image, split_names


def to_blurred_pairs(
    *, writer: DatasetWriter, input: Path, radius: PositiveInt = 3, val_fraction: Fraction = 0.1
) -> None:
    """Write a blurred and a sharp copy of each image in a folder, and lists for train and val."""

    def convert_image(name: str) -> str:
        """Write one photograph and its blurred copy, and return their line for the list."""
        # The old extension stays in the name, so that a.jpg and a.png do not collide.
        return write_pair(writer, f"{name}.png", read_8_bit_image(input / name), radius)

    train_names, val_names = split_names(find_input_images(input), val_fraction)
    for split, names in (("train", train_names), ("val", val_names)):
        writer.write_lines(f"{split}_pair.lst", writer.convert_all(convert_image, names))


def write_pair(writer: DatasetWriter, name: str, sharp: np.ndarray, radius: int) -> str:
    """Write an image to sharp/ and its blurred copy to blurred/. Return their line for a list."""
    blurred_path = f"blurred/{name}"
    sharp_path = f"sharp/{name}"
    writer.write(blurred_path, images.encode_image(blur_with_disc(sharp, radius)))
    writer.write(sharp_path, images.encode_image(sharp))
    return f"{quote_cell(blurred_path)} {quote_cell(sharp_path)}"


def blur_with_disc(sharp: np.ndarray, radius: int) -> np.ndarray:
    """Blur a uint8 [height, width, channels] image with a disc, as a lens out of focus does."""
    kernel = disk(radius)[..., None] / disk(radius).sum()
    return np.rint(ndimage.convolve(sharp.astype(np.float32), kernel)).astype(np.uint8)
