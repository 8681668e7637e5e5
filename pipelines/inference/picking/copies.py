"""Finding near copies among a pool of images, by the correlation of their grey thumbnails."""

import numpy as np

from pipelines.data.check.near_duplicates import MIN_CORRELATION, to_unit_vectors
from pipelines.inference.neighbours import BLOCK_ROWS

NUM_SAMPLED_IMAGES = 200
# A fixed camera's images all correlate well. A copy is also this many times closer than the images
# that differ most.
MIN_DISTANCE_RATIO = 4


class CopyFinder:
    """Says which of a pool's images are near copies of others, such as resized ones."""

    def __init__(self, thumbnails: np.ndarray) -> None:
        """Take the pool's thumbnails, as [images, height, width], and see how alike they are."""
        self.thumbnails = thumbnails
        sample = to_unit_vectors(thumbnails[:: len(thumbnails) // NUM_SAMPLED_IMAGES + 1])
        low_correlation = float(np.quantile(sample @ sample.T, 0.1))
        # One minus a correlation is half of a squared distance.
        relative_limit = 1 - (1 - low_correlation) / MIN_DISTANCE_RATIO**2
        self.min_correlation = min(max(MIN_CORRELATION, relative_limit), 1 - 1e-5)

    def mark_copies(self, originals: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return whether each of these rows is a near copy of any of the `originals` thumbnails."""
        is_copy = np.zeros(len(rows), bool)
        for start in range(0, len(rows), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            vectors = to_unit_vectors(self.thumbnails[rows[block]])
            for part in np.split(originals, range(BLOCK_ROWS, len(originals), BLOCK_ROWS)):
                correlations = vectors @ to_unit_vectors(part).T
                is_copy[block] |= correlations.max(axis=1, initial=0) >= self.min_correlation
        return is_copy
