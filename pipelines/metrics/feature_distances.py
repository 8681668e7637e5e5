"""Distances between the scores `real_features` and `fake_features`, as two sets of vectors."""

from abc import abstractmethod

import numpy as np

from pipelines.metrics.base import Metric, Scores

ROWS_AT_ONCE = 1024


class FeatureDistance(Metric):
    """Figures from different networks cannot be compared, so the name has the network's."""

    direction = "minimize"
    kind: str

    def __init__(self, network: str) -> None:
        self.name = f"{self.kind}_{network.rpartition('/')[2]}"

    @abstractmethod
    def between(self, real: np.ndarray, fake: np.ndarray) -> float: ...

    def measure(self, scores: Scores) -> list[np.ndarray]:
        return [np.stack([scores["real_features"], scores["fake_features"]])]

    def compute(self, state: list[np.ndarray]) -> float:
        real, fake = np.concatenate(state, axis=1, dtype=np.float64)
        return self.between(real, fake) if len(real) > 1 else np.nan


class FrechetDistance(FeatureDistance):
    """Squared, between two Gaussians fitted to the sets, as in FID (Heusel et al., 2017)."""

    kind = "frechet"

    def between(self, real: np.ndarray, fake: np.ndarray) -> float:
        # From the covariances' triangular factors: no matrix root, so few examples do no harm.
        one, other = (
            np.linalg.qr(each - each.mean(axis=0), mode="r") / np.sqrt(len(each) - 1)
            for each in (real, fake)
        )
        spread = np.sum(one**2) + np.sum(other**2) - 2 * np.linalg.norm(one @ other.T, "nuc")
        return float(np.sum((real.mean(axis=0) - fake.mean(axis=0)) ** 2) + spread)


class KernelDistance(FeatureDistance):
    """The unbiased squared MMD under a cubic kernel, as in KID (Binkowski et al., 2018)."""

    kind = "kernel"

    def between(self, real: np.ndarray, fake: np.ndarray) -> float:
        across = _kernel_sum(real, fake) / len(real) / len(fake)
        return _mean_within(real) + _mean_within(fake) - 2 * across


def _mean_within(vectors: np.ndarray) -> float:
    own = float(np.sum((np.mean(vectors**2, axis=1) + 1) ** 3))
    return (_kernel_sum(vectors, vectors) - own) / len(vectors) / (len(vectors) - 1)


def _kernel_sum(one: np.ndarray, other: np.ndarray) -> float:
    parts = np.split(one, range(ROWS_AT_ONCE, len(one), ROWS_AT_ONCE))
    return float(sum(np.sum((part @ other.T / one.shape[1] + 1) ** 3) for part in parts))
