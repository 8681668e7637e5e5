"""A dataset that has been opened: its table, the rows of each split, and its batches' schema."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from pipelines.core import Example, Frame, Kind, Schema, Size, runtime
from pipelines.core.errors import DataError, UserError, faults_so_far, log, report, warn
from pipelines.core.fields.points import EXTENT
from pipelines.core.names import some
from pipelines.datasets import bands
from pipelines.datasets.annotations import classes
from pipelines.datasets.annotations.labels import offset_of
from pipelines.datasets.base import Dataset, latest
from pipelines.datasets.boxes.reading import boxes_in
from pipelines.datasets.examples import Examples, first_readable
from pipelines.datasets.related import groups_of
from pipelines.datasets.source import Sources
from pipelines.datasets.splits import Division, divide
from pipelines.io.folders import entries, is_output


@dataclass(frozen=True, kw_only=True)
class Data:
    dataset: Dataset
    table: Examples
    loader: Dataset | Sources
    schema: Schema
    frame: Frame | None = None
    splits: dict[str, np.ndarray] = field(default_factory=dict)  # each one's rows
    val_from: str | None = None  # which of the data's own splits val is, or is a part of
    is_tuned_on: bool = False  # whether a run fits thresholds and the like to what is scored

    @property
    def root(self) -> Path:
        return self.table.root

    @property
    def val_is_test(self) -> bool:
        return self.val_from == "test"

    @property
    def labels(self) -> np.ndarray:
        """Each row's class, or zeros."""
        name = self.schema.class_field
        return self.table.columns[name] if name else np.zeros(len(self.table), int)

    @property
    def groups(self) -> np.ndarray:
        """Each row's group, or else its own number."""
        pattern, rows = self.dataset.group_column, np.arange(len(self.table))
        return groups_of(self.table, pattern, rows[:0]) if pattern else rows

    def balanced_by(self) -> np.ndarray:
        """Each training example's class, or its rarest tag. Having no tag is a kind of its own."""
        if self.schema.class_field:
            return self.labels[self.splits["train"]]
        has = self.column("train", "tags") > 0.5
        return np.where(has.any(axis=1), np.where(has, has.sum(axis=0), np.inf).argmin(axis=1), -1)

    def load(self, row: int) -> Example:
        try:
            if EXTENT not in self.schema.loaded:
                return self.schema.checked(self.loader.load_example(self.table, row))
            latest.sides = None
            example = self.loader.load_example(self.table, row)
            sides = latest.sides or np.shape(example.get(self.schema.images[0], ()))[:2]
            return self.schema.checked({EXTENT: sides} | example)
        except DataError as fault:
            raise fault.at(self.table.where(row)) from fault

    def column(self, split: str, name: str) -> np.ndarray:
        return self.table.columns[name][self.splits[split]]

    def for_evaluation(self) -> "Data":
        """Itself, unless training takes a short cut to its pixels."""
        return self.loaded_by(self.dataset.for_evaluation()).with_margins("scoring")

    def with_margins(self, use: Literal["patches", "scoring"]) -> "Data":
        return self if self.table.corners is None else self.loaded_by(self.dataset.for_scenes(use))

    def loaded_by(self, dataset: Dataset) -> "Data":
        loader = dataset if self.loader is self.dataset else self.loader
        return self if dataset is self.dataset else replace(self, dataset=dataset, loader=loader)

    def has_any(self, split: str, ids: Sequence[int]) -> np.ndarray:
        """Whether each example's mask is known to have one of these ids."""
        counts, rows = self.table.pixel_counts, self.splits[split]
        return np.zeros(len(rows), bool) if counts is None else counts[rows][:, ids].any(axis=1)

    def frame_of(self, split: str) -> Frame | None:
        choose = self.dataset.training_frame if split == "train" else self.dataset.evaluation_frame
        return self.frame and choose(self.frame)

    def divided(self, division: Division) -> "Data":
        """It says how it read the root."""
        splits = {name: rows for name, rows in division.rows.items() if len(rows)}
        slots = self.labels[division.rows["train"]][: None if self.schema.class_field else 0]
        counts = np.bincount(slots[slots != classes.UNKNOWN], minlength=len(self.schema.classes))
        schema = replace(self.schema, class_counts=tuple(counts.tolist()))
        ours = [f"{each.name}/" for each in entries(self.root) if each.is_dir() and is_output(each)]
        left_out = f" Left out, as a command wrote it: {some(ours)}." if ours else ""
        log.info("Read %s as %s.%s", self.root, self.table.layout, left_out)
        names = schema.output_names
        found = ", ".join(f"{len(rows):,} {name}" for name, rows in splits.items())
        learned = f" {len(names):,} to learn: {some(names)}." if names else ""
        log.info("%s%s.%s", found, division.how, learned)
        runtime.return_freed_memory()
        val_from = division.val_from if "val" in splits else None
        data = replace(self, splits=splits, val_from=val_from, schema=schema)
        return replace(data, is_tuned_on=val_from not in (None, "test"))


def open_data(
    dataset: Dataset, root: Path, inherited: Sequence[str] = (), uses_labels: bool = True
) -> Data:
    """With the splits that its settings give. `inherited` classes come first."""
    data = _listed_unless_boxes(dataset, root, inherited, uses_labels)
    data = data.divided(divide(data.table, data.labels, dataset))
    asked = set(np.unique(data.labels[np.concatenate(list(data.splits.values()))]).tolist())
    counts = enumerate(zip(data.schema.classes, data.schema.class_counts, strict=True))
    if absent := [name for slot, (name, count) in counts if slot in asked and not count]:
        cause = f"train has no example of {some(absent, 10)}, which val or test has."
        warn(f"{cause} Add some, or remove the class.", kind="absent class", where=root)
    return _measured(data)


def _listed_unless_boxes(
    dataset: Dataset, root: Path, inherited: Sequence[str], uses_labels: bool
) -> Data:
    """A root of boxes fails as other data, or seems to have one class. The user must learn why."""
    earlier_faults, is_other = faults_so_far(), "boxes" not in dataset.fields
    try:
        data = list_data(dataset, root, inherited=inherited)
    except UserError as error:
        if is_other and "image_boxes" not in str(error) and (told := boxes_in(root)):
            raise UserError(f"{told} As it is: {error}") from error
        raise
    has_no_classes = "label" in dataset.fields and len(data.schema.classes) < 2 and uses_labels
    is_amiss = has_no_classes or faults_so_far() > earlier_faults
    if is_other and is_amiss and (told := boxes_in(root)):
        report(DataError(told, kind="boxes"))
    return data


def _measured(data: Data) -> Data:
    """With the statistics of a raster's bands, from train alone."""
    if not (raster := data.dataset.raster):
        return data
    rows, first = data.splits["train"], data.schema.images[0]
    raster = bands.measured(raster, lambda at: data.load(rows[at])[first], len(rows))
    window = ", clipped from {:g} to {:g}".format(*raster.window) if raster.window else ""
    used = (
        f"bands {some(raster.bands, 20)} of {raster.form}{window}; shown as {some(raster.colours)}"
    )
    log.info("The images are %s.", used)
    specs = {k: replace(v, raster=v.raster and raster) for k, v in data.schema.fields.items()}
    data = data.loaded_by(replace(data.dataset, raster=raster))
    return replace(data, schema=replace(data.schema, fields=specs))


def list_data(
    dataset: Dataset, root: Path, trained: Schema | None = None, inherited: Sequence[str] = ()
) -> Data:
    """Not yet divided. `trained` holds the data to a run's size and classes."""
    dataset = dataset.as_trained(trained) if trained else dataset
    loader, table = _listed(dataset, root)
    if not len(train := table.rows_of("train")):
        raise UserError(f"{root} has no training examples.")
    if loader is dataset:
        loader = dataset = dataset.fitted_to(table)

    def load(at: int) -> Example:
        return loader.load_example(table, train[at])

    names = (table.files[0] if table.files else table.names)[train]
    if not trained and (raster := bands.raster_of(dataset, load, names)):
        is_own, dataset = loader is not dataset, replace(dataset, raster=raster)
        loader, table = _listed(dataset, root) if is_own else (dataset, table)
    table, schema = _with_schema(dataset, table, trained, inherited)
    data = Data(dataset=dataset, table=table, loader=loader, schema=schema)

    def first_size() -> Size:
        return trained.fixed_size if trained else schema.size_of(first_readable(table, data.load))

    frame = dataset.frame(first_size)
    if frame and dataset.asked_size not in (None, frame.size) and not dataset.redefines("size"):
        raise UserError(f"dataset.size is set, but {type(dataset).__name__}.frame does not use it.")
    sized = dataset.update_schema(replace(schema, size=frame.size if frame else None))
    return replace(data, frame=frame, schema=sized)


def _listed(dataset: Dataset, root: Path) -> tuple[Dataset | Sources, Examples]:
    if not dataset.redefines("read"):
        return dataset, dataset.list_examples(root)
    loader = Sources(dataset.read(root))
    return loader, loader.examples(root, f"{type(dataset).__name__}.read does")


def _with_schema(
    dataset: Dataset, table: Examples, trained: Schema | None, inherited: Sequence[str]
) -> tuple[Examples, Schema]:
    """One map from names to slots serves all splits. Classes are optional: a folder may be flat."""
    specs = {
        name: replace(spec, classes=table.classes.get(name, spec.classes))
        for name, spec in dataset.specs.items()
        if spec.kind not in (Kind.LABEL, Kind.ONE_HOT) or name in table.columns
    }
    names: Sequence[str] = ()
    if label := Schema(fields=specs, size=None).class_field:
        names = trained.classes if trained else dataset.declared_classes(table.root) or ()
        if not (table.classes.get(label) or dataset.declared_classes(table.root)):
            table = classes.spelled_alike(table, label, dataset.similar_classes)
        names = names or table.classes.get(label, ())
        names = names or classes.ordered_classes(table.columns[label], dataset.num_classes)
        names = tuple(dict.fromkeys([*inherited, *names]))
        table = classes.with_slots(table, label, names)
        specs[label] = replace(specs[label], classes=names)
    for name, spec in specs.items() if trained else ():
        assert trained is not None
        if spec.kind is Kind.VALUE and name in table.classes:
            specs[name] = trained.fields[name]
            table = classes.with_entries(table, name, specs[name].classes, may_lack=name == "tags")
        elif spec.holds_ids and spec.kind is not Kind.LABEL:
            specs[name] = replace(spec, classes=trained.fields[name].classes)
            table = dataset.with_ids_of(table, name, specs[name].classes)
    for name in Schema(fields=specs, size=None).named(Kind.VALUE) if not trained else ():
        if name in table.columns and table.columns[name].dtype == np.float64:
            offset = offset_of(table.columns[name].reshape(len(table), -1))
            specs[name] = replace(specs[name], offset=offset)
    spare = max(0, (dataset.num_classes or 0) - len(names)) if label else 0
    schema = Schema(fields=specs, size=None, shapes=table.shapes)
    if trained:
        schema = replace(schema, pixel_counts=trained.pixel_counts)
    elif table.pixel_counts is not None:  # of all folds, so that they have one objective
        counts = table.pixel_counts[table.rows_of("train")].sum(axis=0, dtype=np.int64)
        schema = replace(schema, pixel_counts=tuple(counts.tolist()))
    return table, replace(schema, classes=tuple(names), spare_classes=spare)
