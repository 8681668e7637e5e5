"""Functions that write folders of JPEG photographs for the benchmarks."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

MOSAIC_WIDTH = 4032
MOSAIC_HEIGHT = 3024
MOSAIC_COUNT = 32


def write_large_mosaics(source_dir: Path, folder: Path) -> Path:
    """Write 12-megapixel JPEGs into a new folder, and return that folder.

    Each is a mosaic of 16 photographs from `source_dir`. With added sensor noise it takes about
    3 MB, as a phone's photograph does.
    """
    folder.mkdir()
    tile_size = (MOSAIC_WIDTH // 4, MOSAIC_HEIGHT // 4)
    tiles = [
        np.asarray(Image.open(path).convert("RGB").resize(tile_size))
        for path in sorted(source_dir.glob("*"))
    ]
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 2, (MOSAIC_HEIGHT, MOSAIC_WIDTH, 1)).round().astype(np.int16)

    for index in range(MOSAIC_COUNT):
        tile_indices = rng.choice(len(tiles), (4, 4))
        rows = [np.hstack([tiles[i] for i in row]) for row in tile_indices]
        pixels = (np.vstack(rows) + noise).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{index}.jpg", quality=92)
    return folder


def write_synthetic_photographs(folder: Path, count: int) -> Path:
    """Write JPEGs of ImageNet's typical size into ten class folders, and return `folder`.

    Each is a random crop of one of scikit-image's photographs, with added noise.
    """
    sources = [Image.fromarray(load()) for load in (data.astronaut, data.chelsea, data.coffee)]

    def write_photograph(index: int) -> None:
        rng = np.random.default_rng(index)
        source = sources[index % len(sources)]
        left, top = rng.integers(0, 40, 2)
        right, bottom = source.size - rng.integers(0, 40, 2)
        crop = source.resize((500, 375), box=(left, top, right, bottom))
        pixels = np.asarray(crop) + rng.normal(0, 3, (375, 500, 1))

        class_dir = folder / str(index % 10)
        class_dir.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        image.save(class_dir / f"{index}.jpg", quality=95)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write_photograph, range(count)))  # Reading the results raises any error.
    return folder
