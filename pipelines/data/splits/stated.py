"""The one splitter, which gives a layout's rows the splits that the data states.

The first of these that says anything about an example decides:

1. Its annotation: the name or folder of its list, table, JSON file or shard, or data.yaml.
2. A split column of its table. This also divides a table that is named train.
3. Split lists, such as train.txt and val.txt.
4. The folders on its path.

If none does, it is train. docs/datasets.md states the same order for users.
"""

import re
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pipelines.core import DataError, warn
from pipelines.core.errors import collecting
from pipelines.core.names import some, split_in
from pipelines.data.examples import Examples, texts
from pipelines.data.index import FileIndex
from pipelines.data.labels.cells import NO, YES
from pipelines.data.layouts.rows import Rows
from pipelines.data.splits.folders import UNUSED, splits_by_folder
from pipelines.data.splits.lists import SplitLists

SPLIT_COLUMN = re.compile(r"(data[ _]?)?(split|set|subset|partition)|usage|is_valid", re.I)
MOST_WARNINGS = 10


@dataclass(frozen=True)
class Listing:
    """What a layout finds: rows without splits, and what it saw that may state their splits."""

    examples: Examples
    _: KW_ONLY
    # Steps 1 and 2: each row's split, `UNUSED`, or None where its annotation does not say.
    stated: np.ndarray | None = None
    # Each row's folder, relative to the root. By default it is that of its first file.
    folders: np.ndarray | None = None
    # The folders of Pascal VOC's ImageSets/ whose lists suit this data, best first.
    image_sets: Sequence[str] = ("Main",)
    # Whether each row has an annotation, where some may have none.
    is_labelled: np.ndarray | None = None
    # The rows that the layout knows and leaves out, whatever their split.
    is_left_out: np.ndarray | None = None
    # By row. They are reported only if the row is used, and the row is then left out.
    errors: Mapping[int, Sequence[DataError]] = field(default_factory=dict)


class SplitRows(NamedTuple):
    examples: Examples  # with their splits
    rows: np.ndarray  # each one's row in the listing


@dataclass(frozen=True)
class Splitter:
    index: FileIndex
    # For a run that was saved under earlier rules: the names of its examples. Those that today's
    # rules leave out stay in the table as `UNUSED`, and errors in split lists stop nothing.
    saved_names: Container[str] | None = None

    def split(self, listing: Listing) -> SplitRows:
        """Return the rows that are in a split. A row that two lists name is returned twice."""
        examples, count = listing.examples, len(listing.examples)
        splits = np.full(count, None, object) if listing.stated is None else listing.stated
        rows = np.arange(count)
        stated = set(splits)
        if UNUSED in stated:
            self._log_left_out(examples, np.flatnonzero(splits == UNUSED), "data.yaml")
        if None in stated:
            rows, splits = self._fill_in(listing, splits)
        splits = self._settle(listing, rows, splits)
        is_kept = splits != UNUSED
        if listing.errors:
            has_error = np.isin(rows, list(listing.errors))
            for row in dict.fromkeys(rows[is_kept & has_error].tolist()):
                for error in listing.errors[row]:
                    self.index.leftovers.report_bad_example(examples.names[row], error)
        if self.saved_names is not None:
            for position in np.flatnonzero(~is_kept):
                is_kept[position] = examples.names[rows[position]] in self.saved_names
        if listing.errors:
            is_kept &= ~has_error
        if len(rows) != count or not is_kept.all():
            rows, splits = rows[is_kept], splits[is_kept]
            examples = examples.take(rows)
        return SplitRows(replace(examples, splits=splits), rows)

    @property
    def is_lenient(self) -> bool:
        return self.saved_names is not None

    def _fill_in(self, listing: Listing, stated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return rows and their splits, where lists or else folders decide what is not stated."""
        examples = listing.examples
        images = examples.names if examples.containers else examples.files[0]
        folders = listing.folders
        if folders is None:
            folders = texts([image.rpartition("/")[0] for image in images])
        by_folder = splits_by_folder(set(folders))
        # Lists name files. Beside shards, a train.txt is what they were made from.
        listed = {} if examples.containers else self._read_lists(listing, images)
        if not listed and not any(by_folder.values()):
            return np.arange(len(examples)), np.where(stated.astype(bool), stated, "train")
        rows, splits, unlisted, unused_folders = [], [], [], Counter[str]()
        for row, (image, folder) in enumerate(zip(images, folders, strict=True)):
            own = [stated[row]] if stated[row] else [s for s in listed if image in listed[s]]
            if not own and "train" in listed and by_folder[folder] in (None, UNUSED, *listed):
                own = [UNUSED]
                unlisted.append(row)
            elif not own:
                own = [by_folder[folder] or "train"]
                unused_folders[folder] += own == [UNUSED]
            rows += [row] * len(own)
            splits += own
        self._log_left_out(examples, unlisted, "the split lists")
        for folder in sorted(+unused_folders)[:MOST_WARNINGS]:
            cause = "not used: it is neither train, val nor test."
            warn(cause, kind="unused folder", where=examples.root / folder)
        return np.array(rows, int), texts(splits)

    def _read_lists(self, listing: Listing, images: np.ndarray) -> dict[str, set[str]]:
        other_files = [file for column in listing.examples.files[1:] for file in column]
        lists = SplitLists(self.index, images.tolist(), other_files)
        if not self.is_lenient:
            return lists.read_all(listing.image_sets)
        with collecting():
            return lists.read_all(listing.image_sets)

    def _settle(self, listing: Listing, rows: np.ndarray, splits: np.ndarray) -> np.ndarray:
        """Leave out a split that is not labelled as train is, and make a lone split train."""
        if listing.is_labelled is not None:
            kept = without_unlabelled(
                splits, listing.is_labelled[rows], lambda at: listing.examples.where(rows[at])
            )
            if len(kept) < len(splits):
                splits = np.where(np.isin(np.arange(len(splits)), kept), splits, UNUSED)
        if listing.is_left_out is not None:
            splits = np.where(listing.is_left_out[rows], UNUSED, splits)
        present = set(splits) - {UNUSED}
        if len(present) == 1 and present != {"train"}:
            return np.where(splits == UNUSED, splits, "train")
        return splits

    def _log_left_out(self, examples: Examples, rows: Sequence[int] | np.ndarray, by: str) -> None:
        names = some(examples.names[rows[:3]].tolist())
        self.index.leftovers.count("image(s)", f"by {by}", names, len(rows))


def without_unlabelled(
    splits: np.ndarray, is_labelled: np.ndarray, place_of: Callable[[int], str]
) -> np.ndarray:
    """Return the rows, less val or test if only one of it and train has labels, with a warning."""
    present = set(splits) - {UNUSED}
    if len(present) == 1 or is_labelled.all():
        return np.arange(len(splits))
    labelled = set(splits[is_labelled]) - {UNUSED}
    train = present - {"val", "test"}  # It is None where no annotation states the split.
    has_labels = bool(labelled & (train or present))
    is_kept = np.ones(len(splits), bool)
    for split in ("val", "test"):
        if split in present and (split in labelled) != has_labels:
            cause = "it has no labels. `predict` takes it" if has_labels else "train has no labels"
            where = place_of(int(np.argmax(splits == split)))
            warn(f"{split} is not used: {cause}.", kind="unlabelled", where=where)
            is_kept &= splits != split
    return np.flatnonzero(is_kept)


def stated_by_tables(rows: Rows, column: str | None, is_lenient: bool = False) -> np.ndarray:
    """Return each row's split by its table's name and then by a column, or None.

    With `is_lenient`, a column in which some cells name no split is ignored.
    """
    if column is None:
        return rows.splits
    stated, undivided = rows.splits.copy(), _undivided_rows(rows)
    cells, positions = rows.distinct(column, undivided)
    by_cell = _splits_in_cells(rows.heading(column), cells)
    if None not in by_cell:
        stated[undivided] = texts(by_cell)[positions]
    elif not is_lenient:
        row = undivided[np.argmax(positions == by_cell.index(None))]
        cause = f"{rows.heading(column)} must be train, val or test."
        raise rows.fault(row, f"{cause} If that column holds no splits, rename it.")
    return stated


def find_split_column(rows: Rows, candidates: Sequence[str]) -> str | None:
    """Return the column that has a usual name for splits, if any of its cells names one."""
    for name in candidates:
        heading = rows.heading(name)
        if SPLIT_COLUMN.fullmatch(heading):
            cells, _ = rows.distinct(name, _undivided_rows(rows))
            if any(_splits_in_cells(heading, cells)):
                return name
    return None


def _undivided_rows(rows: Rows) -> np.ndarray:
    return np.flatnonzero((rows.splits != "val") & (rows.splits != "test"))


def _splits_in_cells(heading: str, cells: Sequence[str]) -> list[str | None]:
    flags = {}
    if split_in(heading) == "val":  # such as is_valid
        flags = dict.fromkeys(YES, "val") | dict.fromkeys(NO, "train")
    return [split_in(cell) or flags.get(cell.lower()) for cell in cells]
