"""Pillow on a thread for each core. It antialiases, and resamples the crop in one step."""

import math
import random
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from contender import BATCH, CORES, VGG_MEAN
from PIL import Image


def random_box(width: int, height: int) -> tuple[int, int, int, int]:
    for _ in range(10):
        area, aspect = random.uniform(0.08, 1) * width * height, (4 / 3) ** random.uniform(-1, 1)
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if across <= width and down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            return left, top, left + across, top + down
    return 0, 0, width, height


def image_folder(root: Path) -> Iterator:
    paths, mean = sorted(root.iterdir()), np.tile(np.float32(VGG_MEAN), 224)

    def batch() -> np.ndarray:
        rows = np.empty((BATCH, 224, 224 * 3), np.float32)
        for slot in rows:
            image = Image.open(random.choice(paths))
            image = image if image.mode == "RGB" else image.convert("RGB")
            image = image.resize((224, 224), Image.Resampling.BILINEAR, random_box(*image.size))
            if random.random() < 0.5:
                image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            np.subtract(np.asarray(image).reshape(224, -1), mean, out=slot)
        return rows.reshape(BATCH, 224, 224, 3)

    with ThreadPoolExecutor(CORES) as pool:
        pending = deque(pool.submit(batch) for _ in range(CORES))
        while True:
            pending.append(pool.submit(batch))
            yield pending.popleft().result()
