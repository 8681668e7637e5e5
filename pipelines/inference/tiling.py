"""When a dense task goes through an image in tiles, and how far they must overlap."""

import keras
import numpy as np

from pipelines.core.scenes import TILE

GRID = 32
FURTHEST = 1024  # a network that sees further is taken to see everything


def is_large(image: np.ndarray) -> bool:
    return image.shape[0] * image.shape[1] > 2 * TILE**2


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


def side_for(margin: int) -> int:
    """Return the side of a tile, which is never mostly margin."""
    return max(TILE, 2 * margin)
