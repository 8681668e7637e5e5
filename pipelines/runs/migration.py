"""Finding the examples of runs that earlier releases saved.

A run of format 1 kept only one fingerprint of all its data. One of format 2 lists its examples,
but was split by other rules than today's.
"""

import csv
import math
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from pipelines.config import Config, saved
from pipelines.core.errors import UserError, caught, warn_once
from pipelines.core.settings import DEFAULT_VAL_FRACTION
from pipelines.data.annotations.mask_counting import TILE_MARK
from pipelines.data.annotations.masks import MaskFiles
from pipelines.data.data import Data
from pipelines.data.examples import REDUCED, repeated
from pipelines.data.manifest import blocks_of, size_or_zero
from pipelines.data.opening import list_data, open_index
from pipelines.data.source import to_source
from pipelines.data.splits import related
from pipelines.data.splits.holdout import Division, cut
from pipelines.datasets import Dataset, Degraded, ImageMasks, ImageTable
from pipelines.io import storage
from pipelines.io.spreadsheet import inert
from pipelines.runs.examples_file import RunExamples
from pipelines.runs.experiment import Experiment
from pipelines.tracking.run_folder import RunFolder

BLOCK = 1 << 16
DECODED_WHOLE = (
    "This run validated on photographs that were decoded at a smaller scale, and now they are "
    "whole. Its pixels, and so its scores, may differ a little."
)


@dataclass(frozen=True)
class SavedNames(Container[str]):
    """The images that a saved run may have used. With no list of them, that is any image."""

    names: set[str] | None

    def __contains__(self, name: object) -> bool:
        return self.names is None or inert(name) in self.names


def list_saved_data(run: RunFolder, experiment: Experiment, dataset: Dataset) -> Data:
    """List data with a run's size and classes, and with its examples that today's rules drop."""
    about, saved_names = run.record().get("data"), None
    if about is None:
        saved_names = SavedNames(None)
    elif about.get("predates_splitter", True):
        names = RunExamples.read(run).manifest.names
        saved_names = SavedNames({*names, *(name.rpartition(TILE_MARK)[0] for name in names)})
    return list_data(
        dataset,
        open_index(dataset, experiment.root(dataset), experiment.loader),
        run.schema(),
        has_relative_crop=experiment.has_relative_crop(dataset),
        saved_names=saved_names,
    )


def examples_in_own_data(run: RunFolder) -> RunExamples | None:
    """Return a run's examples, from the data that its config names if that is still there."""
    with suppress(UserError, OSError):
        first = Experiment(saved.read_config(run))
        return exact_examples(run, list_saved_data(run, first, first.dataset()))
    return None


def examples_of(run: RunFolder, data: Data, config: Config) -> RunExamples | None:
    """None if the run is old, and `data`, which `config` gave, has nothing to do with it."""
    if "data" not in run.record() and data.geometry.reducible_resize:
        examples = (
            caught(data.load, row) for row in range(len(data.table))[:: len(data.table) // 20 + 1]
        )
        if any(isinstance(each, dict) and REDUCED in each for each in examples):
            warn_once("%s: %s", run.path, DECODED_WHOLE)
    if exact := exact_examples(run, data):
        return exact
    first = Experiment(saved.read_config(run))
    dataset, root = first.dataset(), None
    is_same = first.config["dataset"] == config["dataset"]
    if not is_same and (exact := examples_in_own_data(run)):
        return exact
    with suppress(UserError, OSError):
        root = data.root if is_same else first.root(dataset)
    # The data has changed. All that the run's tables do not show as val may have been trained on.
    table, validated = data.table, _validated_names(run)
    names = table.columns.get("path", table.names)
    is_val = np.array([inert(name) in validated for name in names], bool)
    if root != data.root and 2 * len(set(names[is_val])) <= len(validated):
        return None
    plain = replace(dataset, group_column=None)
    val_from = "train" if dataset.folds else next(_divisions(data, plain)).val_from
    if not validated and val_from != "train":
        is_val = table.splits == val_from
    rows = {"train": np.flatnonzero(~is_val), "val": np.flatnonzero(is_val)}
    return RunExamples.of(data, Division(rows, val_from, ""), predates_splitter=True)


def exact_examples(run: RunFolder, data: Data) -> RunExamples | None:
    """None if the run is old, and this is not the data that it began with."""
    if "data" in (record := run.record()):
        return RunExamples.read(run)
    dataset = Experiment(saved.read_config(run)).dataset()
    # It may also have missed the lists, folders or file names that state splits today.
    unsplit = replace(data.table, splits=repeated(["train"], [len(data.table)]))
    for candidate in (data, replace(data, table=unsplit)):
        with suppress(UserError):
            for division in _divisions(candidate, dataset):
                if _fingerprint(data, division) == record["fingerprint"]:
                    return RunExamples.of(candidate, division, predates_splitter=True)
    return None


def _divisions(data: Data, dataset: Dataset) -> Iterator[Division]:
    """It split rows that share a file, and took each spelling for a group of its own."""
    table, train = data.table, data.table.rows_of("train")
    units, groups = np.arange(len(table)), None
    if dataset.group_column:
        groups, numbers = related.groups_of(table, dataset.group_column, train), dict[str, int]()
        units = np.array([numbers.setdefault(str(group), len(numbers)) for group in groups])
    yield cut(table, data.labels, dataset, train, units, groups)
    if dataset.val_fraction is None and not dataset.folds:  # it knew fewer names for val
        dataset = replace(dataset, val_fraction=DEFAULT_VAL_FRACTION)
        yield cut(table, data.labels, dataset, train, units, groups)


def _validated_names(run: RunFolder) -> set[str]:
    for name in ("mistakes.csv", "predictions.csv"):
        with suppress(OSError, KeyError, ValueError, csv.Error):
            lines = (run.path / name).read_text(encoding="utf-8").splitlines(keepends=True)
            return {row["path"] for row in csv.DictReader(lines)}
    return set()


def _fingerprint(data: Data, division: Division) -> str:
    table, labels, read = data.table, [], dict[str, None]()
    whole = to_source(table, data.reader, data.images)
    for split in (split for split in ("train", "val") if len(division.rows[split])):
        rows, given = division.rows[split], []
        for row in rows.tolist():
            source, number = whole, row
            if table.sources and table.records is not None:
                source, number = table.sources[table.splits[row]], int(table.records[row])
            read |= dict.fromkeys(map(str, source.files(number)))
            is_embedded = isinstance(data.dataset, ImageTable) and table.containers
            given.append(b"%d" % table.record(row) if is_embedded else source.given(number))
        if isinstance(data.dataset, ImageMasks) and isinstance(table.annotations, MaskFiles):
            given = [_meaning_of_masks(data.dataset, table.annotations)] * len(rows)
        if split == "val" and isinstance(data.dataset, Degraded):
            given = [b"degraded"] * len(rows)
        numbers = (own[rows] for own in table.columns.values() if own.dtype.kind in "iuf")
        is_narrow = isinstance(data.dataset, ImageTable) and data.dataset.label_field == "value"
        columns = ((own.astype(np.float32) if is_narrow else own).tolist() for own in numbers)
        labels.append(storage.digest([*columns, *given]))
    sizes = list(map(size_or_zero, read))
    sampled = list(zip(read, sizes, strict=True))[:: math.ceil(len(read) / 20_000) or 1]
    stride = BLOCK * max(1, math.ceil(sum(size for _, size in sampled) / (1 << 30)))
    blocks = (block for path, size in sampled for block in blocks_of(path, BLOCK, stride, size))
    return storage.digest([data.schema.classes, labels, sizes, storage.digest(blocks)])


def _meaning_of_masks(dataset: ImageMasks, masks: MaskFiles) -> bytes:
    ids, colours = masks.ids, masks.colours
    assert ids is not None
    threshold = ids.threshold or (255 if ids.is_black_and_white else None)
    settings = f"threshold={threshold}, is_asked_for={bool(ids.threshold)}"
    slots = {colour: ids.slots.get(at, at) for colour, at in colours.items()}
    own = f"MaskIds(names={list(ids.names)}, ignore_index={dataset.ignore_index}, {settings})"
    return f"({own}, {slots})".encode()
