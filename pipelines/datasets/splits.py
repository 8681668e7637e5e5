"""Opening a dataset: its splits, with one class map, and the schema of its batches."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pipelines.core.errors import UserError, warn
from pipelines.core.fields import FieldSpec, Kind
from pipelines.core.schema import Schema, Size
from pipelines.datasets.base import Dataset
from pipelines.datasets.classes import (
    UNKNOWN,
    ordered_classes,
    require_same_ids,
    warn_of_lookalikes,
    with_entries,
    with_slots,
)
from pipelines.datasets.source import Source, first_readable, size_of
from pipelines.datasets.subsets import fold_out, hold_out, limited, with_groups
from pipelines.datasets.validation import validated
from pipelines.transforms.framing import Frame

DEFAULT_VAL_FRACTION = 0.1


@dataclass(frozen=True, kw_only=True)
class Data:
    dataset: Dataset
    root: Path
    splits: dict[str, Source]
    frame: Frame | None
    schema: Schema

    def frame_of(self, split: str) -> Frame | None:
        choose = self.dataset.training_frame if split == "train" else self.dataset.evaluation_frame
        return self.frame and choose(self.frame)

    @property
    def val_is_test(self) -> bool:
        return "val" in self.splits and self.splits["val"] is self.splits.get("test")


def open_data(
    dataset: Dataset, root: Path, trained: Schema | None = None, inherited: Sequence[str] = ()
) -> Data:
    """`trained` holds the data to a run's size and classes; `inherited` classes come first."""
    splits = dataset.read(root)
    if splits["train"].count == 0:
        raise UserError(f"{root} has no training examples.")
    schema = _declared_schema(dataset, splits["train"])
    splits = {name: validated(source, schema) for name, source in splits.items()}
    train, field = splits["train"], schema.class_field

    classes: Sequence[str] = ()
    if field:
        if trained:
            classes = trained.classes
        else:
            labels = itertools.chain(*(source.columns[field] for source in splits.values()))
            found = dataset.declared_classes(root) or train.classes.get(field)
            found = found or ordered_classes(labels, dataset.num_classes)
            classes = list(dict.fromkeys([*inherited, *found]))
        splits = {name: with_slots(source, field, classes) for name, source in splits.items()}
    for name in schema.named(Kind.VALUE):
        if trained and name in train.classes:
            wanted, may_lack = trained.fields[name].classes, name == "tags"
            splits = {k: with_entries(v, name, wanted, may_lack) for k, v in splits.items()}
            schema = replace(schema, specs=schema.specs | {name: trained.specs[name]})
    for name in (name for name in schema.images if schema.fields[name].holds_ids):
        if trained:
            require_same_ids(schema.fields[name].classes, trained.fields[name].classes)
    splits = _arranged(dataset, splits, field)
    evaluated = {id(v): dataset.for_evaluation(v) for k, v in splits.items() if k != "train"}
    splits = {k: v if k == "train" else evaluated[id(v)] for k, v in splits.items()}

    def first_size() -> Size:
        if trained:
            return trained.fixed_size
        return size_of(first_readable(train.count, train.get), schema)

    frame = dataset.frame(first_size)
    slots = splits["train"].columns[field] if field else np.zeros(0, int)
    schema = replace(
        schema,
        size=frame.size if frame else None,
        classes=tuple(classes),
        spare_classes=max(0, (dataset.num_classes or 0) - len(classes)) if field else 0,
        class_counts=tuple(np.bincount(slots[slots != UNKNOWN], minlength=len(classes)).tolist()),
    )
    for names in () if trained else {tuple(classes), *map(tuple, train.classes.values())}:
        warn_of_lookalikes(names, root)
    if field and not trained:
        _warn_of_unlearned_classes(splits, field, schema, root)
    return Data(
        dataset=dataset, root=root, splits=splits, frame=frame, schema=dataset.update_schema(schema)
    )


def _warn_of_unlearned_classes(
    splits: dict[str, Source], field: str, schema: Schema, root: Path
) -> None:
    asked = {
        slot for source in splits.values() for slot in np.unique(source.columns[field]).tolist()
    }
    absent = [
        name
        for slot, name in enumerate(schema.classes)
        if slot in asked and not schema.class_counts[slot]
    ]
    if absent:
        cause = f"train has no example of {', '.join(absent[:10])}, which val or test has."
        warn(f"{cause} Add some, or remove the class.", kind="absent class", where=root)


def _declared_schema(dataset: Dataset, train: Source) -> Schema:
    """Classes are optional: a flat folder has none."""
    specs = {name: spec for name, spec in dataset.fields.items() if isinstance(spec, FieldSpec)}
    for name, classes in train.classes.items():
        specs[name] = replace(specs.get(name, FieldSpec(dataset.specs[name].kind)), classes=classes)
    return Schema(
        kinds={
            name: spec.kind
            for name, spec in dataset.specs.items()
            if spec.kind not in (Kind.LABEL, Kind.ONE_HOT) or name in train.columns
        },
        specs=specs,
        size=None,
        channels=dataset.channels,
        normalization=dataset.normalization,
        shapes=train.shapes,
    )


def _arranged(dataset: Dataset, found: dict[str, Source], field: str | None) -> dict[str, Source]:
    splits = {name: source for name, source in found.items() if source.count}
    if dataset.validates_on_test and "test" in splits:
        splits["val"] = splits["test"]
    fraction = dataset.val_fraction
    if dataset.fold >= (dataset.folds or 1) or (dataset.folds and fraction):
        raise UserError(
            "dataset.fold counts from 0 up to under dataset.folds, and excludes val_fraction."
        )
    if fraction is None:
        fraction = 0 if "val" in splits else DEFAULT_VAL_FRACTION
    if dataset.group_column:
        splits["train"] = with_groups(splits["train"], dataset.group_column)
    if dataset.folds or fraction:
        if "val" in splits:
            splits.setdefault("test", splits["val"])
        splits["train"], splits["val"] = (
            fold_out(splits["train"], field, dataset.folds, dataset.fold)
            if dataset.folds
            else hold_out(splits["train"], field, fraction)
        )
    elif dataset.group_column and "val" in splits:
        _warn_of_shared_groups(splits["train"], with_groups(splits["val"], dataset.group_column))
    if dataset.limit:
        splits["train"] = limited(splits["train"], field, dataset.limit)
    order = ("train", "val", "test")
    return {name: splits[name] for name in order if name in splits and splits[name].count}


def _warn_of_shared_groups(train: Source, val: Source) -> None:
    seen, groups = set(np.asarray(train.groups)), np.asarray(val.groups)
    if shared := [number for number, group in enumerate(groups) if group in seen]:
        cause = f"{len(shared):,} val examples share a group with train, as this one does."
        warn(cause, kind="group in both train and val", where=val.place(shared[0]))
