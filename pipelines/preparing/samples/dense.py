"""The samples for segmentation and image restoration, made from the photographs."""

import numpy as np
from PIL import Image, ImageDraw

from pipelines.io import images
from pipelines.preparing.pairs import blur_with_disc
from pipelines.preparing.samples.photographs import (
    PHOTOGRAPHS_BY_SPLIT,
    encode_jpeg,
    generate_crops,
    load_photograph,
)
from pipelines.preparing.writer import DatasetWriter
from pipelines.standalone.dense import to_palette_image

TEXTURES = ("gravel", "cat", "coffee", "brick")  # The first is the background.


def write_masks(writer: DatasetWriter) -> None:
    """Write images in which ovals of some photographs are pasted on another, with their masks.

    A pixel's class is the photograph that it comes from.
    """
    writer.write_lines("classes.txt", TEXTURES)
    random = np.random.RandomState(5)
    size = (128, 128)
    for split, count in (("train", 64), ("val", 12)):
        crops_by_texture = [generate_crops(name, split, count) for name in TEXTURES]
        for index, crops in enumerate(zip(*crops_by_texture, strict=True)):
            class_ids = _draw_ovals(random, size)
            pixels = np.choose(class_ids, [np.asarray(crop.resize(size)) for crop in crops])

            writer.write(f"{split}/images/{index:02d}.jpg", encode_jpeg(pixels))
            mask_folder = writer.folder / split / "masks"
            mask_folder.mkdir(exist_ok=True)
            to_palette_image(class_ids).save(mask_folder / f"{index:02d}.png")


def _draw_ovals(random: np.random.RandomState, size: tuple[int, int]) -> np.ndarray:
    """Return a uint8 [height, width, 1] mask with a random oval for each foreground class."""
    mask = Image.new("L", size)
    for class_id in random.permutation(range(1, len(TEXTURES))).tolist():
        corner = random.randint(-10, 90, 2)
        extent = random.randint(30, 70, 2)
        ImageDraw.Draw(mask).ellipse([*corner.tolist(), *(corner + extent).tolist()], class_id)
    return np.asarray(mask)[..., None]


def write_parallel_folders(writer: DatasetWriter, scale: int) -> None:
    """Write input/ and target/ folders. Inputs are `scale` times smaller, or blurred if it is 1."""
    input_size = 288 // scale
    target_size = input_size * scale
    for split, names in PHOTOGRAPHS_BY_SPLIT.items():
        for name in names:
            target = load_photograph(name).crop((0, 0, target_size, target_size))
            input_pixels = np.asarray(target.resize((input_size, input_size)))
            if scale == 1:
                input_pixels = blur_with_disc(input_pixels, 2)

            writer.write(f"{split}/input/{name}.png", images.encode_image(input_pixels))
            writer.write(f"{split}/target/{name}.png", images.encode_image(np.asarray(target)))


def write_clean(writer: DatasetWriter) -> None:
    """Write clean photographs to train/ and val/, for a dataset that degrades them itself."""
    for split, names in PHOTOGRAPHS_BY_SPLIT.items():
        for name in names:
            pixels = np.asarray(load_photograph(name))[:288, :320]
            writer.write(f"{split}/{name}.png", images.encode_image(pixels))
