"""Images in two splits that differ only by size, compression or a small change."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.fft import dctn

from pipelines.core.resizing import resampled

SIDE = 16
MOST_BITS_APART = 10  # of 64
LEAST_CORRELATION = 0.97


def thumbnail(image: np.ndarray) -> np.ndarray:
    small = resampled(image, (0, 0, *image.shape[:2]), (SIDE, SIDE))
    return small.mean(axis=2).round().astype(np.uint8)


def near_pairs(
    first: Sequence[np.ndarray], second: Sequence[np.ndarray]
) -> Iterator[tuple[int, int]]:
    """For each of the second thumbnails that has one, its nearest among the first.

    A perceptual hash finds the candidates, and the thumbnails' correlation decides.
    """
    ours, theirs = (np.fromiter(map(_hash, group), np.uint64) for group in (first, second))
    for number, own in enumerate(theirs):
        candidates = np.flatnonzero(np.bitwise_count(ours ^ own) <= MOST_BITS_APART)[:100]
        likeness = [float(_unit(first[other]) @ _unit(second[number])) for other in candidates]
        if max(likeness, default=0) >= LEAST_CORRELATION:
            yield int(candidates[np.argmax(likeness)]), number


def _hash(small: np.ndarray) -> int:
    slow = dctn(small.astype(np.float32))[:8, :8].ravel()
    return int.from_bytes(np.packbits(slow > np.median(slow)).tobytes())


def _unit(small: np.ndarray) -> np.ndarray:
    """Zeros for a flat image, which is like nothing."""
    centred = small.ravel() - small.mean()
    return centred / max(np.linalg.norm(centred), SIDE)
