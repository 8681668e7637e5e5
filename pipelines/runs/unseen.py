"""Which examples of some data a trained run may be scored on: never those that it learned from."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pipelines.config.grammar import key_of
from pipelines.core import UserError, log
from pipelines.datasets import related
from pipelines.datasets.data import Data, list_data
from pipelines.datasets.manifest import IMAGE, IS_READ, Manifest
from pipelines.datasets.splits import Division
from pipelines.runs.examples_file import RunExamples
from pipelines.runs.migration import exact_examples, examples_of
from pipelines.runs.trained import TrainedModel
from pipelines.tracking.run_folder import RunFolder


def data_for_all(models: Sequence[TrainedModel], split: str) -> tuple[list[Data], list[np.ndarray]]:
    """Each run's data, whose split has the rows that any may be scored on; and each run's own."""
    found = [data_to_score(each, split) for each in models]
    for model, data in zip(models, found, strict=True):
        if split not in data.splits:
            raise UserError(f"This data has no {split!r} split, only {', '.join(data.splits)}.")
        if not np.array_equal(data.table.names, found[0].table.names):
            both = f"{models[0].run.path} and {model.run.path}"
            raise UserError(f"{both} have different data. Name one for all with dataset.root.")
    own = [data.splits[split] for data in found]
    splits = found[0].splits | {split: np.unique(np.concatenate(own)) if own[1:] else own[0]}
    if any(len(rows) < len(splits[split]) for rows in own):
        log.info("Each example is scored by the runs in whose %s it is.", split)
    is_tuned_on = any(data.is_tuned_on for data in found)
    return [replace(data, splits=splits, is_tuned_on=is_tuned_on) for data in found], own


def data_to_score(trained: TrainedModel, split: str) -> Data:
    """The run's own data, however it has changed, or other data. A lone split is scored whole."""
    data = _listed(trained)
    table, then = data.table, examples_of(trained.run, data, trained.experiment.config)
    rows = {name: table.rows_of(name) for name in ("train", "val", "test")}
    none = np.zeros(len(table), bool)
    learned, validated, is_own = _matched(then, data) if then else (none, none, False)
    how, val_from = "", "val"
    if is_own and learned.any():
        rows["train"] = np.flatnonzero(learned)
    has_new_val = len(rows["val"]) and not (then and then.had_val)
    has_new_val = has_new_val or "dataset.val_list" in map(key_of, trained.overrides)
    if then and is_own and then.val_from == "train" and not has_new_val:
        rows["test"] = rows["test"] if len(rows["test"]) else rows["val"]
        rows["val"], val_from, how = np.flatnonzero(validated), "train", "; val is the run's own"
    elif data.dataset.validates_on_test and len(rows["test"]):
        rows["val"], val_from = rows["test"], "test"
    elif split in ("val", "test") and len(table.rows_of("train")) == len(table):
        rows[split] = table.rows_of("train")
    if split != "train" and len(asked := rows.get(split, ())):
        seen = (learned | _related_to(learned, data)) & ~validated
        rows[split] = asked[~seen[asked]]
        if not len(rows[split]):
            raise UserError(
                f"The run trained on all {len(asked):,} of these examples, so they cannot be its "
                f"{split}. Name other data, or score them as split=train."
            )
        if left_out := len(asked) - len(rows[split]):
            how += f"; {left_out:,} that it trained on, or related ones, are left out of {split}"
    is_same = split == "val"  # without a list of the run's examples, any val may be its own
    if then:
        is_same = then.val_from != "test" and bool(validated[rows.get(split, [])].any())
    return replace(data.divided(Division(rows, val_from, how)), is_tuned_on=is_same)


def without_learned(data: Data, earlier: RunFolder) -> Data:
    """For init_from: the weights that a run starts with must not have learned its val."""
    if "val" not in data.splits or not (then := exact_examples(earlier, data)):
        return data
    (learned, validated, _), val = _matched(then, data), data.splits["val"]
    seen = ((learned | _related_to(learned, data)) & ~validated)[val]
    if seen.all():
        raise UserError(
            f"init_from: {earlier.path} trained on all {len(val):,} of this run's val. Start from "
            "a run with the same fold and split, or from one that had other data."
        )
    if not seen.any():
        return data
    log.info("init_from: %d that it trained on, or related ones, are left out of val.", seen.sum())
    return replace(data, splits=data.splits | {"val": val[~seen]})


def _listed(trained: TrainedModel) -> Data:
    dataset = trained.experiment.dataset_to_load()
    root = trained.experiment.root(dataset)
    if dataset.group_column:
        with suppress(UserError):  # other data need not have the column
            return list_data(dataset, root, trained.schema)
    return list_data(replace(dataset, group_column=None), root, trained.schema)


def _matched(then: RunExamples, data: Data) -> tuple[np.ndarray, np.ndarray, bool]:
    """Whether the run trained on each row, and validated on it; and whether this is its data.

    An example is known by its image's bytes. Where those are gone from the run's own data, it was
    edited in place, and is known by its name.
    """
    old, table = then.manifest, data.table
    now = then.manifest_now(data, np.arange(len(table)))
    before, images = old.hashes[:, IMAGE], now.hashes[:, IMAGE]
    is_there, is_new = np.isin(before, images), ~np.isin(images, before[then.used])
    is_own = then.root == str(data.root) or is_there[old.hashes[:, IS_READ] > 0].mean() > 0.5

    def found(side: str) -> np.ndarray:
        own = then.sides == side
        by_name = _among(now.names, set(old.names[own & ~is_there & is_own])) & is_new
        return np.isin(images, before[own]) | by_name

    # A file that was validated on stays so, even if a copy of it was trained on.
    exact = {*_pairs(old.take(then.sides == "val"))} - {*_pairs(old.take(then.sides == "train"))}
    learned = found("train") & ~_among(_pairs(now), exact)
    validated = found("val") & ~learned
    if old.equals(now.take(then.rows_in(table)), then.used):
        for side, mask in (("train", learned), ("val", validated)):
            mask[then.rows_in(table)] = then.sides == side
    return learned, validated, (learned | validated).sum() > then.used.sum() / 2


def _related_to(learned: np.ndarray, data: Data) -> np.ndarray:
    found, rows = np.zeros_like(learned), np.flatnonzero(learned)
    if len(rows):
        links = related.by_file(data.table)
        if pattern := data.dataset.group_column:
            links |= related.by_group(related.groups_of(data.table, pattern, rows[:0]))
        found[links.shared(np.flatnonzero(~learned), rows)[0]] = True
    return found


def _pairs(manifest: Manifest) -> list[tuple[str, int]]:
    return list(zip(manifest.names, manifest.hashes[:, IMAGE].tolist(), strict=True))


def _among(values: Collection[object], chosen: Collection[object]) -> np.ndarray:
    return np.fromiter(map(chosen.__contains__, values), bool, len(values))
