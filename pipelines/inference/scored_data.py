"""The examples on which a trained run is scored: never those that its weights learned from."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pipelines.config.grammar import key_of
from pipelines.core import UserError, log
from pipelines.core.names import SPLITS
from pipelines.data.data import Data
from pipelines.data.splits.holdout import Division
from pipelines.inference.trained import TrainedModel
from pipelines.runs.examples_file import RunExamples
from pipelines.runs.migration import examples_of, list_saved_data
from pipelines.runs.unseen import Usage, find_usage, parents_of, seen_by_any


def data_for_all(models: Sequence[TrainedModel], split: str) -> tuple[list[Data], list[np.ndarray]]:
    """Return each run's data, whose split has the rows that any may score, and each run's rows."""
    all_data = [data_to_score(model, split) for model in models]
    for model, data in zip(models, all_data, strict=True):
        if split not in data.splits:
            raise UserError(f"This data has no {split!r} split, only {', '.join(data.splits)}.")
        if not np.array_equal(data.table.names, all_data[0].table.names):
            both = f"{models[0].run.path} and {model.run.path}"
            raise UserError(f"{both} have different data. Name one for all with dataset.root.")
    own_rows = [data.splits[split] for data in all_data]
    all_rows = np.unique(np.concatenate(own_rows)) if len(models) > 1 else own_rows[0]
    if any(len(rows) < len(all_rows) for rows in own_rows):
        log.info("Each example is scored by the runs in whose %s it is.", split)
    splits = all_data[0].splits | {split: all_rows}
    is_tuned_on = any(data.is_tuned_on for data in all_data)
    return [replace(data, splits=splits, is_tuned_on=is_tuned_on) for data in all_data], own_rows


def data_to_score(trained: TrainedModel, split: str) -> Data:
    """Return the run's own data, however it has changed, or other data.

    Data with only one split is scored whole.
    """
    data = _list_data(trained)
    table, examples = data.table, examples_of(trained.run, data, trained.experiment.config)
    none = np.zeros(len(table), bool)
    usage = find_usage(examples, data) if examples else Usage(none, none, none, False)
    rows = {name: table.rows_of(name) for name in SPLITS}
    has_one_split = not len(table.rows_of("val", "test"))
    how, val_from = "", "val"
    if usage.is_own_data and usage.learned.any():
        rows["train"] = np.flatnonzero(usage.learned)
    if examples and _keeps_own_val(trained, examples, usage, rows["val"]):
        if examples.val_from == "train" and not len(rows["test"]):
            rows["test"] = rows["val"]
        rows["val"] = np.flatnonzero(usage.validated)
        val_from, how = examples.val_from or "train", "; val is the run's own"
    elif data.dataset.validates_on_test and len(rows["test"]):
        rows["val"], val_from = rows["test"], "test"
    elif split in ("val", "test") and has_one_split:
        rows[split] = table.rows_of("train")
    if split != "train" and len(asked := rows.get(split, ())):
        seen = usage.seen | seen_by_any(parents_of(trained.run, data), data)
        rows[split] = asked[(~seen | usage.validated)[asked]]
        if not len(rows[split]):
            raise UserError(
                f"The run trained on all {len(asked):,} of these examples, so they cannot be its "
                f"{split}. Name other data, or score them as split=train."
            )
        if left_out := len(asked) - len(rows[split]):
            how += f"; {left_out:,} that it trained on, or related ones, are left out of {split}"
    is_tuned_on = split == "val"  # Without a list of the run's examples, any val may be its own.
    if examples:
        has_own_val = bool(usage.validated[rows.get(split, [])].any())
        is_tuned_on = has_own_val and examples.val_from != "test"
    return replace(data.divided(Division(rows, val_from, how)), is_tuned_on=is_tuned_on)


def _keeps_own_val(
    trained: TrainedModel, examples: RunExamples, usage: Usage, stated_val: np.ndarray
) -> bool:
    """Return whether val is what the run validated on, rather than what the data now states."""
    if not usage.is_own_data or "dataset.val_list" in map(key_of, trained.overrides):
        return False
    if examples.predates_splitter and examples.val_from in ("train", "val"):
        # Today's rules may read the same files otherwise, which is not new validation data.
        lacks_own = usage.validated[stated_val].sum() < usage.validated.sum()
        if usage.learned[stated_val].any() or (lacks_own and examples.val_from == "val"):
            return True
    has_new_val = len(stated_val) > 0 and not examples.had_val
    return examples.val_from == "train" and not has_new_val


def _list_data(trained: TrainedModel) -> Data:
    experiment, dataset = trained.experiment, trained.experiment.dataset()
    if dataset.group_column:
        with suppress(UserError):  # Other data need not have the column.
            return list_saved_data(trained.run, experiment, dataset)
    return list_saved_data(trained.run, experiment, replace(dataset, group_column=None))
