"""Which examples of some data a run's weights have learned from, and so must not be scored on."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipelines.config import saved
from pipelines.core import UserError, log
from pipelines.data.data import Data
from pipelines.data.manifest import IMAGE, IS_READ, Manifest
from pipelines.data.splits import related
from pipelines.runs.examples_file import RunExamples, read_parents
from pipelines.runs.migration import exact_examples, examples_in_own_data
from pipelines.tracking.run_folder import RunFolder


class Usage(NamedTuple):
    """What one run did with each row of some data."""

    learned: np.ndarray
    validated: np.ndarray
    seen: np.ndarray  # learned or related to a learned example, and not validated
    is_own_data: bool


def lineage_of(run: RunFolder, data: Data) -> list[RunExamples]:
    """Return the examples of a run, and of every run that it started from through init_from."""
    own = exact_examples(run, data) or examples_in_own_data(run)
    return ([own] if own else []) + parents_of(run, data)


def parents_of(run: RunFolder, data: Data) -> list[RunExamples]:
    """Return the examples of every run that this one started from, the latest first."""
    if "parents" in run.record():
        return read_parents(run)
    # Earlier releases kept only the parent's folder, which serves for as long as it is there.
    folder = saved.read_config(run).get("init_from")
    if folder and Path(folder).resolve() != run.path.resolve():
        with suppress(UserError):
            return lineage_of(RunFolder.existing(folder), data)
    return []


def seen_by_any(runs: Sequence[RunExamples], data: Data) -> np.ndarray:
    """Return whether any of the runs learned from each row, or from one related to it."""
    seen = np.zeros(len(data.table), bool)
    for examples in runs:
        seen |= find_usage(examples, data).seen
    return seen


def without_learned(data: Data, parents: Sequence[RunExamples], parent: RunFolder) -> Data:
    """For init_from: leave out of val what the weights that a run starts with have learned."""
    if "val" not in data.splits:
        return data
    val = data.splits["val"]
    seen = seen_by_any(parents, data)[val]
    if seen.all():
        raise UserError(
            f"init_from: {parent.path} trained on all {len(val):,} of this run's val. Start from "
            "a run with the same fold and split, or from one that had other data."
        )
    if not seen.any():
        return data
    log.info("init_from: %d that it trained on, or related ones, are left out of val.", seen.sum())
    return replace(data, splits=data.splits | {"val": val[~seen]})


def find_usage(examples: RunExamples, data: Data) -> Usage:
    """Match a run's examples with the rows of any data.

    An example is known by its image's bytes. Where those are gone from the run's own data, it was
    edited in place, and is known by its name.
    """
    then, table = examples.manifest, data.table
    now = examples.manifest_now(data, np.arange(len(table)))
    old_images, images = then.hashes[:, IMAGE], now.hashes[:, IMAGE]
    is_there, is_new = np.isin(old_images, images), ~np.isin(images, old_images[examples.used])
    mostly_there = is_there[then.hashes[:, IS_READ] > 0].mean() > 0.5
    may_be_edited = ~is_there & (examples.root == str(data.root) or mostly_there)

    def rows_on(side: str) -> np.ndarray:
        is_on_side = examples.sides == side
        by_name = _among(now.names, set(then.names[is_on_side & may_be_edited])) & is_new
        return np.isin(images, old_images[is_on_side]) | by_name

    # A file that was validated on stays so, even if a copy of it was trained on.
    train, val = (then.take(examples.sides == side) for side in ("train", "val"))
    only_validated = set(_names_and_images(val)) - set(_names_and_images(train))
    learned = rows_on("train") & ~_among(_names_and_images(now), only_validated)
    validated = rows_on("val") & ~learned
    own_rows = examples.rows_in(table)
    if then.equals(now.take(own_rows), examples.used):
        learned[own_rows], validated[own_rows] = examples.sides == "train", examples.sides == "val"
    photographs = set(map(related.roboflow_original, train.names)) - {None}
    seen = learned | _related_to(learned, data)
    if photographs:  # Its own copies of them need not be in this data.
        seen |= _among(list(map(related.roboflow_original, now.names)), photographs)
    is_own_data = (learned | validated).sum() > examples.used.sum() / 2
    return Usage(learned, validated, seen & ~validated, is_own_data)


def _related_to(learned: np.ndarray, data: Data) -> np.ndarray:
    is_related, rows = np.zeros_like(learned), np.flatnonzero(learned)
    if len(rows):
        links = related.by_copy(data.table, related.by_file(data.table), data.dataset.adapted)
        if pattern := data.dataset.group_column:
            links |= related.by_group(related.groups_of(data.table, pattern, rows[:0]))
        is_related[links.shared(np.flatnonzero(~learned), rows)[0]] = True
    return is_related


def _names_and_images(manifest: Manifest) -> list[tuple[str, int]]:
    return list(zip(manifest.names, manifest.hashes[:, IMAGE].tolist(), strict=True))


def _among(values: Collection[object], chosen: Collection[object]) -> np.ndarray:
    return np.fromiter(map(chosen.__contains__, values), bool, len(values))
