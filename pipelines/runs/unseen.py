"""Finding the examples that a run's weights were trained on, to keep them out of val and test."""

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
from pipelines.runs.migration import find_exact_examples, find_examples_in_original_data
from pipelines.tracking.run_folder import RunFolder


class RowUsage(NamedTuple):
    """How one run used the rows of some data. Each array has a boolean for every row."""

    is_trained: np.ndarray
    is_validated: np.ndarray
    is_seen: np.ndarray  # trained on or related to a row that was, and not validated on
    is_original_data: bool  # whether the data has more than half of the run's examples


def find_lineage_examples(run: RunFolder, data: Data) -> list[RunExamples]:
    """Return the examples of a run, and of every run that it started from through init_from."""
    examples = find_exact_examples(run, data) or find_examples_in_original_data(run)
    ancestor_examples = find_ancestor_examples(run, data)
    return [examples, *ancestor_examples] if examples else ancestor_examples


def find_ancestor_examples(run: RunFolder, data: Data) -> list[RunExamples]:
    """Return the examples of every run that this one started from, the parent first."""
    if "parents" in run.read_record():
        return read_parents(run)

    # Earlier releases saved only the parent's path, which works for as long as that folder exists.
    parent_path = saved.read_config(run).get("init_from")
    if parent_path and Path(parent_path).resolve() != run.path.resolve():
        with suppress(UserError):
            return find_lineage_examples(RunFolder.from_existing(parent_path), data)
    return []


def mark_seen_rows(examples_by_run: Sequence[RunExamples], data: Data) -> np.ndarray:
    """Return, for each row of the data, whether any run trained on it or on a related row."""
    is_seen = np.zeros(len(data.table), bool)
    for examples in examples_by_run:
        is_seen |= find_usage(examples, data).is_seen
    return is_seen


def remove_seen_from_val(data: Data, lineage: Sequence[RunExamples], parent: RunFolder) -> Data:
    """Return the data without the val rows that the init_from run or its ancestors have seen.

    Raise UserError if no val row would be left.
    """
    if "val" not in data.splits:
        return data

    val_rows = data.splits["val"]
    is_seen = mark_seen_rows(lineage, data)[val_rows]
    if is_seen.all():
        raise UserError(
            f"init_from: {parent.path} trained on all {len(val_rows):,} of this run's validation "
            "examples. Start from a run with the same fold and split, or from one that had other "
            "data."
        )
    if not is_seen.any():
        return data

    log.info(
        "init_from: %d example(s) are left out of val, because that run trained on them or on "
        "related ones.",
        is_seen.sum(),
    )
    return replace(data, splits=data.splits | {"val": val_rows[~is_seen]})


def find_usage(examples: RunExamples, data: Data) -> RowUsage:
    """Return which rows of any data a run trained on or validated on, given the run's examples."""
    current = examples.compute_current_manifest(data, np.arange(len(data.table)))
    matches = _match_rows(examples, current, data.root)

    # A file that was validated on counts as validated, even if a duplicate of it was trained on.
    saved_train = examples.manifest.take(examples.splits == "train")
    saved_val = examples.manifest.take(examples.splits == "val")
    val_only = set(_list_names_and_hashes(saved_val)) - set(_list_names_and_hashes(saved_train))
    is_trained = matches["train"] & ~_is_in(_list_names_and_hashes(current), val_only)
    is_validated = matches["val"] & ~is_trained

    # If the run's data is unchanged, its saved splits apply row by row.
    original_rows = examples.find_rows(data.table)
    if examples.manifest.equals(current.take(original_rows), examples.is_used):
        is_trained[original_rows] = examples.splits == "train"
        is_validated[original_rows] = examples.splits == "val"

    is_seen = is_trained | _mark_related_rows(is_trained, data)
    # Roboflow exports several versions of each photograph, and the versions that the run trained
    # on need not be in this data.
    trained_photographs = {related.parse_roboflow_original(name) for name in saved_train.names}
    trained_photographs.discard(None)
    if trained_photographs:
        photographs = [related.parse_roboflow_original(name) for name in current.names]
        is_seen |= _is_in(photographs, trained_photographs)

    is_original_data = (is_trained | is_validated).sum() > examples.is_used.sum() / 2
    return RowUsage(is_trained, is_validated, is_seen & ~is_validated, is_original_data)


def _match_rows(examples: RunExamples, current: Manifest, root: Path) -> dict[str, np.ndarray]:
    """Return, for train and for val, whether each current row is an example of the run's split.

    An example is recognized by its image's bytes. If those bytes are gone from the run's own data,
    the image was edited in place, and it is recognized by its name.
    """
    original = examples.manifest
    original_hashes = original.hashes[:, IMAGE]
    current_hashes = current.hashes[:, IMAGE]
    is_still_present = np.isin(original_hashes, current_hashes)
    is_new_image = ~np.isin(current_hashes, original_hashes[examples.is_used])
    is_mostly_present = is_still_present[original.hashes[:, IS_READ] > 0].mean() > 0.5
    is_same_data = examples.root == str(root) or is_mostly_present
    may_be_edited = ~is_still_present & is_same_data

    matches = {}
    for split in ("train", "val"):
        is_in_split = examples.splits == split
        edited_names = set(original.names[is_in_split & may_be_edited])
        matches_by_name = _is_in(current.names, edited_names) & is_new_image
        matches[split] = np.isin(current_hashes, original_hashes[is_in_split]) | matches_by_name
    return matches


def _mark_related_rows(is_trained: np.ndarray, data: Data) -> np.ndarray:
    """Return whether each other row shares a file, a group or an image with a trained row."""
    is_related = np.zeros_like(is_trained)
    trained_rows = np.flatnonzero(is_trained)
    if not len(trained_rows):
        return is_related

    links = related.link_duplicates(
        data.table, related.link_by_file(data.table), data.dataset.loading_parts
    )
    group_column = data.dataset.group_column
    if group_column:
        no_rows = trained_rows[:0]  # No row is required to have a group.
        links |= related.link_by_group(related.find_groups(data.table, group_column, no_rows))
    related_rows = links.find_overlap(np.flatnonzero(~is_trained), trained_rows)[0]
    is_related[related_rows] = True
    return is_related


def _list_names_and_hashes(manifest: Manifest) -> list[tuple[str, int]]:
    """Return each example's name together with the hash of its image."""
    return list(zip(manifest.names, manifest.hashes[:, IMAGE].tolist(), strict=True))


def _is_in(values: Collection[object], members: Collection[object]) -> np.ndarray:
    """Return whether each value is in `members`, like `np.isin` but for any Python objects."""
    return np.fromiter(map(members.__contains__, values), bool, len(values))
