"""Samples cut from the public-domain and CC0 photographs that scikit-image ships.

A class is the photograph that a crop came from. Each photograph is divided into 4x4 cells,
and the validation crops come from cells that training never sees.
"""

import functools
from collections.abc import Iterator
from importlib import resources

import numpy as np
from PIL import Image

from pipelines.datasets.image_shards import CLASS_NAMES_FILE, IMAGE_KEY, LABEL_KEY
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
# Samples of whole photographs hold out whole photographs, instead of cells.
PHOTOGRAPHS_BY_SPLIT = {
    "train": ("astronaut", "coffee", "brick", "gravel"),
    "val": ("cat", "cameraman"),
}


def write_cifar(writer: DatasetWriter) -> None:
    """Write 32x32 crops of all ten photographs in CIFAR-10's binary format."""
    writer.write_lines("batches.meta.txt", PHOTOGRAPHS)
    for split, file, count in (("train", "data_batch_1.bin", 120), ("val", "test_batch.bin", 30)):
        records = (
            cifar_binary.encode_record(np.asarray(crop.resize((32, 32))), label)
            for label, name in enumerate(PHOTOGRAPHS)
            for crop in generate_crops(name, split, count)
        )
        writer.write(file, b"".join(records))


def write_class_folders(writer: DatasetWriter) -> None:
    """Write crops of six photographs to class folders for image_folder, with image_list's lists."""
    for split, count in (("train", 32), ("val", 8)):
        lines = []
        for label, name in enumerate(list(PHOTOGRAPHS)[:6]):
            for index, crop in enumerate(generate_crops(name, split, count)):
                path = f"{split}/{name}/{index:02d}.jpg"
                writer.write(path, encode_jpeg(crop.resize((2 * crop.width, 2 * crop.height))))
                lines.append(f"{path} {label}")
        writer.write_lines(f"{split}.txt", lines)


def write_shards(writer: DatasetWriter) -> None:
    """Write crops of six photographs to TFRecord shards, with their class names."""
    names = list(PHOTOGRAPHS)[:6]
    writer.write_lines(CLASS_NAMES_FILE, names)
    for split, count in (("train", 32), ("val", 8)):
        records = (
            tf_example.encode_example({IMAGE_KEY: encode_jpeg(crop), LABEL_KEY: label})
            for label, name in enumerate(names)
            for crop in generate_crops(name, split, count)
        )
        writer.write_tfrecords(f"{split}-{{:05d}}", records)


def write_pairs(writer: DatasetWriter) -> None:
    """Write blurred and sharp pairs from two corners of each photograph, and their lists."""
    for split, names in PHOTOGRAPHS_BY_SPLIT.items():
        lines = []
        for name in names:
            pixels = np.asarray(load_photograph(name))
            for index, corner in enumerate((pixels[:280, :260], pixels[-250:, -300:])):
                lines.append(write_pair(writer, f"{name}-{index}.png", corner, radius=3))
        writer.write_lines(f"{split}_pair.lst", lines)


def encode_jpeg(image: Image.Image | np.ndarray) -> bytes:
    """Return an image as the bytes of a JPEG of quality 90."""
    return images.encode_image(np.asarray(image), "JPEG", quality=90)


@functools.cache
def load_photograph(name: str) -> Image.Image:
    """Return one of `PHOTOGRAPHS` as RGB, with its longer side at most 640 pixels."""
    # The file is read directly, because the functions in skimage.data may download it.
    with (resources.files("skimage") / "data" / PHOTOGRAPHS[name]).open("rb") as file:
        image = Image.open(file).convert("RGB")
    image.thumbnail((640, 640))
    return image


def generate_crops(name: str, split: str, count: int) -> Iterator[Image.Image]:
    """Yield random crops from a split's cells of a photograph. They are the same on every call."""
    photograph = load_photograph(name)
    cells = [cell for cell in CELLS if (cell in VAL_CELLS) == (split == "val")]
    cell_size = np.array(photograph.size) // 4
    random = np.random.RandomState(list(f"{name} {split}".encode()))
    for index in range(count):
        row, column = cells[index % len(cells)]
        extent = (cell_size.min() * random.uniform(0.6, 1, 2)).astype(int)
        corner = cell_size * (column, row) + random.randint(cell_size - extent + 1)
        yield photograph.crop((*corner, *(corner + extent)))
