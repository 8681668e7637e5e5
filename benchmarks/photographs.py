"""Folders of photographs for the benchmarks."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

LARGE = (4032, 3024)
COUNT = 32


def as_they_are(listed: Path, scratch: Path) -> Path:
    return listed / "images"


def twelve_megapixels(listed: Path, scratch: Path) -> Path:
    """Mosaics of 16 photographs, with a sensor's noise: about 3 MB each, as a phone's are."""
    paths, random = sorted(listed.glob("images/*")), np.random.default_rng(0)
    (folder := scratch / "large").mkdir()
    tile = (LARGE[0] // 4, LARGE[1] // 4)
    tiles = [np.asarray(Image.open(path).convert("RGB").resize(tile)) for path in paths]
    noise = random.normal(0, 2, (*LARGE[::-1], 1)).round().astype(np.int16)
    for number in range(COUNT):
        rows = [np.hstack([tiles[i] for i in row]) for row in random.choice(len(tiles), (4, 4))]
        pixels = (np.vstack(rows) + noise).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=92)
    return folder


def made_up(folder: Path, count: int) -> Path:
    """Ten classes of JPEGs of ImageNet's usual size, cut from scikit-image's photographs."""
    sources = [Image.fromarray(each()) for each in (data.astronaut, data.chelsea, data.coffee)]

    def write(number: int) -> None:
        random, source = np.random.default_rng(number), sources[number % len(sources)]
        box = *random.integers(0, 40, 2), *(source.size - random.integers(0, 40, 2))
        pixels = np.asarray(source.resize((500, 375), box=box)) + random.normal(0, 3, (375, 500, 1))
        (path := folder / str(number % 10) / f"{number}.jpg").parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=95)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(count)))
    return folder


FOLDERS = {"photographs": as_they_are, "12_megapixels": twelve_megapixels}
