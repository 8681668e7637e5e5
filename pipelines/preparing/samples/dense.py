"""Samples for dense prediction, from the photographs."""

import numpy as np
from PIL import Image, ImageDraw

from pipelines.core.fields.mask import with_palette
from pipelines.io import images
from pipelines.preparing.pairs import blurred_by_disc
from pipelines.preparing.samples.photographs import HELD_OUT, as_jpeg, photograph, pieces
from pipelines.preparing.writer import DatasetWriter

TEXTURES = ("gravel", "cat", "coffee", "brick")


def write_masks(writer: DatasetWriter) -> None:
    """Ovals of one photograph pasted on another. A class is the photograph that a pixel is of."""
    writer.write_lines("classes.txt", TEXTURES)
    random, size = np.random.RandomState(5), (128, 128)
    for split, count in (("train", 64), ("val", 12)):
        textures = (pieces(name, split, count) for name in TEXTURES)
        for number, layers in enumerate(zip(*textures, strict=True)):
            mask = Image.new("L", size)
            for label in random.permutation(range(1, len(TEXTURES))).tolist():
                corner, extent = random.randint(-10, 90, 2), random.randint(30, 70, 2)
                ImageDraw.Draw(mask).ellipse([*corner.tolist(), *(corner + extent).tolist()], label)
            ids = np.asarray(mask)[..., None]
            pixels = np.choose(ids, [np.asarray(layer.resize(size)) for layer in layers])
            writer.write(f"{split}/images/{number:02d}.jpg", as_jpeg(pixels))
            (writer.folder / split / "masks").mkdir(exist_ok=True)
            with_palette(ids).save(writer.folder / split / f"masks/{number:02d}.png")


def write_parallel_folders(writer: DatasetWriter, scale: int) -> None:
    """The inputs are shrunk, or at a scale of 1 blurred."""
    for split, names in HELD_OUT.items():
        for name in names:
            target = photograph(name).crop((0, 0, 288 // scale * scale, 288 // scale * scale))
            shrunk = np.asarray(target.resize((target.width // scale,) * 2))
            made = shrunk if scale > 1 else blurred_by_disc(shrunk, 2)
            writer.write(f"{split}/input/{name}.png", images.encode(made))
            writer.write(f"{split}/target/{name}.png", images.encode(np.asarray(target)))


def write_clean(writer: DatasetWriter) -> None:
    for split, names in HELD_OUT.items():
        for name in names:
            pixels = np.asarray(photograph(name))[:288, :320]
            writer.write(f"{split}/{name}.png", images.encode(pixels))
