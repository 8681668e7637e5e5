"""Going through a large image in tiles, which overlap enough to give the whole image's answer."""

import itertools
from collections.abc import Callable

import keras
import numpy as np

from pipelines.core import Batch

CORE = 512  # a multiple of every stride, so that each tile meets the grid as the whole would
GRID = 32
FURTHEST = 1024  # a network that sees further is taken to see everything


def is_large(image: np.ndarray) -> bool:
    return image.shape[0] * image.shape[1] > 2 * CORE**2


def margin_of(network: keras.Model, stride: int) -> int:
    """How far a change to an image reaches in the output, or 0 if there is no end to that."""
    grid, random, reach = max(GRID, stride), np.random.default_rng(0), 0
    strip = random.normal(size=(1, 2 * grid, 2 * FURTHEST + 4 * grid, network.input_shape[-1]))
    band = np.arange(FURTHEST, FURTHEST + 4 * grid)
    pair = np.concatenate([strip, strip], dtype=np.float32)
    pair[1, :, band] = 1000 * random.normal(size=pair[1, :, band].shape)
    for axes in ((0, 1, 2, 3), (0, 2, 1, 3)):
        before, after = np.asarray(network(pair.transpose(axes), training=False)).transpose(axes)
        differs = ~(np.abs(before - after).max(axis=(0, 2)) <= 1e-5 * before.std())
        changed = np.flatnonzero(differs) * pair.shape[2] // len(differs)
        reach = max(reach, *(band[0] - changed[:1]), *(changed[-1:] - band[-1]), 1)
    return 0 if reach > FURTHEST - grid else int(-(-reach // grid) * grid)


def in_tiles(serve: Callable[[np.ndarray], Batch], image: np.ndarray, margin: int) -> Batch:
    """Each tile's margin is cut off, so no pixel is kept that saw a tile's edge."""
    height, width, _ = image.shape
    whole: Batch = {}
    side = max(CORE, 2 * margin)
    for top, left in itertools.product(range(0, height, side), range(0, width, side)):
        above, before = min(margin, top), min(margin, left)
        tile = image[top - above : top + side + margin, left - before : left + side + margin]
        for name, output in serve(tile).items():
            scale = len(output) // len(tile)
            if name not in whole:
                shape = height * scale, width * scale, output.shape[2]
                whole[name] = np.empty(shape, output.dtype)
            core = output[above * scale :, before * scale :][: side * scale, : side * scale]
            whole[name][top * scale :, left * scale :][: side * scale, : side * scale] = core
    return whole
