"""Choosing examples by a hash of their names: by class, and the same at any seed."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from pipelines.core.errors import DataError, UserError
from pipelines.datasets.source import Source


def hold_out(source: Source, field: str | None, fraction: float) -> tuple[Source, Source]:
    """The rest, and the held-out part. Without groups, adding a file moves at most one other."""
    if source.groups is not None:
        return _parted(source, _parts_by_group(source, field, [1 - fraction, fraction]) == 1)
    held = np.zeros(source.count, bool)
    for rows in _ranked_by_class(source, field, b"val"):
        # Each class is on both sides if it has two examples.
        held[rows[: min(max(1, round(fraction * len(rows))), len(rows) - 1)]] = True
    return _parted(source, held)


def fold_out(source: Source, field: str | None, folds: int, fold: int) -> tuple[Source, Source]:
    if source.groups is not None:
        return _parted(source, _parts_by_group(source, field, [1 / folds] * folds) == fold)
    if source.count < folds:
        raise UserError(
            f"dataset.folds={folds} needs as many examples, and there are {source.count}."
        )
    held = np.zeros(source.count, bool)
    held[np.concatenate(list(_ranked_by_class(source, field, b"fold")))[fold::folds]] = True
    return _parted(source, held)


def with_groups(source: Source, pattern: str) -> Source:
    """An example's group is what the pattern finds in its name: its brackets' part, or all."""
    if source.groups is not None:
        if "" in source.groups:
            place = source.place(source.groups.tolist().index(""))
            raise DataError(f"it has no {pattern}.", kind="bad line", where=place)
        return source
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise UserError(
            f"dataset.group_column={pattern} is no regular expression: {error}."
        ) from error
    groups = np.empty(source.count, object)
    for number, name in enumerate(map(source.name, range(source.count))):
        if not (match := search(name)):
            raise UserError(f"The pattern dataset.group_column={pattern} is not in {name}.")
        groups[number] = "/".join(filter(None, match.groups())) or match[0]
    return replace(source, groups=groups)


def limited(source: Source, field: str | None, limit: int) -> Source:
    quantiles = np.zeros(source.count)
    for rows in _ranked_by_class(source, field, b"limit"):
        quantiles[rows] = (np.arange(len(rows)) + 0.5) / len(rows)
    return source.subset(np.sort(np.argsort(quantiles, kind="stable")[:limit]))


def _ranked_by_class(source: Source, field: str | None, salt: bytes) -> Iterator[np.ndarray]:
    hashes = _hashes(map(source.name, range(source.count)), salt)
    labels = source.columns[field] if field else np.zeros(source.count, int)
    order = np.lexsort((hashes, labels))
    yield from np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _parts_by_group(source: Source, field: str | None, shares: list[float]) -> np.ndarray:
    """Group by group, each goes to the part that is furthest short of its classes."""
    assert source.groups is not None
    names, group_of = np.unique(source.groups.astype(str), return_inverse=True)
    if len(names) < len(shares):
        raise UserError(f"dataset.group_column finds {len(names)} group(s), too few to divide.")
    labels = source.columns[field] if field else np.zeros(source.count, int)
    members = np.split(np.argsort(group_of, kind="stable"), np.cumsum(np.bincount(group_of))[:-1])
    order = np.argsort(_hashes(names.tolist(), b"group"))
    if len(set(shares)) == 1:  # equal parts come out more even if the large groups go first
        order = order[np.argsort(-np.bincount(group_of)[order], kind="stable")]
    filled, parts = np.zeros((len(shares), labels.max() + 1)), np.empty(source.count, int)
    empty = list(range(len(shares)))
    for left, group in zip(range(len(order), 0, -1), order, strict=True):
        classes, counts = np.unique(labels[members[group]], return_counts=True)
        fullness = (filled[:, classes] + counts / 2) @ counts / shares
        part = empty[0] if left == len(empty) else np.lexsort((filled.sum(axis=1), fullness))[0]
        filled[part, classes] += counts
        parts[members[group]] = part
        empty = [other for other in empty if other != part]
    return parts


def _parted(source: Source, held: np.ndarray) -> tuple[Source, Source]:
    return source.subset(np.flatnonzero(~held)), source.subset(np.flatnonzero(held))


def _hashes(names: Iterable[str], salt: bytes) -> np.ndarray:
    def hashed(name: str) -> int:
        encoded = name.encode(errors="surrogateescape")
        return int.from_bytes(hashlib.blake2b(encoded, digest_size=8, salt=salt).digest())

    return np.fromiter(map(hashed, names), np.uint64)
