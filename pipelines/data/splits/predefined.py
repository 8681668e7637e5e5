"""`Splitter`, which gives each example its predefined split: the one that the data itself defines.

The first of these sources that says anything about an example decides:

1. Its annotation: the name or folder of its list, table, JSON file or shard, or data.yaml.
2. A split column of its table. This also divides a table that is named train.
3. Split lists, such as train.txt and val.txt.
4. The folders on its path.

If none does, the example is in train. docs/splits.md gives users the same order.
"""

import re
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pipelines.core import DataError, warn
from pipelines.core.errors import collect_errors
from pipelines.core.names import find_split_in_name, format_list, parse_split_name
from pipelines.data.examples import Examples, to_object_array
from pipelines.data.index import FileIndex
from pipelines.data.labels.cells import FALSE_WORDS, TRUE_WORDS
from pipelines.data.layouts.rows import Rows
from pipelines.data.splits.folders import UNUSED, detect_folder_splits
from pipelines.data.splits.lists import SplitLists

SPLIT_COLUMN = re.compile(r"(data[ _]?)?(split|set|subset|partition)|usage|is_valid", re.I)
MAX_FOLDER_WARNINGS = 10


@dataclass(frozen=True)
class Listing:
    """What a layout finds: examples without splits, and the evidence for deciding their splits."""

    examples: Examples
    _: KW_ONLY
    # Sources 1 and 2 above: each row's split, `UNUSED`, or None if its annotation does not say.
    annotated_splits: np.ndarray | None = None
    # Each row's folder, relative to the root. The default is the folder of its first file.
    folders: np.ndarray | None = None
    # The folders of Pascal VOC's ImageSets/ whose lists suit this data, best first.
    image_sets: Sequence[str] = ("Main",)
    # Whether each row has an annotation. None means that all have.
    is_labelled: np.ndarray | None = None
    # Whether the layout leaves each row out, whatever its split.
    is_left_out: np.ndarray | None = None
    # Errors by row. They are reported only if the row is in a split, and it is then left out.
    errors: Mapping[int, Sequence[DataError]] = field(default_factory=dict)


class SplitRows(NamedTuple):
    """The examples that are in a split, and where each of them was in the `Listing`."""

    examples: Examples  # with `splits` filled in
    rows: np.ndarray  # each example's row in the listing


@dataclass(frozen=True)
class Splitter:
    """Decides the predefined split of each example that a layout has listed."""

    index: FileIndex
    # The example names of a run that was saved under earlier splitting rules. Those that the
    # current rules leave out stay in the table as `UNUSED`, and errors in split lists are ignored.
    saved_names: Container[str] | None = None
    # Whether the root is one of several. It may then be all val or all test.
    is_joined: bool = False
    root_split: str | None = None  # the split that such a root's own name says

    def split(self, listing: Listing) -> SplitRows:
        """Return the listed examples that are in a split, with their splits.

        Examples with errors are reported and left out. One that two lists name is returned twice.
        """
        examples = listing.examples
        rows = np.arange(len(examples))
        splits = listing.annotated_splits
        if splits is None:
            splits = np.full(len(examples), None, object)

        annotated_splits = set(splits)
        if UNUSED in annotated_splits:
            self._count_left_out(examples, np.flatnonzero(splits == UNUSED), "data.yaml")
        if None in annotated_splits:
            rows, splits = self._fill_missing_splits(listing, splits)
        splits = self._finalize_splits(listing, rows, splits)

        is_kept = self._choose_rows_to_keep(listing, rows, splits)
        if len(rows) != len(examples) or not is_kept.all():
            rows = rows[is_kept]
            splits = splits[is_kept]
            examples = examples.take(rows)
        return SplitRows(replace(examples, splits=splits), rows)

    @property
    def is_lenient(self) -> bool:
        """Whether errors in split lists and columns are ignored, as they are for an old run."""
        return self.saved_names is not None

    def _choose_rows_to_keep(
        self, listing: Listing, rows: np.ndarray, splits: np.ndarray
    ) -> np.ndarray:
        """Return whether each of `rows` stays in the table, and report the used rows' errors."""
        names = listing.examples.names
        is_in_split = splits != UNUSED

        is_kept = is_in_split.copy()
        if self.saved_names is not None:
            for position in np.flatnonzero(~is_in_split):
                is_kept[position] = names[rows[position]] in self.saved_names

        if listing.errors:
            has_error = np.isin(rows, list(listing.errors))
            for row in dict.fromkeys(rows[is_in_split & has_error].tolist()):
                for error in listing.errors[row]:
                    self.index.leftovers.report_bad_example(names[row], error)
            is_kept &= ~has_error
        return is_kept

    def _fill_missing_splits(
        self, listing: Listing, annotated_splits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return rows and their splits, using split lists and then folders where a split is None.

        A row occurs once for each split whose list names it.
        """
        examples = listing.examples
        images = examples.names if examples.containers else examples.files[0]
        folders = listing.folders
        if folders is None:
            folders = to_object_array([image.rpartition("/")[0] for image in images])
        split_by_folder = detect_folder_splits(set(folders))

        # Lists name image files. Beside shards, a train.txt is only what the shards were made from.
        lists = {} if examples.containers else self._read_lists(listing, images)
        if not lists and not any(split_by_folder.values()):
            has_split = annotated_splits.astype(bool)
            return np.arange(len(examples)), np.where(has_split, annotated_splits, "train")

        # If train has a list, an image that no list names is used only if its folder is that of a
        # split with no list, such as test/ when there is no test.txt.
        splits_that_need_listing = (None, UNUSED, *lists) if "train" in lists else ()
        rows = []
        splits = []
        unlisted_rows = []
        unused_folders = set()
        for row, (image, folder) in enumerate(zip(images, folders, strict=True)):
            if annotated_splits[row]:
                row_splits = [annotated_splits[row]]
            else:
                row_splits = [split for split in lists if image in lists[split]]

            if not row_splits:
                folder_split = split_by_folder[folder]
                if folder_split in splits_that_need_listing:
                    row_splits = [UNUSED]
                    unlisted_rows.append(row)
                else:
                    row_splits = [folder_split or "train"]
                    if folder_split == UNUSED:
                        unused_folders.add(folder)

            for split in row_splits:
                rows.append(row)
                splits.append(split)

        self._count_left_out(examples, unlisted_rows, "the split lists")
        for folder in sorted(unused_folders)[:MAX_FOLDER_WARNINGS]:
            cause = "not used: it is neither train, val nor test."
            warn(cause, kind="unused folder", where=examples.root / folder)
        return np.array(rows, int), to_object_array(splits)

    def _read_lists(self, listing: Listing, images: np.ndarray) -> dict[str, set[str]]:
        """Return the images of each split that has a split list under the root."""
        other_files = [file for column in listing.examples.files[1:] for file in column]
        lists = SplitLists(self.index, images.tolist(), other_files)
        if not self.is_lenient:
            return lists.read_all(listing.image_sets)
        with collect_errors():  # The collected errors are discarded.
            return lists.read_all(listing.image_sets)

    def _finalize_splits(
        self, listing: Listing, rows: np.ndarray, splits: np.ndarray
    ) -> np.ndarray:
        """Return the splits with unusable rows marked `UNUSED`, and a single split renamed.

        A row is unusable if the layout leaves it out, or if only one of train and its split has
        labels. A single split is train, unless the root is one of several.
        """
        if listing.is_labelled is not None:
            usable_positions = drop_unlabelled_splits(
                splits,
                listing.is_labelled[rows],
                lambda position: listing.examples.get_location(rows[position]),
            )
            if len(usable_positions) < len(splits):
                is_usable = np.isin(np.arange(len(splits)), usable_positions)
                splits = np.where(is_usable, splits, UNUSED)

        if listing.is_left_out is not None:
            splits = np.where(listing.is_left_out[rows], UNUSED, splits)

        present_splits = set(splits) - {UNUSED}
        if len(present_splits) == 1:
            [split] = present_splits if self.is_joined else ["train"]
            if self.is_joined and split == "train":
                split = self.root_split or _find_shared_folder_split(listing) or split
            return np.where(splits == UNUSED, splits, split)
        return splits

    def _count_left_out(
        self, examples: Examples, rows: Sequence[int] | np.ndarray, source: str
    ) -> None:
        """Record for the log that these rows are left out by a source such as data.yaml."""
        first_names = format_list(examples.names[rows[:3]].tolist())
        self.index.leftovers.count_left_out("image(s)", f"by {source}", first_names, len(rows))


def drop_unlabelled_splits(
    splits: np.ndarray, is_labelled: np.ndarray, locate_row: Callable[[int], str]
) -> np.ndarray:
    """Return the rows to keep, dropping val or test if only one of it and train has labels.

    A warning names each dropped split, with the location that `locate_row` gives for its first row.
    """
    present_splits = set(splits) - {UNUSED}
    if len(present_splits) == 1 or is_labelled.all():
        return np.arange(len(splits))

    labelled_splits = set(splits[is_labelled]) - {UNUSED}
    # Training rows have the split None if no annotation names their split.
    train_splits = present_splits - {"val", "test"}
    train_has_labels = bool(labelled_splits & (train_splits or present_splits))

    is_kept = np.ones(len(splits), bool)
    for split in ("val", "test"):
        if split in present_splits and (split in labelled_splits) != train_has_labels:
            if train_has_labels:
                cause = f"{split} is not used: it has no labels. You can run `predict` on it."
            else:
                cause = f"{split} is not used: train has no labels."
            first_row = int(np.argmax(splits == split))
            warn(cause, kind="unlabelled", where=locate_row(first_row))
            is_kept &= splits != split
    return np.flatnonzero(is_kept)


def read_table_splits(rows: Rows, column: str | None, is_lenient: bool = False) -> np.ndarray:
    """Return each row's split, from its table's file name and from the split column, or None.

    The column does not apply to tables that are named val or test. A cell that names no split
    raises an error, or with `is_lenient` causes the whole column to be ignored.
    """
    if column is None:
        return rows.splits

    splits = rows.splits.copy()
    divisible_rows = _find_divisible_rows(rows)
    cells, cell_indices = rows.find_distinct_cells(column, divisible_rows)
    cell_splits = _parse_split_cells(rows.get_heading(column), cells)
    if None not in cell_splits:
        splits[divisible_rows] = to_object_array(cell_splits)[cell_indices]
    elif not is_lenient:
        bad_row = divisible_rows[np.argmax(cell_indices == cell_splits.index(None))]
        cause = f"{rows.get_heading(column)} must be train, val or test."
        raise rows.make_error(bad_row, f"{cause} If that column holds no splits, rename it.")
    return splits


def find_split_column(rows: Rows, candidates: Sequence[str]) -> str | None:
    """Return the first column with a name like `split` in which a cell names a split, or None."""
    for name in candidates:
        heading = rows.get_heading(name)
        if SPLIT_COLUMN.fullmatch(heading):
            cells, _ = rows.find_distinct_cells(name, _find_divisible_rows(rows))
            if any(_parse_split_cells(heading, cells)):
                return name
    return None


def _find_divisible_rows(rows: Rows) -> np.ndarray:
    """Return the rows that a split column applies to: those not in a table named val or test."""
    return np.flatnonzero((rows.splits != "val") & (rows.splits != "test"))


def _parse_split_cells(heading: str, cells: Sequence[str]) -> list[str | None]:
    """Return the split that each cell names, or None. A column like is_valid may hold yes or no."""
    split_by_flag = {}
    if find_split_in_name(heading) == "val":
        split_by_flag = dict.fromkeys(TRUE_WORDS, "val") | dict.fromkeys(FALSE_WORDS, "train")
    return [find_split_in_name(cell) or split_by_flag.get(cell.lower()) for cell in cells]


def _find_shared_folder_split(listing: Listing) -> str | None:
    """Return the split whose folder at the top of the root holds all the examples, if one does."""
    paths = listing.examples.files[0] if listing.folders is None else listing.folders
    top_folders = {path.partition("/")[0] for path in paths}
    return parse_split_name(top_folders.pop()) if len(top_folders) == 1 else None
