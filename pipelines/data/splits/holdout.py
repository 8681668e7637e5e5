"""Holds out a part of train for validation, and keeps related examples in the same split.

Examples are chosen by a hash of their names, so the choice does not depend on the seed. A *unit* is
a set of related examples, which is held out whole or not at all.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pipelines.core.errors import MAX_REPORTED_ERRORS, UserError, report, warn
from pipelines.core.settings import DEFAULT_VAL_FRACTION
from pipelines.data.dataset import Dataset
from pipelines.data.examples import Examples
from pipelines.data.splits import related
from pipelines.data.splits.related import Links

MAX_DUPLICATE_WARNINGS = 3


@dataclass(frozen=True)
class SplitAssignment:
    """The rows of a table that are used as train, val and test, and where val came from."""

    rows: dict[str, np.ndarray]  # by split
    val_from: str | None  # the predefined split that val is, or is held out from
    description: str  # follows the split sizes in the log, such as "; val is 0.1 of train"


def assign_splits(table: Examples, labels: np.ndarray, dataset: Dataset) -> SplitAssignment:
    """Return the rows of train, val and test, so that train shares no file, group or duplicate.

    Training rows that duplicate an image of val or test are dropped. Those that share a file or a
    group with val or test are an error, unless dataset.on_overlap=drop.
    """
    train_rows = table.find_rows("train")
    has_val_or_test = len(table.find_rows("val", "test")) > 0
    holds_out = bool(dataset.folds or _choose_val_fraction(table, dataset))

    groups = None
    if dataset.group_column or table.groups is not None:
        required_rows = train_rows if holds_out else table.find_rows("train", "val")
        groups = related.find_groups(table, dataset.group_column or "", required_rows)

    if not holds_out and not has_val_or_test:
        return hold_out_and_limit(table, labels, dataset, train_rows, train_rows, groups)

    file_links = related.link_by_file(table)
    group_links = None if groups is None else related.link_by_group(groups)
    links = related.link_duplicates(table, file_links, dataset.loading_parts)

    remaining_rows = train_rows
    if has_val_or_test:
        remaining_rows = _remove_overlap(table, remaining_rows, file_links, "file", dataset)
        if group_links:
            remaining_rows = _remove_overlap(table, remaining_rows, group_links, "group", dataset)
        remaining_rows = _remove_duplicates(table, remaining_rows, links, file_links)

    if group_links:
        links |= group_links
    units = links.select_rows(remaining_rows).find_units() if holds_out else train_rows
    assignment = hold_out_and_limit(table, labels, dataset, remaining_rows, units, groups)

    removed_count = len(train_rows) - len(remaining_rows)
    if removed_count:
        description = f"{assignment.description}; {removed_count:,} that overlap are left out"
        return replace(assignment, description=description)
    return assignment


def hold_out_and_limit(
    table: Examples,
    labels: np.ndarray,
    dataset: Dataset,
    train_rows: np.ndarray,
    units: np.ndarray,
    groups: np.ndarray | None,
) -> SplitAssignment:
    """Hold out val from `train_rows` and apply dataset.limit, as the settings ask.

    `labels`, `units` and `groups` have an entry for each row of the table. Rows with the same
    number in `units` stay in the same split. `units` is read only if a part is held out.
    """
    val_rows = table.find_rows("val")
    test_rows = table.find_rows("test")
    val_from = "val"
    description = ""
    if dataset.validates_on_test and len(test_rows):
        val_rows = test_rows
        val_from = "test"
        description = "; val is the test files, so the last checkpoint counts"

    fraction = _choose_val_fraction(table, dataset)
    if fraction or dataset.folds:
        if table.origins is None:
            names = (table.names if groups is None else groups)[train_rows]
            is_held_out = _hold_out_units(
                names, labels[train_rows], units[train_rows], dataset, fraction, groups is not None
            )
        else:
            is_held_out = _hold_out_by_root(table, train_rows, units, groups, dataset, fraction)

        held_out_rows = train_rows[is_held_out]
        train_rows = train_rows[~is_held_out]
        if len(val_rows) and dataset.val_fraction is None and not dataset.folds:
            # A later root has a val split, and an earlier one keeps what it held out alone.
            val_rows = np.union1d(val_rows, held_out_rows)
            description = f"; {len(held_out_rows):,} of val are held out from earlier roots"
        else:
            if not len(test_rows):
                test_rows = val_rows  # The predefined val is no longer needed for validation.
            val_rows = held_out_rows
            val_from = "train"
            description = ""
            if len(val_rows):
                description = _describe_holdout(dataset, fraction, has_groups=groups is not None)

    if dataset.limit:
        subset = _choose_subset(table.names[train_rows], labels[train_rows], dataset.limit)
        train_rows = train_rows[subset]

    rows = {"train": train_rows, "val": val_rows, "test": test_rows}
    return SplitAssignment(rows, val_from, description)


def hold_out(names: np.ndarray, labels: np.ndarray, fraction: float) -> np.ndarray:
    """Return whether each example is held out, taking this fraction of every class.

    Adding one example moves at most one other example between the splits.
    """
    is_held_out = np.zeros(len(names), bool)
    for rows in _rank_within_classes(names, labels, b"val"):
        # A class with two or more examples gets at least one in each split.
        count = min(max(1, round(fraction * len(rows))), len(rows) - 1)
        is_held_out[rows[:count]] = True
    return is_held_out


def _describe_holdout(dataset: Dataset, fraction: float, has_groups: bool) -> str:
    """Return the words for the log that say which part of train is held out."""
    part = f"fold {dataset.fold} of {dataset.folds}" if dataset.folds else f"{fraction:g}"
    if has_groups:
        return f"; val is {part} of train by group"
    return f"; val is {part} of train"


def _choose_subset(names: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Return the sorted positions of up to `count` examples, keeping the classes' proportions."""
    quantiles = np.zeros(len(names))
    for rows in _rank_within_classes(names, labels, b"limit"):
        quantiles[rows] = (np.arange(len(rows)) + 0.5) / len(rows)
    return np.sort(np.argsort(quantiles, kind="stable")[:count])


def _choose_val_fraction(table: Examples, dataset: Dataset) -> float:
    """Return dataset.val_fraction, or its default, which is 0 if the data has a validation split.

    Raise an error if dataset.fold, dataset.folds and dataset.val_fraction conflict.
    """
    if dataset.fold >= (dataset.folds or 1) or (dataset.folds and dataset.val_fraction):
        raise UserError(
            "dataset.fold must be under dataset.folds, and folds cannot be combined with "
            "dataset.val_fraction."
        )
    if dataset.val_fraction is not None:
        return dataset.val_fraction

    val_splits = ("val", "test") if dataset.validates_on_test else ("val",)
    needs_val = not len(table.find_rows(*val_splits))
    if table.origins is not None and not dataset.validates_on_test:
        needs_val = any(origin.gives_val for origin in table.origins)
    return DEFAULT_VAL_FRACTION if needs_val else 0


def _remove_overlap(
    table: Examples, train_rows: np.ndarray, links: Links, link_kind: str, dataset: Dataset
) -> np.ndarray:
    """Return the training rows that share no file, or no group, with val or test.

    The others are reported as errors, unless dataset.on_overlap=drop. If all of train overlaps,
    that is always an error, and no row is removed. `link_kind` is "file" or "group".
    """
    overlapping_rows, partners = links.find_overlap(train_rows, table.find_rows("val", "test"))
    remaining_rows = np.setdiff1d(train_rows, overlapping_rows, assume_unique=True)
    if dataset.on_overlap == "drop" and len(remaining_rows):
        return remaining_rows

    if len(remaining_rows):
        remedy = "Fix the splits, or set dataset.on_overlap=drop to leave them out of train."
    else:
        remedy = "That is all of train. Leave the other split out, as dataset.val_list=[] does."
    for row, partner in zip(overlapping_rows[:MAX_REPORTED_ERRORS], partners, strict=False):
        split = table.splits[partner]
        cause = (
            f"it shares a {link_kind} with {table.get_location(partner)}, which is in {split}. "
            f"{len(overlapping_rows):,} training example(s) overlap in this way. {remedy}"
        )
        report(table.make_error(row, cause, f"one {link_kind} in train and {split}"))
    return remaining_rows if len(remaining_rows) else train_rows


def _remove_duplicates(
    table: Examples, train_rows: np.ndarray, links: Links, file_links: Links
) -> np.ndarray:
    """Return the training rows that are not duplicates of val or test images. Warn of the others.

    If all of train consists of duplicates, an error is reported and no row is removed.
    """
    evaluation_rows = table.find_rows("val", "test")
    duplicates, originals = links.find_overlap(train_rows, evaluation_rows)

    if len(duplicates) == len(train_rows):
        rows_sharing_files, _ = file_links.find_overlap(train_rows, evaluation_rows)
        # Shared files have been reported already. Only `check` continues past that error.
        if not len(rows_sharing_files):
            cause = (
                f"it is a duplicate of {table.get_location(originals[0])}, and all the rest of "
                "train are duplicates too. "
                f"Remove the {table.splits[originals[0]]} split, and a part of "
                "train will be held out."
            )
            report(table.make_error(duplicates[0], cause, "only copies in train"))
        return train_rows

    for row, original in zip(duplicates[:MAX_DUPLICATE_WARNINGS], originals, strict=False):
        split = table.splits[original]
        cause = (
            f"it is a duplicate of {table.get_location(original)}, which is in {split}, so it "
            f"is left out of train ({len(duplicates):,} in all)."
        )
        warn(cause, kind=f"in both train and {split}", where=table.get_location(row))
    return np.setdiff1d(train_rows, duplicates, assume_unique=True)


def _hold_out_by_root(
    table: Examples,
    rows: np.ndarray,
    units: np.ndarray,
    groups: np.ndarray | None,
    dataset: Dataset,
    fraction: float,
) -> np.ndarray:
    """Return whether each of these rows of joined roots is held out, deciding root by root.

    A unit's first root decides for all of it, so adding a root moves no earlier example.
    """
    assert table.origins is not None
    root_indices, _, labels, gives_val = map(np.array, zip(*table.origins[rows], strict=True))
    names = (table.names_in_roots if groups is None else groups)[rows]
    units = units[rows]
    is_default = dataset.val_fraction is None and not (dataset.folds or dataset.validates_on_test)

    is_held_out = np.zeros(len(rows), bool)
    for root_index in np.unique(root_indices):
        is_decided = np.isin(units, units[root_indices < root_index])
        own = np.flatnonzero((root_indices == root_index) & ~is_decided)
        distinct_units = np.unique(units[own])
        chosen_units = distinct_units[:0]
        if dataset.folds and len(distinct_units) < dataset.folds:
            chosen_units = distinct_units[dataset.fold :][:1]
        elif len(distinct_units) > 1 and (gives_val[own[0]] or not is_default):
            is_chosen = _hold_out_units(
                names[own], labels[own], units[own], dataset, fraction, groups is not None
            )
            chosen_units = units[own[is_chosen]]
        is_held_out |= np.isin(units, chosen_units)
    return is_held_out


def _hold_out_units(
    names: np.ndarray,
    labels: np.ndarray,
    units: np.ndarray,
    dataset: Dataset,
    fraction: float,
    are_groups: bool,
) -> np.ndarray:
    """Return whether each example is held out. `names` are its own, or those of its group."""
    _, units = np.unique(units, return_inverse=True)
    choose = _hold_out_by_group if are_groups else _hold_out_by_name
    return choose(names, labels, units, dataset, fraction)


def _hold_out_by_name(
    names: np.ndarray, labels: np.ndarray, units: np.ndarray, dataset: Dataset, fraction: float
) -> np.ndarray:
    """Return whether each example is held out, choosing whole units by class and by name hash.

    `units` numbers each example's unit, from 0 with no gaps.
    """
    representatives = _find_representatives(names, units)
    unit_names = names[representatives]
    unit_labels = labels[representatives]
    if not dataset.folds:
        return hold_out(unit_names, unit_labels, fraction)[units]

    if len(representatives) < dataset.folds:
        raise UserError(
            f"dataset.folds={dataset.folds} needs as many examples, and there are only "
            f"{len(representatives)} that share no file and are not duplicates of each other."
        )
    ranked_units = np.concatenate(list(_rank_within_classes(unit_names, unit_labels, b"fold")))
    return np.isin(units, ranked_units[dataset.fold :: dataset.folds])


def _hold_out_by_group(
    groups: np.ndarray, labels: np.ndarray, units: np.ndarray, dataset: Dataset, fraction: float
) -> np.ndarray:
    """Return whether each example is held out, choosing whole groups and balancing the classes.

    The parts are the folds, or else train and val. Each unit in turn goes to the part that has
    the fewest examples of the unit's classes, relative to the part's intended size.
    """
    if dataset.folds:
        part_fractions = [1 / dataset.folds] * dataset.folds
        val_part = dataset.fold
    else:
        part_fractions = [1 - fraction, fraction]
        val_part = 1

    unit_sizes = np.bincount(units)
    if len(unit_sizes) < len(part_fractions):
        raise UserError(
            f"dataset.group_column finds {len(unit_sizes)} group(s), too few to divide into "
            f"{len(part_fractions)} parts."
        )
    rows_by_unit = np.split(np.argsort(units, kind="stable"), np.cumsum(unit_sizes)[:-1])

    group_names = np.frompyfunc(str, 1, 1)(groups)
    unit_names = group_names[_find_representatives(group_names, units)]
    unit_order = np.argsort(_hash_names(unit_names, b"group"))
    # Parts of equal size come out more even if the largest units are placed first.
    if len(set(part_fractions)) == 1:
        unit_order = unit_order[np.argsort(-unit_sizes[unit_order], kind="stable")]

    class_counts = np.zeros((len(part_fractions), labels.max() + 1))  # [parts, classes]
    part_by_row = np.empty(len(units), int)
    empty_parts = list(range(len(part_fractions)))
    for placed_count, unit in enumerate(unit_order):
        rows = rows_by_unit[unit]
        classes, counts = np.unique(labels[rows], return_counts=True)
        if len(unit_order) - placed_count == len(empty_parts):
            part = empty_parts[0]  # Each unit that is left must go to an empty part.
        else:
            fullness = (class_counts[:, classes] + counts / 2) @ counts / part_fractions
            part = np.lexsort((class_counts.sum(axis=1), fullness))[0]

        class_counts[part, classes] += counts
        part_by_row[rows] = part
        if part in empty_parts:
            empty_parts.remove(part)
    return part_by_row == val_part


def _find_representatives(names: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Return each unit's row whose name sorts first, which does not depend on the rows' order."""
    _, representatives = np.unique(units, return_index=True)
    if len(representatives) < len(units):
        for row in np.flatnonzero(names < names[representatives][units]).tolist():
            if names[row] < names[representatives[units[row]]]:
                representatives[units[row]] = row
    return representatives


def _rank_within_classes(
    names: np.ndarray, labels: np.ndarray, salt: bytes
) -> Iterator[np.ndarray]:
    """Yield the positions of each class's examples, ordered by a salted hash of their names."""
    order = np.lexsort((_hash_names(names, salt), labels))
    class_starts = np.flatnonzero(np.diff(labels[order])) + 1
    yield from np.split(order, class_starts)


def _hash_names(names: np.ndarray, salt: bytes) -> np.ndarray:
    """Return a salted 64-bit hash of each name, which is the same on every machine."""

    def hash_name(name: str) -> int:
        """Return a salted 64-bit hash of an example's name."""
        encoded = name.encode(errors="surrogateescape")
        return int.from_bytes(hashlib.blake2b(encoded, digest_size=8, salt=salt).digest())

    return np.fromiter(map(hash_name, names), np.uint64)
