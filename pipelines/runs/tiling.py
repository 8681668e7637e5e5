"""Going through a large image in overlapping tiles."""

import itertools
from collections.abc import Callable

import numpy as np

from pipelines.core import Batch

CORE = 512  # a multiple of every stride, so that each tile meets the grid as the whole would


def is_large(image: np.ndarray, margin: int) -> bool:
    return image.shape[0] * image.shape[1] > (CORE + 2 * margin) ** 2


def in_tiles(serve: Callable[[np.ndarray], Batch], image: np.ndarray, margin: int) -> Batch:
    """Each tile's margin is cut off, so no pixel is kept that saw a tile's edge."""
    height, width, _ = image.shape
    whole: Batch = {}
    for top, left in itertools.product(range(0, height, CORE), range(0, width, CORE)):
        above, before = min(margin, top), min(margin, left)
        tile = image[top - above : top + CORE + margin, left - before : left + CORE + margin]
        for name, output in serve(tile).items():
            scale = len(output) // len(tile)
            if name not in whole:
                shape = height * scale, width * scale, output.shape[2]
                whole[name] = np.empty(shape, output.dtype)
            core = output[above * scale :, before * scale :][: CORE * scale, : CORE * scale]
            whole[name][top * scale :, left * scale :][: CORE * scale, : CORE * scale] = core
    return whole
