"""Nearest neighbours among embeddings, and the duplicates and wrong labels that they suggest."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipelines.core.terminal import track_progress

NUM_NEIGHBOURS = 8
BLOCK_ROWS = 2048


class Neighbours(NamedTuple):
    """Each image's nearest other images, nearest first. Both arrays are [images, neighbours]."""

    rows: np.ndarray
    similarities: np.ndarray  # cosine


class Pair(NamedTuple):
    """Two images that are alike, by their rows."""

    first: int
    second: int
    similarity: float


class LabelConflict(NamedTuple):
    """An image of whose nearest labelled images more have another label than have its own."""

    row: int
    other_label: str
    votes: int  # the neighbours that have the other label
    neighbour_count: int
    nearest: int  # the row of the nearest of those
    similarity: float  # to that one


def to_unit_length(embeddings: np.ndarray) -> np.ndarray:
    """Return [images, features] vectors scaled to length 1. A vector of zeros stays as it is."""
    embeddings = np.nan_to_num(embeddings)
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-12)


def find_neighbours(embeddings: np.ndarray, rows: np.ndarray) -> Neighbours:
    """Return the exact neighbours of each of these rows, among these rows."""
    from sklearn.neighbors import NearestNeighbors

    count = max(0, min(NUM_NEIGHBOURS, len(rows) - 1))
    shape = len(rows), count
    neighbours = Neighbours(np.zeros(shape, int), np.zeros(shape, np.float32))
    if not count:
        return neighbours

    blocks = [slice(start, start + BLOCK_ROWS) for start in range(0, len(rows), BLOCK_ROWS)]
    with tempfile.TemporaryFile() as file:  # The vectors need not fit in memory.
        vectors = np.memmap(file, np.float32, "w+", shape=(len(rows), embeddings.shape[1]))
        for block in blocks:
            vectors[block] = to_unit_length(embeddings[rows[block]])

        # Among unit vectors, Euclidean distance has the order of cosine distance, and is faster.
        search = NearestNeighbors(n_neighbors=count + 1, algorithm="brute").fit(vectors)
        for block in track_progress(blocks, "Finding neighbours", len(blocks)):
            distances, found = search.kneighbors(vectors[block])
            # An image need not come first among its own copies, so it is moved to the end.
            is_itself = found == np.arange(len(rows))[block, None]
            order = np.argsort(is_itself, axis=1, kind="stable")[:, :count]
            neighbours.rows[block] = rows[np.take_along_axis(found, order, axis=1)]
            neighbours.similarities[block] = 1 - np.take_along_axis(distances, order, 1) ** 2 / 2
    return neighbours


def list_closest_pairs(neighbours: Neighbours) -> list[Pair]:
    """Return the closest pairs of neighbours, closest first, and as many as there are images."""
    image_count, count = neighbours.rows.shape
    pairs = np.column_stack([np.arange(image_count).repeat(count), neighbours.rows.ravel()])
    pairs, positions = np.unique(np.sort(pairs, axis=1), axis=0, return_index=True)
    similarities = neighbours.similarities.ravel()[positions]
    order = np.argsort(-similarities, kind="stable")[:image_count]
    return [
        Pair(first, second, similarity)
        for (first, second), similarity in zip(
            pairs[order].tolist(), similarities[order].tolist(), strict=True
        )
    ]


def list_label_conflicts(
    embeddings: np.ndarray, neighbours: Neighbours, labels: Sequence[str]
) -> list[LabelConflict]:
    """Return the images whose neighbours have another label, the clearest first.

    `neighbours` are those among all images. An image whose label is "" is left out.
    """
    rows = np.flatnonzero([bool(label) for label in labels])
    if len(rows) < len(labels):
        neighbours = find_neighbours(embeddings, rows)

    class_sizes = Counter(labels)
    conflicts = []
    for row, nearest, similarities in zip(rows.tolist(), *neighbours, strict=True):
        # A small class could never fill all the places, so it is judged on fewer.
        nearby_labels = [labels[other] for other in nearest[: class_sizes[labels[row]] - 1]]
        votes = Counter(nearby_labels)
        for label, count in votes.most_common(1):
            if count > votes[labels[row]]:
                place = nearby_labels.index(label)
                evidence = int(nearest[place]), float(similarities[place])
                conflicts.append(LabelConflict(row, label, count, len(nearby_labels), *evidence))
    return sorted(
        conflicts, key=lambda item: (-item.votes / item.neighbour_count, -item.similarity)
    )
