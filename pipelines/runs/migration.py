"""Recovering the examples of runs that earlier releases saved.

A run of format 1 kept only one fingerprint of all its data. A run of format 2 lists its examples,
but was split by different rules than today's.
"""

import csv
import math
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from pipelines.config import Config, saved
from pipelines.core import Schema
from pipelines.core.errors import UserError, catch_data_error, warn_once
from pipelines.core.settings import DEFAULT_VAL_FRACTION
from pipelines.data.annotations.mask_counting import TILE_MARK
from pipelines.data.annotations.masks import MaskFiles
from pipelines.data.data import Data
from pipelines.data.examples import REDUCED, repeat_values
from pipelines.data.manifest import get_size_or_zero, read_blocks
from pipelines.data.opening import list_data, open_indexes
from pipelines.data.source import to_source
from pipelines.data.splits import related
from pipelines.data.splits.holdout import SplitAssignment, hold_out_and_limit
from pipelines.datasets import Dataset, Degraded, ImageMasks, ImageTable
from pipelines.io import storage
from pipelines.io.spreadsheet import escape_cell
from pipelines.runs.examples_file import RunExamples
from pipelines.runs.experiment import Experiment
from pipelines.tracking.run_folder import RunFolder

# Format 1 fingerprints depend on these three numbers.
FINGERPRINT_BLOCK_BYTES = 1 << 16
FINGERPRINT_MAX_FILES = 20_000
FINGERPRINT_MAX_BYTES = 1 << 30

FULL_SCALE_DECODING_WARNING = (
    "This run validated on photographs that were decoded at a smaller scale, and now they are "
    "decoded at full size. Its pixels, and so its scores, may differ a little."
)


@dataclass(frozen=True)
class SavedNames(Container[str]):
    """The names of the images that a saved run may have used."""

    names: set[str] | None  # None if the run kept no list, and so may have used any image

    def __contains__(self, name: object) -> bool:
        """Return whether the saved run had an example of this name, or has no list of names."""
        return self.names is None or escape_cell(name) in self.names


def list_saved_data(
    run: RunFolder, experiment: Experiment, dataset: Dataset, scoring_schema: Schema | None = None
) -> Data:
    """List a dataset's examples with a saved run's image size and classes.

    Examples that an old run used are kept, even if today's rules would drop them. With the
    `scoring_schema` of a model that is to be scored, the data may have other classes and splits.
    """
    metadata = run.read_record().get("data")
    saved_names = None
    if metadata is None:
        saved_names = SavedNames(None)
    elif metadata.get("predates_splitter", True):
        names = RunExamples.read(run).manifest.names
        scene_names = (name.rpartition(TILE_MARK)[0] for name in names)
        saved_names = SavedNames({*names, *scene_names})

    return list_data(
        dataset,
        open_indexes(dataset, experiment.resolve_roots(dataset), experiment.loader),
        scoring_schema or run.read_schema(),
        find_crop=experiment.find_crop,
        saved_names=saved_names,
        is_for_scoring=scoring_schema is not None,
    )


def find_examples_in_original_data(run: RunFolder) -> RunExamples | None:
    """Return a run's examples from the data its config names, or None if that data is gone."""
    with suppress(UserError, OSError):
        original = Experiment(saved.read_config(run))
        return find_exact_examples(run, list_saved_data(run, original, original.build_dataset()))
    return None


def find_or_estimate_examples(run: RunFolder, data: Data, config: Config) -> RunExamples | None:
    """Return a run's examples, estimating them if it is of format 1 and its data has changed.

    `data` is what `config` lists. Return None for a format 1 run that is unrelated to `data`.
    """
    if "data" not in run.read_record() and _decodes_at_reduced_scale(data):
        warn_once("%s: %s", run.path, FULL_SCALE_DECODING_WARNING)
    if examples := find_exact_examples(run, data):
        return examples

    original = Experiment(saved.read_config(run))
    original_dataset = original.build_dataset()
    has_same_settings = original.config["dataset"] == config["dataset"]
    if not has_same_settings and (examples := find_examples_in_original_data(run)):
        return examples

    original_root = None
    with suppress(UserError, OSError):
        [original_root] = (
            [data.root] if has_same_settings else original.resolve_roots(original_dataset).values()
        )
    return _estimate_examples(run, data, original_dataset, original_root == data.root)


def find_exact_examples(run: RunFolder, data: Data) -> RunExamples | None:
    """Return a run's saved examples, or rebuild those of a format 1 run from `data`.

    Return None if the run is of format 1 and `data` does not match its fingerprint.
    """
    record = run.read_record()
    if "data" in record:
        return RunExamples.read(run)

    dataset = Experiment(saved.read_config(run)).build_dataset()
    # The old release may have missed the lists, folders or file names that define splits today.
    unsplit_table = replace(data.table, splits=repeat_values(["train"], [len(data.table)]))
    for candidate in (data, replace(data, table=unsplit_table)):
        with suppress(UserError):
            for assignment in _propose_format_1_assignments(candidate, dataset):
                if _compute_format_1_fingerprint(data, assignment) == record["fingerprint"]:
                    return RunExamples.from_data(candidate, assignment, predates_splitter=True)
    return None


def _decodes_at_reduced_scale(data: Data) -> bool:
    """Return whether any of about 20 evenly spaced examples is decoded at a smaller scale."""
    if not data.geometry.reducible_resize:
        return False
    num_rows = len(data.table)
    for row in range(0, num_rows, num_rows // 20 + 1):
        example = catch_data_error(data.load, row)
        if isinstance(example, dict) and REDUCED in example:
            return True
    return False


def _estimate_examples(
    run: RunFolder, data: Data, original_dataset: Dataset, has_same_root: bool
) -> RunExamples | None:
    """Estimate a format 1 run's examples in data that has changed, from the run's CSV files.

    Every example that those files do not show as val may have been trained on. Return None if the
    data has another root and at most half of the run's validation examples.
    """
    table = data.table
    validated_names = _read_validated_names(run)
    names = table.columns.get("path", table.names)
    is_val = np.array([escape_cell(name) in validated_names for name in names], bool)
    if not has_same_root and 2 * len(set(names[is_val])) <= len(validated_names):
        return None

    ungrouped = replace(original_dataset, group_column=None)
    val_from: str | None = "train"
    if not original_dataset.folds:
        val_from = next(_propose_format_1_assignments(data, ungrouped)).val_from
    if not validated_names and val_from != "train":
        is_val = table.splits == val_from
    rows = {"train": np.flatnonzero(~is_val), "val": np.flatnonzero(is_val)}
    return RunExamples.from_data(data, SplitAssignment(rows, val_from, ""), predates_splitter=True)


def _propose_format_1_assignments(data: Data, dataset: Dataset) -> Iterator[SplitAssignment]:
    """Yield each way in which a format 1 release may have divided the data into train and val.

    That release separated rows that share a file, and treated each spelling of a group's name as a
    different group.
    """
    table = data.table
    train_rows = table.find_rows("train")
    units = np.arange(len(table))  # Rows with the same unit are held out together.
    groups = None
    if dataset.group_column:
        groups = related.find_groups(table, dataset.group_column, train_rows)
        group_ids: dict[str, int] = {}
        units = np.array([group_ids.setdefault(str(group), len(group_ids)) for group in groups])
    yield hold_out_and_limit(table, data.labels, dataset, train_rows, units, groups)

    # That release knew fewer names for val, so it may have held out a part of train instead.
    if dataset.val_fraction is None and not dataset.folds:
        dataset = replace(dataset, val_fraction=DEFAULT_VAL_FRACTION)
        yield hold_out_and_limit(table, data.labels, dataset, train_rows, units, groups)


def _read_validated_names(run: RunFolder) -> set[str]:
    """Return the paths in the run's mistakes.csv or predictions.csv, if either can be read."""
    for file_name in ("mistakes.csv", "predictions.csv"):
        with suppress(OSError, KeyError, ValueError, csv.Error):
            lines = (run.path / file_name).read_text(encoding="utf-8").splitlines(keepends=True)
            return {row["path"] for row in csv.DictReader(lines)}
    return set()


def _compute_format_1_fingerprint(data: Data, assignment: SplitAssignment) -> str:
    """Return the hash of classes, labels and files that a format 1 release saved for this data."""
    table = data.table
    dataset = data.dataset
    table_source = to_source(table, data.reader, data.images)
    is_embedded = isinstance(dataset, ImageTable) and bool(table.containers)
    label_digests = []
    paths: dict[str, None] = {}  # an ordered set
    for split in ("train", "val"):
        rows = assignment.rows[split]
        if not len(rows):
            continue

        row_keys = []
        for row in rows.tolist():
            source, index = table_source, row
            if table.sources and table.records is not None:
                source, index = table.sources[table.splits[row]], int(table.records[row])
            paths |= dict.fromkeys(map(str, source.files(index)))
            row_keys.append(
                b"%d" % table.get_record_index(row) if is_embedded else source.given(index)
            )
        if isinstance(dataset, ImageMasks) and isinstance(table.annotations, MaskFiles):
            row_keys = [_encode_format_1_mask_settings(dataset, table.annotations)] * len(rows)
        if split == "val" and isinstance(dataset, Degraded):
            row_keys = [b"degraded"] * len(rows)
        label_digests.append(
            storage.compute_digest([*_list_numeric_columns(data, rows), *row_keys])
        )

    sizes = [get_size_or_zero(path) for path in paths]
    content_digest = _hash_sampled_blocks(list(paths), sizes)
    return storage.compute_digest([data.schema.classes, label_digests, sizes, content_digest])


def _list_numeric_columns(data: Data, rows: np.ndarray) -> list[list[float]]:
    """Return these rows of each numeric column, in the precision that format 1 kept them in."""
    was_float32 = isinstance(data.dataset, ImageTable) and data.dataset.label_field == "value"
    columns = []
    for column in data.table.columns.values():
        if column.dtype.kind in "iuf":
            values = column[rows].astype(np.float32) if was_float32 else column[rows]
            columns.append(values.tolist())
    return columns


def _hash_sampled_blocks(paths: list[str], sizes: list[int]) -> str:
    """Return a hash of evenly spaced blocks of evenly spaced files, as format 1 computed it."""
    file_step = math.ceil(len(paths) / FINGERPRINT_MAX_FILES) or 1
    sampled_files = list(zip(paths, sizes, strict=True))[::file_step]
    total_bytes = sum(size for _, size in sampled_files)
    stride = FINGERPRINT_BLOCK_BYTES * max(1, math.ceil(total_bytes / FINGERPRINT_MAX_BYTES))
    return storage.compute_digest(
        block
        for path, size in sampled_files
        for block in read_blocks(path, FINGERPRINT_BLOCK_BYTES, stride, size)
    )


def _encode_format_1_mask_settings(dataset: ImageMasks, masks: MaskFiles) -> bytes:
    """Return the text that format 1 hashed to describe how mask values map to classes."""
    ids = masks.ids
    assert ids is not None
    threshold = None
    if ids.threshold:
        threshold = ids.threshold
    elif ids.is_black_and_white:
        threshold = 255

    class_by_colour = {
        colour: ids.slots.get(mask_id, mask_id) for colour, mask_id in masks.colours.items()
    }
    ids_text = (
        f"MaskIds(names={list(ids.names)}, ignore_index={dataset.ignore_index}, "
        f"threshold={threshold}, is_asked_for={bool(ids.threshold)})"
    )
    return f"({ids_text}, {class_by_colour})".encode()
