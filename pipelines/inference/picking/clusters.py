"""Choosing varied images: the one that is nearest to the centre of each k-means cluster."""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pipelines.inference.neighbours import BLOCK_ROWS, to_unit_length

MAX_CLUSTERED_IMAGES = 20_000  # The centres are fitted to a sample, which bounds the memory.
# k-means restarts up to ten times, as long as images times centres times restarts is under this.
RESTART_BUDGET = 1_000_000


class Representative(NamedTuple):
    """The image that stands for a cluster."""

    row: int
    cluster_size: int


def choose_representatives(
    embeddings: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    count: int,
    mark_copies: Callable[[int, np.ndarray], np.ndarray],
) -> list[Representative]:
    """Return up to `count` of these rows, from the heaviest cluster to the lightest.

    Centres are drawn towards the rows with high `weights`. `mark_copies` says which of some rows
    are copies of one row, and no two of the result are.
    """
    chosen: list[Representative] = []
    # Clusters may turn out to be copies of each other. What is left is then clustered again.
    while len(rows) and len(chosen) < count:
        centres = _fit_centres(embeddings, rows, weights, min(count - len(chosen), len(rows)))
        clusters, distances = _assign_clusters(embeddings, rows, centres)
        is_free = np.ones(len(rows), bool)
        for cluster in np.argsort(-np.bincount(clusters, weights), kind="stable"):
            members = np.flatnonzero((clusters == cluster) & is_free)
            if len(members):
                nearest = members[distances[members].argmin()]
                chosen.append(Representative(int(rows[nearest]), int(sum(clusters == cluster))))
                is_free &= ~mark_copies(rows[nearest], rows)
                is_free[nearest] = False
        rows, weights = rows[is_free], weights[is_free]
    return chosen


def _fit_centres(
    embeddings: np.ndarray, rows: np.ndarray, weights: np.ndarray, count: int
) -> np.ndarray:
    """Return the [count, features] centres of weighted k-means on these rows' unit vectors."""
    from sklearn.cluster import KMeans

    sample_size = max(MAX_CLUSTERED_IMAGES, 2 * count)
    sample = np.sort(np.random.default_rng(0).permutation(len(rows))[:sample_size])
    restarts = int(np.clip(RESTART_BUDGET // (len(sample) * count), 1, 10))
    k_means = KMeans(count, n_init=restarts, max_iter=100, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # Copies may leave fewer distinct clusters.
        k_means.fit(to_unit_length(embeddings[rows[sample]]), sample_weight=weights[sample])
    return np.asarray(k_means.cluster_centers_)


def _assign_clusters(
    embeddings: np.ndarray, rows: np.ndarray, centres: np.ndarray
) -> Sequence[np.ndarray]:
    """Return each row's nearest centre, and its distance from that."""
    from sklearn.metrics import pairwise_distances_argmin_min

    blocks = np.split(rows, range(BLOCK_ROWS, len(rows), BLOCK_ROWS))
    results = [
        pairwise_distances_argmin_min(to_unit_length(embeddings[block]), centres)
        for block in blocks
    ]
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]
