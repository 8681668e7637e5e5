"""Choosing the scale of the images and the size of a training patch from the objects' sizes."""

from contextlib import suppress

import numpy as np

from pipelines.core import DataError, Size, UserError, parallel
from pipelines.core.arrays import make_spread_order
from pipelines.data.annotations.boxes import BoxColumn
from pipelines.data.examples import Examples
from pipelines.io.decoding import Decoder

SIZE_MULTIPLE = 32
MAX_IMAGES_MEASURED = 64
MIN_PATCH_SIDE = 256
MAX_PATCH_SIDE = 384
SMALL_QUANTILE = 0.1  # of the objects' lengths
LARGE_QUANTILE = 0.98
# Images shrink until their small objects are this long, because more detail would only cost time.
AMPLE_LENGTH = 40
# They shrink further if large objects would not fit in a patch, but small ones stay this long.
MIN_LENGTH = 12
MAX_SHRINKING_SCALE = 0.75  # A slighter resize is not worth the blur.


class InstanceSizes:
    """The sizes of a sample of training images, and the lengths of their objects."""

    def __init__(self, examples: Examples, decoder: Decoder) -> None:
        """Measure the sample. A bad example is passed over, because loading reports it."""
        assert isinstance(examples.annotations, BoxColumn)
        self.examples = examples
        self.decoder = decoder
        rows = examples.find_rows("train")
        sizes, lengths, relative_lengths = [], [], []
        for row in rows[make_spread_order(len(rows))[:MAX_IMAGES_MEASURED]]:
            with suppress(DataError):
                size = self._read_size(row)
                corners = examples.annotations.compute_normalized_corners(row, size).clip(0, 1)
                image_lengths = ((corners[:, 2:] - corners[:, :2]) * size[::-1]).max(axis=1)
                sizes.append(size)
                lengths += image_lengths.tolist()
                relative_lengths += (image_lengths / max(size)).tolist()
        self.sizes = np.array(sizes or [(MIN_PATCH_SIDE, MIN_PATCH_SIDE)])
        self.lengths = lengths or [MIN_LENGTH]
        self.relative_lengths = relative_lengths or [0.0]

    def choose_longer_side(self) -> int | None:
        """Return the side to which the images should shrink, or None to keep their own scale."""
        small, large = np.quantile(self.lengths, [SMALL_QUANTILE, LARGE_QUANTILE])
        scale = max(min(AMPLE_LENGTH / small, MAX_PATCH_SIDE / large), MIN_LENGTH / small)
        usual_side = np.median(self.sizes.max(axis=1))
        side = max(scale * usual_side, MAX_PATCH_SIDE)
        return int(_round_up(side)) if side <= MAX_SHRINKING_SCALE * usual_side else None

    def choose_patch_size(self, longer_side: int | None) -> Size:
        """Return a patch that has room for two large objects, but is no larger than most images."""
        if longer_side:
            large = np.quantile(self.relative_lengths, LARGE_QUANTILE) * longer_side
        else:
            large = np.quantile(self.lengths, LARGE_QUANTILE)
        side = np.clip(2 * large, MIN_PATCH_SIDE, MAX_PATCH_SIDE)
        usual_size = np.median(_resize(self.sizes, longer_side), axis=0)
        height, width = _round_up(np.minimum(usual_size, side)).tolist()
        return height, width

    def fit_whole_images(
        self, size: Size | None, longer_side: int | None, is_side_required: bool
    ) -> tuple[Size, int | None]:
        """Return a frame that holds every training image whole, and the longer side to go with it.

        Images shrink if a given `size` is too small, unless the user chose their longer side.
        """

        def read_size(row: int) -> Size | None:
            """Return an image's size, or None if it is bad."""
            with suppress(DataError):
                return self._read_size(row)
            return None

        rows = self.examples.find_rows("train").tolist()
        results = parallel.map_with_progress(read_size, rows, "Measuring")
        sizes = np.array([*filter(None, results)] or self.sizes)
        height, width = _resize(sizes, longer_side).max(axis=0).tolist()
        if not size:
            return (height, width), longer_side
        if height <= size[0] and width <= size[1]:
            return size, longer_side
        if is_side_required:
            raise UserError(
                f"With no crop in the augmentation, dataset.size must hold whole images, of up to "
                f"{height}x{width} pixels. Leave dataset.size or dataset.longer_side out."
            )
        return size, max(1, int((size * sizes.max(axis=1, keepdims=True) // sizes).min()))

    def _read_size(self, row: int) -> Size:
        """Return the height and width of a row's image."""
        return self.decoder.read_size(self.decoder.open(self.examples.get_input_file(row)))


def _resize(sizes: np.ndarray, longer_side: int | None) -> np.ndarray:
    """Return [count, 2] sizes after a resize of their longer side, if there is one."""
    return sizes * longer_side // sizes.max(axis=1, keepdims=True) if longer_side else sizes


def _round_up(lengths: np.ndarray | float) -> np.ndarray:
    """Round lengths up to a multiple of SIZE_MULTIPLE, which is at least that."""
    return np.asarray(np.maximum(np.ceil(lengths / SIZE_MULTIPLE), 1) * SIZE_MULTIPLE, int)
