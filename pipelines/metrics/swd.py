"""The sliced Wasserstein distance between sets of patches (Karras et al., 2018)."""

import numpy as np

from pipelines.metrics.base import Metric, Scores

PROJECTION_COUNT = 256


class SlicedWasserstein(Metric):
    """Compare real and generated patches on each pyramid level, and average, times 1,000.

    The scores `real` and `fake` are [examples, levels, patches, pixels, channels].
    """

    name = "swd"
    direction = "minimize"

    def measure(self, scores: Scores) -> list[np.ndarray]:
        """Keep a batch's patches of real and generated images until `compute`."""
        return [np.stack([scores["real"], scores["fake"]], axis=2)]

    def compute(self, state: list[np.ndarray]) -> float:
        """Return 1,000 times the mean sliced Wasserstein distance over the pyramid's levels."""
        # This is [levels, real or fake, examples, patches, pixels, channels].
        levels = np.moveaxis(np.concatenate(state), 0, 2)
        return 1000 * float(np.mean([compute_distance(real, fake) for real, fake in levels]))


def compute_distance(real: np.ndarray, fake: np.ndarray) -> float:
    """Return the sliced Wasserstein distance between two equally large sets of patches.

    Each set is [..., pixels, channels], and is first standardized by channel.
    """
    real_vectors = _standardize_patches(real)
    fake_vectors = _standardize_patches(fake)

    # This is the legacy generator, because NumPy promises to keep its values.
    generator = np.random.RandomState(0)
    directions = generator.randn(PROJECTION_COUNT, real_vectors.shape[1]).astype(np.float32)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)

    differences = np.sort(directions @ real_vectors.T) - np.sort(directions @ fake_vectors.T)
    return float(np.abs(differences).mean(dtype=np.float64))


def _standardize_patches(patches: np.ndarray) -> np.ndarray:
    """Standardize each channel over all patches, and return each patch as one flat vector."""
    pixel_count, channels = patches.shape[-2:]
    values = patches.reshape(-1, channels).astype(np.float64)
    values = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-8)
    return values.reshape(-1, pixel_count * channels).astype(np.float32)
