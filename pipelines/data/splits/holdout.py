"""Holding out a validation part, and keeping related examples on one side.

Examples are chosen by a hash of their names, so the choice is the same at any seed.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pipelines.core.errors import MOST_REPORTED, UserError, report, warn
from pipelines.core.settings import DEFAULT_VAL_FRACTION
from pipelines.data.dataset import Dataset
from pipelines.data.examples import Examples
from pipelines.data.splits import related
from pipelines.data.splits.related import Links

MOST_WARNINGS = 3


@dataclass(frozen=True)
class Division:
    rows: dict[str, np.ndarray]  # of train, val and test
    val_from: str | None  # which of the data's own splits val is, or is a part of
    how: str  # in words, to follow the counts


def divide(table: Examples, labels: np.ndarray, dataset: Dataset) -> Division:
    """Return the rows of each split. No file, group or copy of an image is left on two sides."""
    train, has_others = table.rows_of("train"), len(table.rows_of("val", "test")) > 0
    holds_out = dataset.folds or _fraction(table, dataset)
    groups = None
    if dataset.group_column or table.groups is not None:
        needed = train if holds_out else table.rows_of("train", "val")
        groups = related.groups_of(table, dataset.group_column or "", needed)
    if not holds_out and not has_others:
        return cut(table, labels, dataset, train, train, groups)
    by_file = related.by_file(table)
    by_group = None if groups is None else related.by_group(groups)
    links, kept = related.by_copy(table, by_file, dataset.adapted), train
    if has_others:
        kept = _without_overlap(table, kept, by_file, "file", dataset)
        if by_group:
            kept = _without_overlap(table, kept, by_group, "group", dataset)
        kept = _without_copies(table, kept, links, by_file)
    if by_group:
        links |= by_group
    units = links.among(kept).units() if holds_out else train
    division = cut(table, labels, dataset, kept, units, groups)
    if left_out := len(train) - len(kept):
        return replace(division, how=f"{division.how}; {left_out:,} that overlap are left out")
    return division


def cut(
    table: Examples,
    labels: np.ndarray,
    dataset: Dataset,
    train: np.ndarray,
    units: np.ndarray,
    groups: np.ndarray | None,
) -> Division:
    """As the settings ask. Rows of the table that have one number in `units` stay together."""
    val, test, val_from, how = table.rows_of("val"), table.rows_of("test"), "val", ""
    if dataset.validates_on_test and len(test):
        val, val_from, how = test, "test", "; val is the test files, so the last checkpoint counts"
    if (fraction := _fraction(table, dataset)) or dataset.folds:
        units = np.unique(units[train], return_inverse=True)[1]
        if groups is None:
            held = _held_by_name(table.names[train], labels[train], units, dataset, fraction)
        else:
            held = _held_by_group(groups[train], labels[train], units, dataset, fraction)
        train, val, test, val_from = train[~held], train[held], test if len(test) else val, "train"
        part = f"fold {dataset.fold} of {dataset.folds}" if dataset.folds else f"{fraction:g}"
        how = f"; val is {part} of train{' by group' * (groups is not None)}" * bool(len(val))
    if dataset.limit:
        quantiles = np.zeros(len(train))
        for rows in _ranked_by_class(table.names[train], labels[train], b"limit"):
            quantiles[rows] = (np.arange(len(rows)) + 0.5) / len(rows)
        train = train[np.sort(np.argsort(quantiles, kind="stable")[: dataset.limit])]
    return Division({"train": train, "val": val, "test": test}, val_from, how)


def hold_out(names: np.ndarray, labels: np.ndarray, fraction: float) -> np.ndarray:
    """Whether each is held out. Adding a name moves at most one other."""
    held = np.zeros(len(names), bool)
    for rows in _ranked_by_class(names, labels, b"val"):
        # Each class is on both sides if it has two examples.
        held[rows[: min(max(1, round(fraction * len(rows))), len(rows) - 1)]] = True
    return held


def _fraction(table: Examples, dataset: Dataset) -> float:
    if dataset.fold >= (dataset.folds or 1) or (dataset.folds and dataset.val_fraction):
        raise UserError("dataset.fold must be under dataset.folds, and excludes val_fraction.")
    if dataset.val_fraction is not None:
        return dataset.val_fraction
    has_val = len(table.rows_of("val", *["test"] * dataset.validates_on_test))
    return 0 if has_val else DEFAULT_VAL_FRACTION


def _without_overlap(
    table: Examples, train: np.ndarray, links: Links, thing: str, dataset: Dataset
) -> np.ndarray:
    """Report training rows that share a file or a group with val or test, or drop them if asked."""
    overlapping, partners = links.shared(train, table.rows_of("val", "test"))
    rest = np.setdiff1d(train, overlapping, assume_unique=True)
    if dataset.on_overlap == "drop" and len(rest):
        return rest
    remedy = "Mend the splits, or set dataset.on_overlap=drop to leave them out of train."
    if not len(rest):
        remedy = "That is all of train. Leave the other split out, as dataset.val_list=[] does."
    for row, partner in zip(overlapping[:MOST_REPORTED], partners, strict=False):
        split = table.splits[partner]
        cause = f"it shares a {thing} with {table.where(partner)}, which is in {split}."
        count = f"{len(overlapping):,} training example(s) overlap so. {remedy}"
        report(table.fault(row, f"{cause} {count}", f"one {thing} in train and {split}"))
    return rest if len(rest) else train


def _without_copies(table: Examples, train: np.ndarray, links: Links, by_file: Links) -> np.ndarray:
    """Leave out of train the copies of images in val or test, and say so."""
    others = table.rows_of("val", "test")
    copies, originals = links.shared(train, others)
    if len(copies) == len(train):
        if len(by_file.shared(train, others)[0]):  # `check` has reported that, and goes on.
            return train
        cause = f"it is a copy of {table.where(originals[0])}, and so is all the rest of train."
        remedy = f"Remove the {table.splits[originals[0]]} split, and a part of train is held out."
        report(table.fault(copies[0], f"{cause} {remedy}", "only copies in train"))
        return train
    for row, original in zip(copies[:MOST_WARNINGS], originals, strict=False):
        split = table.splits[original]
        cause = f"it is a copy of {table.where(original)}, which is in {split}, so it is left out "
        cause += f"of train ({len(copies):,} in all)."
        warn(cause, kind=f"in both train and {split}", where=table.where(row))
    return np.setdiff1d(train, copies, assume_unique=True)


def _held_by_name(
    names: np.ndarray, labels: np.ndarray, units: np.ndarray, dataset: Dataset, fraction: float
) -> np.ndarray:
    leaders = _leaders(names, units)
    if not dataset.folds:
        return hold_out(names[leaders], labels[leaders], fraction)[units]
    if len(leaders) < dataset.folds:
        there = f"there are {len(leaders)} that share no file and are no copies of each other"
        raise UserError(f"dataset.folds={dataset.folds} needs as many examples, and {there}.")
    ranked = np.concatenate(list(_ranked_by_class(names[leaders], labels[leaders], b"fold")))
    return np.isin(units, ranked[dataset.fold :: dataset.folds])


def _held_by_group(
    groups: np.ndarray, labels: np.ndarray, units: np.ndarray, dataset: Dataset, fraction: float
) -> np.ndarray:
    """Group by group, each goes to the part that is furthest short of its classes."""
    shares = [1 / dataset.folds] * dataset.folds if dataset.folds else [1 - fraction, fraction]
    names, sizes = np.frompyfunc(str, 1, 1)(groups), np.bincount(units)
    if len(sizes) < len(shares):
        raise UserError(f"dataset.group_column finds {len(sizes)} group(s), too few to divide.")
    members = np.split(np.argsort(units, kind="stable"), np.cumsum(sizes)[:-1])
    order = np.argsort(_hashes(names[_leaders(names, units)], b"group"))
    if len(set(shares)) == 1:  # equal parts come out more even if the large groups go first
        order = order[np.argsort(-sizes[order], kind="stable")]
    filled, parts = np.zeros((len(shares), labels.max() + 1)), np.empty(len(units), int)
    empty = list(range(len(shares)))
    for left, group in zip(range(len(order), 0, -1), order, strict=True):
        classes, counts = np.unique(labels[members[group]], return_counts=True)
        fullness = (filled[:, classes] + counts / 2) @ counts / shares
        part = empty[0] if left == len(empty) else np.lexsort((filled.sum(axis=1), fullness))[0]
        filled[part, classes] += counts
        parts[members[group]] = part
        empty = [other for other in empty if other != part]
    return parts == (dataset.fold if dataset.folds else 1)


def _leaders(names: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The row that stands for each unit: the first by name, so the table's order does not count."""
    leaders = np.unique(units, return_index=True)[1]
    if len(leaders) < len(units):
        for row in np.flatnonzero(names < names[leaders][units]).tolist():
            if names[row] < names[leaders[units[row]]]:
                leaders[units[row]] = row
    return leaders


def _ranked_by_class(names: np.ndarray, labels: np.ndarray, salt: bytes) -> Iterator[np.ndarray]:
    order = np.lexsort((_hashes(names, salt), labels))
    yield from np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _hashes(names: np.ndarray, salt: bytes) -> np.ndarray:
    def hashed(name: str) -> int:
        encoded = name.encode(errors="surrogateescape")
        return int.from_bytes(hashlib.blake2b(encoded, digest_size=8, salt=salt).digest())

    return np.fromiter(map(hashed, names), np.uint64)
