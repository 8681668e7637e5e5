"""Distances in the style of FID and KID, between the scores `real_features` and `fake_features`."""

from abc import abstractmethod

import numpy as np

from pipelines.metrics.base import Metric, Scores

ROWS_PER_CHUNK = 1024  # This limits the memory that a kernel matrix takes.


class FeatureDistance(Metric):
    """Compare the features of real and generated images, as two sets of vectors.

    Values from different feature networks cannot be compared, so the metric's name includes the
    network's name.
    """

    direction = "minimize"
    kind: str  # the first part of the metric's name

    def __init__(self, network: str) -> None:
        """Name the metric after its kind and the network that gives the features."""
        self.name = f"{self.kind}_{network.rpartition('/')[2]}"

    @abstractmethod
    def compute_distance(self, real: np.ndarray, fake: np.ndarray) -> float:
        """Return the distance between two sets of vectors, each [count, features]."""

    def measure(self, scores: Scores) -> list[np.ndarray]:
        """Keep a batch's features of real and generated images until `compute`."""
        return [np.stack([scores["real_features"], scores["fake_features"]])]

    def compute(self, state: list[np.ndarray]) -> float:
        """Return the distance over all batches, or NaN if there are fewer than two examples."""
        real, fake = np.concatenate(state, axis=1, dtype=np.float64)
        return self.compute_distance(real, fake) if len(real) > 1 else np.nan


class FrechetDistance(FeatureDistance):
    """Compute the squared Fréchet distance between Gaussians that are fitted to the two sets.

    This is the distance of FID (Heusel et al., 2017).
    """

    kind = "frechet"

    def compute_distance(self, real: np.ndarray, fake: np.ndarray) -> float:
        """Return the Fréchet distance between Gaussians fitted to two sets of feature vectors."""
        # The covariances' factors need no matrix square root, so a small set does no harm.
        real_factor = _factor_covariance(real)
        fake_factor = _factor_covariance(fake)
        cross_term = np.linalg.norm(real_factor @ fake_factor.T, "nuc")
        covariance_term = np.sum(real_factor**2) + np.sum(fake_factor**2) - 2 * cross_term
        mean_term = np.sum((real.mean(axis=0) - fake.mean(axis=0)) ** 2)
        return float(mean_term + covariance_term)


class KernelDistance(FeatureDistance):
    """Compute the unbiased squared MMD under a cubic kernel, as in KID (Binkowski et al., 2018)."""

    kind = "kernel"

    def compute_distance(self, real: np.ndarray, fake: np.ndarray) -> float:
        """Return the squared kernel distance (MMD) between two sets of feature vectors."""
        mean_across = _sum_kernel(real, fake) / len(real) / len(fake)
        return _average_kernel_within(real) + _average_kernel_within(fake) - 2 * mean_across


def _factor_covariance(vectors: np.ndarray) -> np.ndarray:
    """Return the triangular matrix R for which R.T @ R is the covariance of the vectors."""
    return np.linalg.qr(vectors - vectors.mean(axis=0), mode="r") / np.sqrt(len(vectors) - 1)


def _average_kernel_within(vectors: np.ndarray) -> float:
    """Return the mean of the cubic kernel over all pairs of different vectors in one set."""
    diagonal = float(np.sum((np.mean(vectors**2, axis=1) + 1) ** 3))
    return (_sum_kernel(vectors, vectors) - diagonal) / len(vectors) / (len(vectors) - 1)


def _sum_kernel(first: np.ndarray, second: np.ndarray) -> float:
    """Return the sum of the cubic kernel over all pairs with one vector from each set."""
    feature_count = first.shape[1]
    chunks = np.split(first, range(ROWS_PER_CHUNK, len(first), ROWS_PER_CHUNK))
    return float(sum(np.sum((chunk @ second.T / feature_count + 1) ** 3) for chunk in chunks))
