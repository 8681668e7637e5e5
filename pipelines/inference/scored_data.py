"""Choosing the examples to score a run on. Val and test never include those that it trained on."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pipelines.config.grammar import get_override_key
from pipelines.core import UserError, log
from pipelines.core.names import SPLITS
from pipelines.data.data import Data
from pipelines.data.examples import Examples
from pipelines.data.opening import list_data, open_indexes
from pipelines.data.splits.holdout import SplitAssignment
from pipelines.datasets import Dataset
from pipelines.inference.trained import ScorableModel
from pipelines.runs.examples_file import RunExamples
from pipelines.runs.migration import find_or_estimate_examples, list_saved_data
from pipelines.runs.unseen import RowUsage, find_ancestor_examples, find_usage, mark_seen_rows


class ScoredData(NamedTuple):
    """One model's data, with the rows of a split that it may be scored on."""

    data: Data
    # For each row of the table, whether the model validated on it. It is None if that is unknown.
    is_validated: np.ndarray | None


def list_ensemble_data(models: Sequence[ScorableModel], split: str) -> list[ScoredData]:
    """Return each model's data. Raise UserError if their data differs, or lacks the split."""
    scored = [list_data_to_score(model, split) for model in models]
    for model, (data, _) in zip(models, scored, strict=True):
        if split not in data.splits:
            raise UserError(f"This data has no {split!r} split, only {', '.join(data.splits)}.")
        if not np.array_equal(data.table.names, scored[0].data.table.names):
            raise UserError(
                f"{models[0].path} and {model.path} have different data. Set dataset.root to score "
                "them all on the same data."
            )
    return scored


def merge_splits(
    data_by_model: Sequence[Data], split: str, only_rows: np.ndarray | None = None
) -> tuple[list[Data], np.ndarray]:
    """Return each model's data, in which the split has the rows that any model may be scored on.

    Also return which model counts for which of those, as [models, rows]. `only_rows` replaces
    that union of rows with a part of it.
    """
    rows_by_model = [data.splits[split] for data in data_by_model]
    all_rows = rows_by_model[0]
    if only_rows is not None:
        all_rows = only_rows
    elif len(rows_by_model) > 1:
        all_rows = np.unique(np.concatenate(rows_by_model))

    weights = np.array([np.isin(all_rows, rows) for rows in rows_by_model])
    if not weights.all():
        log.info("Each example is scored only by the runs that have it in their %s split.", split)

    splits = data_by_model[0].splits | {split: all_rows}
    is_tuned_on = any(data.is_used_for_tuning for data in data_by_model)
    merged = [
        replace(data, splits=splits, is_used_for_tuning=is_tuned_on) for data in data_by_model
    ]
    return merged, weights


def list_data_to_score(model: ScorableModel, split: str) -> ScoredData:
    """Return the data that the model's config names, divided for scoring on a split.

    This may be the run's own data, however it has changed, or other data. Data with only one split
    is scored whole. Examples that the run or its ancestors have seen are left out of val and test.
    """
    data = list_all_data(model)
    table = data.table
    examples = None
    if model.run:
        examples = find_or_estimate_examples(model.run, data, model.data_experiment.config)
    if examples:
        usage = find_usage(examples, data)
    else:
        all_false = np.zeros(len(table), bool)
        usage = RowUsage(all_false, all_false, all_false, is_original_data=False)

    rows = {name: table.find_rows(name) for name in SPLITS}
    if usage.is_original_data and usage.is_trained.any():
        rows["train"] = np.flatnonzero(usage.is_trained)

    val_from = "val"
    note = ""
    filled_splits = [name for name in SPLITS if len(table.find_rows(name))]
    if examples and _should_keep_original_val(model, examples, usage, table):
        if examples.val_from == "train" and not len(rows["test"]):
            rows["test"] = rows["val"]
        rows["val"] = np.flatnonzero(usage.is_validated)
        val_from = examples.val_from or "train"
        note = "; val is the run's own"
    elif data.dataset.validates_on_test and len(rows["test"]):
        rows["val"] = rows["test"]
        val_from = "test"
    elif split in ("val", "test") and len(filled_splits) == 1:
        rows[split] = table.find_rows(*filled_splits)
        if not len(rows["train"]):  # A pipeline takes its baselines and its shapes from train.
            rows["train"] = rows[split]

    candidate_rows = rows.get(split)
    if split != "train" and candidate_rows is not None and len(candidate_rows):
        rows[split] = _remove_seen_rows(candidate_rows, model, data, usage, split)
        num_left_out = len(candidate_rows) - len(rows[split])
        if num_left_out:
            note += (
                f"; {num_left_out:,} that the run trained on, or related ones, are left out of "
                f"{split}"
            )

    if examples:
        has_original_val = bool(usage.is_validated[rows.get(split, [])].any())
        is_tuned_on = has_original_val and examples.val_from != "test"
    else:
        # Without a list of the run's examples, any val may be the run's own.
        is_tuned_on = split == "val"
    data = data.with_splits(SplitAssignment(rows, val_from, note))
    is_validated = usage.is_validated if examples else None
    return ScoredData(replace(data, is_used_for_tuning=is_tuned_on), is_validated)


def _remove_seen_rows(
    rows: np.ndarray, model: ScorableModel, data: Data, usage: RowUsage, split: str
) -> np.ndarray:
    """Return the rows that the run validated on, or that it and its ancestors have not seen.

    Raise UserError if there are none.
    """
    ancestors = find_ancestor_examples(model.run, data) if model.run else []
    is_seen = usage.is_seen | mark_seen_rows(ancestors, data)
    may_be_scored = ~is_seen | usage.is_validated
    unseen_rows = rows[may_be_scored[rows]]
    if not len(unseen_rows):
        raise UserError(
            f"The run trained on all {len(rows):,} of these examples, so they cannot be its "
            f"{split} split. Name other data, or score them as split=train."
        )
    return unseen_rows


def _should_keep_original_val(
    model: ScorableModel, examples: RunExamples, usage: RowUsage, table: Examples
) -> bool:
    """Return whether val should be what the run validated on, rather than the predefined val."""
    overridden_keys = [get_override_key(override) for override in model.overrides]
    if not usage.is_original_data or "dataset.val_list" in overridden_keys:
        return False

    predefined_val = table.find_rows("val")
    if table.roots and usage.is_validated[table.find_rows("train")].any() and examples.had_val:
        return True  # Joined roots may have a val split, and also a part that is held out.
    if examples.predates_splitter and examples.val_from in ("train", "val"):
        # Today's rules may split the same files differently, which is not new validation data.
        has_trained_rows = usage.is_trained[predefined_val].any()
        lacks_original_rows = usage.is_validated[predefined_val].sum() < usage.is_validated.sum()
        if has_trained_rows or (lacks_original_rows and examples.val_from == "val"):
            return True

    has_new_val = len(predefined_val) > 0 and not examples.had_val
    return examples.val_from == "train" and not has_new_val


def list_all_data(model: ScorableModel) -> Data:
    """List the data that the model is scored on, ignoring a group column that it lacks."""
    experiment = model.data_experiment

    def list_dataset(dataset: Dataset) -> Data:
        """List one dataset's examples, with the model's image size and classes."""
        if model.run:
            return list_saved_data(model.run, experiment, dataset, model.schema)
        indexes = open_indexes(dataset, experiment.resolve_roots(dataset), experiment.loader)
        return list_data(dataset, indexes, model.schema, is_for_scoring=True)

    dataset = model.build_scored_dataset()
    if dataset.group_column:
        with suppress(UserError):  # Other data need not have the column.
            return list_dataset(dataset)
    return list_dataset(replace(dataset, group_column=None))
