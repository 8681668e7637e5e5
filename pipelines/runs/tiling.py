"""Going through a large image in tiles, which overlap enough to give the whole image's answer."""

import math
import tempfile
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from pipelines.core import Batch, UserError
from pipelines.core.scenes import TILE, Pixels, Scene, Window, tiles_of
from pipelines.core.terminal import tracked
from pipelines.io import cache_folder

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


def in_tiles(serve: Callable[[np.ndarray], Batch], image: Pixels, margin: int) -> Batch:
    """Each tile's margin is cut off. A scene's answers are scenes too, which lie on the disk."""
    whole: Batch = {}
    is_scene = isinstance(image, Scene)
    tiles = list(tiles_of(image.shape, margin, max(TILE, 2 * margin)))
    for tile in tracked(tiles, "Going through the tiles", len(tiles)) if is_scene else tiles:
        for name, output in serve(pixels := image[tile.outer]).items():
            scale = len(output) // len(pixels)
            if name not in whole:
                shape = image.shape[0] * scale, image.shape[1] * scale, output.shape[2]
                whole[name] = (_OnDisk if is_scene else np.empty)(shape, output.dtype)
            whole[name][_scaled(tile.core, scale)] = output[_scaled(tile.inner, scale)]
    return {k: Scene(v.shape, v.__getitem__) if is_scene else v for k, v in whole.items()}


def _scaled(window: Window, scale: int) -> tuple[slice, ...]:
    return tuple(slice(each.start * scale, each.stop * scale) for each in window)


class _OnDisk:
    """Mapped anew each time, as the pages that a map has touched count as the process's memory."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype
        if (size := math.prod(shape) * dtype.itemsize) > cache_folder.free_bytes():
            told = f"This answer needs {size / 1e9:.1f} GB in {cache_folder.cache_dir()}."
            raise UserError(f"{told} {cache_folder.MAKE_ROOM}")
        self.file = tempfile.TemporaryFile(dir=cache_folder.cache_dir())  # noqa: SIM115
        self.file.truncate(size)

    def __getitem__(self, window: Any) -> np.ndarray:
        return np.array(np.memmap(self.file, self.dtype, "r", shape=self.shape)[window])

    def __setitem__(self, window: Any, values: np.ndarray) -> None:
        np.memmap(self.file, self.dtype, "r+", shape=self.shape)[window] = values

    def __del__(self) -> None:
        if hasattr(self, "file"):
            self.file.close()
