"""Choosing examples by a hash of their names: by class, and the same at any seed."""

import hashlib
from collections.abc import Iterator

import numpy as np

from pipelines.datasets.source import Source


def hold_out(source: Source, field: str | None, fraction: float) -> tuple[Source, Source]:
    """The rest, and the held-out part. Adding a file moves at most one other across."""
    held = np.zeros(source.count, bool)
    for rows in _ranked_by_class(source, field, b"val"):
        # Each class is on both sides if it has two examples.
        held[rows[: min(max(1, round(fraction * len(rows))), len(rows) - 1)]] = True
    return source.subset(np.flatnonzero(~held)), source.subset(np.flatnonzero(held))


def limited(source: Source, field: str | None, limit: int) -> Source:
    quantiles = np.zeros(source.count)
    for rows in _ranked_by_class(source, field, b"limit"):
        quantiles[rows] = (np.arange(len(rows)) + 0.5) / len(rows)
    return source.subset(np.sort(np.argsort(quantiles, kind="stable")[:limit]))


def _ranked_by_class(source: Source, field: str | None, salt: bytes) -> Iterator[np.ndarray]:
    def hashed(number: int) -> int:
        name = source.name(number).encode(errors="surrogateescape")
        return int.from_bytes(hashlib.blake2b(name, digest_size=8, salt=salt).digest())

    hashes = np.fromiter(map(hashed, range(source.count)), np.uint64, source.count)
    labels = source.columns[field] if field else np.zeros(source.count, int)
    order = np.lexsort((hashes, labels))
    yield from np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
