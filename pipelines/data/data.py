"""A dataset that has been opened: its table, the rows of each split, and its batches' schema."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pipelines.core import DataError, Example, Frame, Schema, log, runtime
from pipelines.core.fields.points import EXTENT
from pipelines.core.names import some
from pipelines.data.dataset import Dataset
from pipelines.data.examples import ORIGINAL_SIZE, Examples
from pipelines.data.geometry import Geometry, TileUse
from pipelines.data.images import ImageLoader
from pipelines.data.labels import classes
from pipelines.data.reader import Reader
from pipelines.data.splits.holdout import Division
from pipelines.data.splits.related import groups_of
from pipelines.io.folders import entries, is_output


@dataclass(frozen=True, kw_only=True)
class Data:
    dataset: Dataset
    table: Examples
    images: ImageLoader  # the dataset's own, or a variant of it for one use
    schema: Schema
    frame: Frame | None = None
    splits: dict[str, np.ndarray] = field(default_factory=dict)  # each one's rows
    val_from: str | None = None  # which of the data's own splits val is, or is a part of
    skipped: tuple[str, ...] = ()  # the places of the bad examples that were left out of the table
    is_tuned_on: bool = False  # whether a run fits thresholds and the like to what is scored

    @property
    def root(self) -> Path:
        return self.table.root

    @property
    def reader(self) -> Reader:
        return self.dataset.adapted.reader

    @property
    def geometry(self) -> Geometry:
        return self.images.geometry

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
        """Return one example, checked against the schema, with its input's original size."""
        try:
            example = self.reader.load(self.table, row, self.images)
            if ORIGINAL_SIZE not in example:  # A user's `load` gave pixels that it made itself.
                size = np.shape(example.get(self.schema.images[0], ()))[:2]
                example = example | {ORIGINAL_SIZE: np.array(size)}
            if EXTENT in self.schema.loaded:
                example = example | {EXTENT: example[ORIGINAL_SIZE]}
            return self.schema.checked(example)
        except DataError as error:
            raise error.at(self.table.where(row)) from error

    def column(self, split: str, name: str) -> np.ndarray:
        return self.table.columns[name][self.splits[split]]

    def for_training(self) -> "Data":
        return self._with_geometry(self._for_tiles(self.geometry, "patches"))

    def for_evaluation(self) -> "Data":
        """Return the data that loads images as `predict` does. It is itself if it already does."""
        return self._with_geometry(self._for_tiles(self.geometry.for_evaluation(), "scoring"))

    def _for_tiles(self, geometry: Geometry, use: TileUse) -> Geometry:
        return geometry if self.table.corners is None else replace(geometry, tile_use=use)

    def _with_geometry(self, geometry: Geometry) -> "Data":
        if geometry is self.geometry:
            return self
        return replace(self, images=replace(self.images, geometry=geometry))

    def has_any(self, split: str, ids: Sequence[int]) -> np.ndarray:
        """Whether each example's mask is known to have one of these ids."""
        counts, rows = self.table.pixel_counts, self.splits[split]
        return np.zeros(len(rows), bool) if counts is None else counts[rows][:, ids].any(axis=1)

    def frame_of(self, split: str) -> Frame | None:
        return self.frame and self.geometry.frame_for(split, self.frame)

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
