"""Predicting masks and images for scenes, which are too large to hold in memory."""

import math
import tempfile
from typing import Any

import numpy as np

from pipelines.core import Batch, UserError
from pipelines.core.scenes import TILE_MARGIN, Scene
from pipelines.core.terminal import track_progress
from pipelines.io import cache_folder
from pipelines.standalone.dense import DenseModel, stitch_tiles
from pipelines.standalone.thresholds import Threshold
from pipelines.standalone.tiles import iterate_tiles


def predict_scene(model: DenseModel, scene: Scene, threshold: Threshold | None) -> Batch:
    """Predict a scene tile by tile. The outputs are scenes too, stored in temporary files."""
    tiles = list(iterate_tiles(scene.shape, TILE_MARGIN))
    arrays = stitch_tiles(
        lambda pixels: model.run_whole(model.prepare(pixels, threshold)),
        scene,
        track_progress(tiles, "Going through the tiles", len(tiles)),
        allocate=_DiskArray,
    )
    return {name: Scene(array.shape, array.__getitem__) for name, array in arrays.items()}


class _DiskArray:
    """An array in a temporary file in the cache folder, which is read and written by window.

    The file is memory-mapped again for each access, because the pages that a mapping has touched
    count as the process's memory.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        """Create the file, or raise UserError if the disk has too little free space."""
        self.shape = shape
        self.dtype = dtype
        byte_count = math.prod(shape) * dtype.itemsize
        if byte_count > cache_folder.get_free_bytes():
            raise UserError(
                f"This prediction needs {byte_count / 1e9:.1f} GB of disk space in "
                f"{cache_folder.get_cache_dir()}. {cache_folder.FREE_SPACE_HINT}"
            )

        self.file = tempfile.TemporaryFile(dir=cache_folder.get_cache_dir())  # noqa: SIM115
        self.file.truncate(byte_count)

    def __getitem__(self, window: Any) -> np.ndarray:
        """Read one window of the array from the file."""
        return np.array(np.memmap(self.file, self.dtype, "r", shape=self.shape)[window])

    def __setitem__(self, window: Any, values: np.ndarray) -> None:
        """Write one window of the array to the file."""
        np.memmap(self.file, self.dtype, "r+", shape=self.shape)[window] = values

    def __del__(self) -> None:
        """Close the temporary file, which deletes it."""
        if hasattr(self, "file"):  # There is no file if `__init__` raised an error.
            self.file.close()
