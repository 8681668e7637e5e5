"""`Data`, an opened dataset: its table of examples, the rows of each split, and its schema."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pipelines.core import DataError, Example, Frame, Schema, log, runtime
from pipelines.core.fields.points import FRAME_EXTENT
from pipelines.core.names import format_list
from pipelines.data.dataset import Dataset
from pipelines.data.examples import ORIGINAL_SIZE, Examples
from pipelines.data.geometry import Geometry, TileUse
from pipelines.data.images import ImageLoader
from pipelines.data.labels import classes
from pipelines.data.reader import Reader
from pipelines.data.splits.holdout import SplitAssignment
from pipelines.data.splits.related import find_groups
from pipelines.io.folders import is_output_folder, list_entries


@dataclass(frozen=True, kw_only=True)
class Data:
    """A dataset whose root has been read. It loads examples by their row in `table`."""

    dataset: Dataset
    table: Examples
    images: ImageLoader  # the dataset's loader, or a variant for training or for evaluation
    schema: Schema
    frame: Frame | None = None
    splits: dict[str, np.ndarray] = field(default_factory=dict)  # the table's rows in each split
    val_from: str | None = None  # the predefined split that val is, or is held out from
    skipped: tuple[str, ...] = ()  # the locations of the bad examples that the table omits
    # Whether a run tunes values such as thresholds on the same examples that are scored.
    is_used_for_tuning: bool = False

    @property
    def root(self) -> Path:
        """The folder that the examples were read from, or the first of several."""
        return self.table.root

    @property
    def reader(self) -> Reader:
        """The dataset's reader, which lists and loads its examples."""
        return self.dataset.loading_parts.reader

    @property
    def geometry(self) -> Geometry:
        """The load steps and the frame that take a decoded image to the model's input size."""
        return self.images.geometry

    @property
    def val_is_test(self) -> bool:
        """Whether the dataset's predefined test split is used for validation."""
        return self.val_from == "test"

    @property
    def labels(self) -> np.ndarray:
        """The class index of each row, or zeros if the examples have no class label."""
        class_field = self.schema.class_field
        if not class_field:
            return np.zeros(len(self.table), int)
        return self.table.columns[class_field]

    @property
    def groups(self) -> np.ndarray:
        """The group of each row, or the row's own index if dataset.group_column is not set."""
        rows = np.arange(len(self.table))
        if not self.dataset.group_column:
            return rows
        return find_groups(self.table, self.dataset.group_column, required_rows=rows[:0])

    def get_balancing_classes(self) -> np.ndarray:
        """Return the class by which each training example is counted in balanced sampling.

        With tags, that is the index of the example's rarest tag, or -1 if it has no tag.
        """
        if self.schema.class_field:
            return self.labels[self.splits["train"]]

        has_tag = self.get_column("train", "tags") > 0.5  # [examples, tags]
        tag_counts = np.where(has_tag, has_tag.sum(axis=0), np.inf)
        return np.where(has_tag.any(axis=1), tag_counts.argmin(axis=1), -1)

    def load(self, row: int) -> Example:
        """Load one example with its input image's original size, and check it against the schema.

        A bad example raises a `DataError` that names its file or line.
        """
        try:
            example = self.reader.load(self.table, row, self.images)
            if ORIGINAL_SIZE not in example:  # A user's `load` made the pixels itself.
                size = np.shape(example.get(self.schema.image_names[0], ()))[:2]
                example = example | {ORIGINAL_SIZE: np.array(size)}
            if FRAME_EXTENT in self.schema.loaded_fields:
                example = example | {FRAME_EXTENT: example[ORIGINAL_SIZE]}
            return self.schema.validate_example(example)
        except DataError as error:
            raise error.with_location(self.table.get_location(row)) from error

    def get_column(self, split: str, name: str) -> np.ndarray:
        """Return the values of one table column for the examples of a split."""
        return self.table.columns[name][self.splits[split]]

    def for_training(self) -> "Data":
        """Return the data set up for training, in which a scene's tiles are loaded for patches."""
        return self._with_geometry(self._with_tile_use(self.geometry, "patches"))

    def for_evaluation(self) -> "Data":
        """Return the data set up to load images as `predict` does, or `self` if it already is."""
        return self._with_geometry(self._with_tile_use(self.geometry.for_evaluation(), "scoring"))

    def _with_tile_use(self, geometry: Geometry, tile_use: TileUse) -> Geometry:
        """Return the geometry with this use of tiles, or unchanged if the table has no tiles."""
        if self.table.corners is None:
            return geometry
        return replace(geometry, tile_use=tile_use)

    def _with_geometry(self, geometry: Geometry) -> "Data":
        """Return a copy that loads images with this geometry, or `self` if it already does."""
        if geometry is self.geometry:
            return self
        return replace(self, images=replace(self.images, geometry=geometry))

    def has_any_class(self, split: str, class_ids: Sequence[int]) -> np.ndarray:
        """Return whether each mask of a split is known to contain any of these classes."""
        pixel_counts = self.table.pixel_counts
        rows = self.splits[split]
        if pixel_counts is None:
            return np.zeros(len(rows), bool)
        return pixel_counts[rows][:, class_ids].any(axis=1)

    def get_frame(self, split: str) -> Frame | None:
        """Return the frame of a split's batches, or None if they hold whole images."""
        if self.frame is None:
            return None
        return self.geometry.get_split_frame(split, self.frame)

    def with_splits(self, assignment: SplitAssignment) -> "Data":
        """Return a copy with these splits and train's class counts, and log a summary of it."""
        splits = {name: rows for name, rows in assignment.rows.items() if len(rows)}
        schema = replace(self.schema, class_counts=self._count_classes(assignment.rows["train"]))

        self._log_layout()
        _log_splits(splits, assignment.description, schema)
        runtime.return_freed_memory()

        val_from = assignment.val_from if "val" in splits else None
        return replace(
            self,
            splits=splits,
            val_from=val_from,
            schema=schema,
            is_used_for_tuning=val_from not in (None, "test"),
        )

    def _count_classes(self, rows: np.ndarray) -> tuple[int, ...]:
        """Return how many of these rows have each class as their label."""
        if not self.schema.class_field:
            return (0,) * len(self.schema.classes)
        labels = self.labels[rows]
        counts = np.bincount(
            labels[labels != classes.UNKNOWN_CLASS], minlength=len(self.schema.classes)
        )
        return tuple(counts.tolist())

    def _log_layout(self) -> None:
        """Log the layout in which the root was read, and any output folders that were ignored."""
        output_folders = [
            f"{entry.name}/"
            for entry in list_entries(self.root)
            if entry.is_dir() and is_output_folder(entry)
        ]
        note = ""
        if output_folders:
            note = (
                f" Left out, because a pipelines command wrote it: {format_list(output_folders)}."
            )
        log.info("Read %s as %s.%s", self.table.describe_roots(), self.table.layout, note)


def _log_splits(splits: dict[str, np.ndarray], description: str, schema: Schema) -> None:
    """Log the size of each split, how val was chosen, and the names of the classes or targets."""
    sizes = ", ".join(f"{len(rows):,} {name}" for name, rows in splits.items())

    names = schema.output_names
    outputs = ""
    if names:
        if schema.classes or any(spec.holds_ids for spec in schema.fields.values()):
            singular, plural = "class", "classes"
        elif "tags" in schema.fields:
            singular, plural = "tag", "tags"
        else:
            singular, plural = "target", "targets"
        outputs = (
            f" {len(names):,} {singular if len(names) == 1 else plural}: {format_list(names)}."
        )
    log.info("%s%s.%s", sizes, description, outputs)
