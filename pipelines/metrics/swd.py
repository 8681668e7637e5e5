"""The sliced Wasserstein distance between sets of patches (Karras et al., 2018)."""

import numpy as np

from pipelines.metrics.base import Metric, Scores

DIRECTIONS = 256


class SlicedWasserstein(Metric):
    """Between the scores `real` and `fake`: [count, levels, patches, pixels, channels]."""

    name, direction = "swd", "minimize"

    def measure(self, scores: Scores) -> list[np.ndarray]:
        return [np.stack([scores["real"], scores["fake"]], axis=2)]

    def compute(self, state: list[np.ndarray]) -> float:
        levels = np.moveaxis(np.concatenate(state), 0, 2)
        return 1000 * float(np.mean([distance(real, fake) for real, fake in levels]))


def distance(one: np.ndarray, other: np.ndarray) -> float:
    """Between two equally large sets of patches, each standardized by channel."""
    one, other = _standardized(one), _standardized(other)
    # The legacy generator, whose values NumPy promises to keep.
    directions = np.random.RandomState(0).randn(DIRECTIONS, one.shape[1]).astype(np.float32)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    gaps = np.sort(directions @ one.T) - np.sort(directions @ other.T)
    return float(np.abs(gaps).mean(dtype=np.float64))


def _standardized(found: np.ndarray) -> np.ndarray:
    values = found.reshape(-1, found.shape[-1]).astype(np.float64)
    values = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-8)
    return values.reshape(-1, found.shape[-2] * found.shape[-1]).astype(np.float32)
