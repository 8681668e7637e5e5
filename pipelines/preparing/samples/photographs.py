"""Samples cut from the public-domain and CC0 photographs that scikit-image ships.

A class is the photograph that a piece came from. Each photograph is divided into 4x4 cells,
and the validation pieces come from cells that training never sees.
"""

import functools
from collections.abc import Iterator
from importlib import resources

import numpy as np
from PIL import Image

from pipelines.datasets.image_shards import CLASS_NAMES, IMAGE_KEY, LABEL_KEY
from pipelines.io import cifar_binary, images, tf_example
from pipelines.preparing.pairs import write_pair
from pipelines.preparing.writer import DatasetWriter

PHOTOGRAPHS = {
    "astronaut": "astronaut.png",
    "cat": "chelsea.png",
    "coffee": "coffee.png",
    "galaxies": "hubble_deep_field.jpg",
    "rocket": "rocket.jpg",
    "brick": "brick.png",
    "cameraman": "camera.png",
    "grass": "grass.png",
    "gravel": "gravel.png",
    "retina": "retina.jpg",
}
CELLS = [(row, column) for row in range(4) for column in range(4)]
VAL_CELLS = [(0, 1), (1, 2), (2, 0), (3, 2)]
HELD_OUT = {"train": ("astronaut", "coffee", "brick", "gravel"), "val": ("cat", "cameraman")}


def write_cifar(writer: DatasetWriter) -> None:
    writer.write_lines("batches.meta.txt", PHOTOGRAPHS)
    for split, file, count in (("train", "data_batch_1.bin", 120), ("val", "test_batch.bin", 30)):
        records = (
            cifar_binary.encode(np.asarray(piece.resize((32, 32))), label)
            for label, name in enumerate(PHOTOGRAPHS)
            for piece in pieces(name, split, count)
        )
        writer.write(file, b"".join(records))


def write_class_folders(writer: DatasetWriter) -> None:
    """With lists beside the folders, so that it serves both datasets."""
    for split, count in (("train", 32), ("val", 8)):
        lines = []
        for label, name in enumerate(list(PHOTOGRAPHS)[:6]):
            for number, piece in enumerate(pieces(name, split, count)):
                path = f"{split}/{name}/{number:02d}.jpg"
                writer.write(path, as_jpeg(piece.resize((2 * piece.width, 2 * piece.height))))
                lines.append(f"{path} {label}")
        writer.write_lines(f"{split}.txt", lines)


def write_shards(writer: DatasetWriter) -> None:
    names = list(PHOTOGRAPHS)[:6]
    writer.write_lines(CLASS_NAMES, names)
    for split, count in (("train", 32), ("val", 8)):
        records = (
            tf_example.encode({IMAGE_KEY: as_jpeg(piece), LABEL_KEY: label})
            for label, name in enumerate(names)
            for piece in pieces(name, split, count)
        )
        writer.write_tfrecords(f"{split}-{{:05d}}", records)


def write_pairs(writer: DatasetWriter) -> None:
    """Here whole photographs are held out."""
    for split, names in HELD_OUT.items():
        lines = []
        for name in names:
            pixels = np.asarray(photograph(name))
            for number, part in enumerate((pixels[:280, :260], pixels[-250:, -300:])):
                lines.append(write_pair(writer, f"{name}-{number}.png", part, radius=3))
        writer.write_lines(f"{split}_pair.lst", lines)


def as_jpeg(image: Image.Image | np.ndarray) -> bytes:
    return images.encode(np.asarray(image), "JPEG", quality=90)


@functools.cache
def photograph(name: str) -> Image.Image:
    # Read as files: skimage.data's functions may download.
    with (resources.files("skimage") / "data" / PHOTOGRAPHS[name]).open("rb") as file:
        image = Image.open(file).convert("RGB")
    image.thumbnail((640, 640))
    return image


def pieces(name: str, split: str, count: int) -> Iterator[Image.Image]:
    whole = photograph(name)
    cells = [cell for cell in CELLS if (cell in VAL_CELLS) == (split == "val")]
    cell_size = np.array(whole.size) // 4
    random = np.random.RandomState(list(f"{name} {split}".encode()))
    for number in range(count):
        row, column = cells[number % len(cells)]
        extent = (cell_size.min() * random.uniform(0.6, 1, 2)).astype(int)
        corner = cell_size * (column, row) + random.randint(cell_size - extent + 1)
        yield whole.crop((*corner, *(corner + extent)))
