"""A loader for loaders.py with Pillow, on a thread for each core.

Pillow antialiases, and crops and resizes in one step.
"""

import math
import random
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from contender import BATCH_SIZE, NUM_CORES, VGG_MEAN
from PIL import Image


def draw_crop_box(width: int, height: int) -> tuple[int, int, int, int]:
    """Return a random resized crop's box, as x0 y0 x1 y1, or the whole image if ten tries fail."""
    for _ in range(10):
        area = random.uniform(0.08, 1) * width * height
        aspect_ratio = (4 / 3) ** random.uniform(-1, 1)
        crop_width = round(math.sqrt(area * aspect_ratio))
        crop_height = round(math.sqrt(area / aspect_ratio))
        if crop_width <= width and crop_height <= height:
            left = random.randint(0, width - crop_width)
            top = random.randint(0, height - crop_height)
            return left, top, left + crop_width, top + crop_height
    return 0, 0, width, height


def load_image_folder(root: Path) -> Iterator:
    """Yield batches of a folder's images, with a random resized crop and a flip."""
    paths = sorted(root.iterdir())
    row_mean = np.tile(np.float32(VGG_MEAN), 224)

    def make_batch() -> np.ndarray:
        batch = np.empty((BATCH_SIZE, 224, 224 * 3), np.float32)
        for output in batch:
            image = Image.open(random.choice(paths))
            if image.mode != "RGB":
                image = image.convert("RGB")
            image = image.resize((224, 224), Image.Resampling.BILINEAR, draw_crop_box(*image.size))
            if random.random() < 0.5:
                image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            np.subtract(np.asarray(image).reshape(224, -1), row_mean, out=output)
        return batch.reshape(BATCH_SIZE, 224, 224, 3)

    with ThreadPoolExecutor(NUM_CORES) as pool:
        pending = deque(pool.submit(make_batch) for _ in range(NUM_CORES))
        while True:
            pending.append(pool.submit(make_batch))
            yield pending.popleft().result()
