"""Folders of photographs for the loader benchmark, made from image_list's."""

from pathlib import Path

import numpy as np
from PIL import Image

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


FOLDERS = {"photographs": as_they_are, "12_megapixels": twelve_megapixels}
