"""Finding images in two splits that differ only by size, compression or a small change."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.fft import dctn

from pipelines.core.resizing import crop_and_resize

THUMBNAIL_SIZE = 16
MAX_HAMMING_DISTANCE = 10  # between two 64-bit hashes
MAX_CANDIDATES = 100  # for each image
MIN_CORRELATION = 0.97


def make_thumbnail(image: np.ndarray) -> np.ndarray:
    """Return a [height, width, channels] image as a grey uint8 thumbnail of [16, 16]."""
    resized = crop_and_resize(image, (0, 0, *image.shape[:2]), (THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    return resized.mean(axis=2).round().astype(np.uint8)


def find_near_duplicates(
    first: Sequence[np.ndarray], second: Sequence[np.ndarray]
) -> Iterator[tuple[int, int]]:
    """Yield (index in `first`, index in `second`) for each second thumbnail and its near-duplicate.

    A perceptual hash finds the candidates. The one that correlates best is taken, if well enough.
    """
    first_hashes = np.fromiter(map(_compute_perceptual_hash, first), np.uint64)
    second_hashes = np.fromiter(map(_compute_perceptual_hash, second), np.uint64)
    for second_index, second_hash in enumerate(second_hashes):
        distances = np.bitwise_count(first_hashes ^ second_hash)
        candidates = np.flatnonzero(distances <= MAX_HAMMING_DISTANCE)[:MAX_CANDIDATES]
        correlations = [
            float(to_unit_vectors(first[first_index]) @ to_unit_vectors(second[second_index]))
            for first_index in candidates
        ]
        if max(correlations, default=0) >= MIN_CORRELATION:
            yield int(candidates[np.argmax(correlations)]), second_index


def _compute_perceptual_hash(thumbnail: np.ndarray) -> int:
    """Return 64 bits that tell which of a thumbnail's lowest frequencies are above their median."""
    low_frequencies = dctn(thumbnail.astype(np.float32))[:8, :8].ravel()
    return int.from_bytes(np.packbits(low_frequencies > np.median(low_frequencies)).tobytes())


def to_unit_vectors(thumbnails: np.ndarray) -> np.ndarray:
    """Flatten [..., height, width] thumbnails to a mean of 0 and a length of 1.

    A flat image stays near 0, and so matches none.
    """
    pixels = thumbnails.reshape(*thumbnails.shape[:-2], THUMBNAIL_SIZE**2).astype(np.float32)
    centred = pixels - pixels.mean(axis=-1, keepdims=True)
    return np.asarray(
        centred / np.linalg.norm(centred, axis=-1, keepdims=True).clip(THUMBNAIL_SIZE)
    )
