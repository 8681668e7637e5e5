"""The layout of a table of run-length encoded (RLE) masks, as in Kaggle competitions.

The table may have a row for each image, for each class of an image, or for each object. A *run* is
a stretch of consecutive pixels of one class.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from pipelines.core.errors import DataError, warn
from pipelines.core.names import SPLITS, choose_path_for_split, find_split_in_name, format_list
from pipelines.data.annotations.masks import MaskRunLengths
from pipelines.data.examples import (
    Examples,
    build_examples_from_files,
    to_object_array,
    to_relative_path,
)
from pipelines.data.formats.files import AnnotationSettings
from pipelines.data.index import FileIndex
from pipelines.data.labels.classes import choose_spellings
from pipelines.data.layouts import mask_columns, table_images
from pipelines.data.layouts.lists import ListSettings
from pipelines.data.layouts.mask_files import IMAGE_SETS
from pipelines.data.layouts.other_tables import account_for_other_tables
from pipelines.data.layouts.rows import Rows, TablesBySplit
from pipelines.data.layouts.run_order import check_run_order
from pipelines.data.splits.files import group_by_split
from pipelines.data.splits.predefined import Listing, Splitter, read_table_splits
from pipelines.io.decoding import Decoder

# The table rows of each image, by the image's split and path.
RowsByImage = dict[tuple[str | None, str], list[int]]


@dataclass(frozen=True, kw_only=True)
class MaskTableSettings(AnnotationSettings):
    """The settings of a dataset that reads a table of run lengths as well as annotation files."""

    mask_table: Path | None = None
    run_order: Literal["columns", "rows"] | None = None


def read_mask_table(
    index: FileIndex,
    splitter: Splitter,
    settings: MaskTableSettings,
    decoder: Decoder,
    image_dir: Path | None,
    keeps_objects: bool = False,
) -> Examples | None:
    """Return the examples in the root's tables of run lengths, or None if it has none.

    With `keeps_objects`, each run also has the number of its row in the table.
    """
    tables = _find_mask_tables(index, settings.mask_table)
    if not tables:
        return None

    listing, rows, columns = _list_mask_table(
        index, tables, image_dir, settings, splitter.is_lenient, keeps_objects
    )
    examples = splitter.split(listing).examples

    table_setting = "dataset.mask_table" if settings.mask_table else None
    account_for_other_tables(index, rows, columns, examples, table_setting, "Join the tables.")
    if not settings.run_order:
        # Column-major order was only assumed, so check that the masks agree with it.
        check_run_order(examples, decoder)
    return examples


def _find_mask_tables(index: FileIndex, mask_table: Path | None) -> TablesBySplit:
    """Return the root's tables of run lengths by split, or only `mask_table` if that is set.

    The result is empty if no table can serve as train.
    """
    if mask_table:
        return {None: [index.root / mask_table.expanduser()]}

    paths = [
        path for path in index.list_other_files(index.root) if mask_columns.is_mask_table(path)
    ]
    groups = group_by_split(paths, index.root)
    if "train" in groups:
        groups.pop(None, None)
    elif None not in groups:
        return {}

    tables = {}
    for split in (None, *SPLITS):
        if split in groups:
            stems = {path: path.stem for path in groups[split]}
            tables[split] = choose_path_for_split(
                stems, split or "train", "Choose with dataset.mask_table."
            )
    return tables


def _list_mask_table(
    index: FileIndex,
    tables: TablesBySplit,
    image_dir: Path | None,
    settings: MaskTableSettings,
    is_lenient: bool,
    keeps_objects: bool,
) -> tuple[Listing, Rows, list[str]]:
    """List each image of the tables with all of its runs as its mask.

    Return the listing, the tables' rows, and the names of the image and run-length columns.
    """
    rows = mask_columns.read_rows(tables)
    index.claim(table.path for table in rows.tables)
    mask_columns.remove_left_out_columns(index, rows)
    rle_column = mask_columns.choose_rle_column(index, rows)

    if image_dir:
        folders = [index.root / image_dir.expanduser()]
    else:
        folders = table_images.list_nearby_folders(index, index.root)
    image_column, class_column, split_column = mask_columns.choose_other_columns(
        index, rows, rle_column, settings.label_column if keeps_objects else None, folders
    )
    labels = mask_columns.read_labels(rows, image_column, class_column)
    if not is_lenient:
        spellings = choose_spellings(sorted(set(labels)), settings.similar_classes, index.root)
        labels = [spellings.get(label, label) for label in labels]
    runs_by_row, class_names, row_errors = mask_columns.read_runs(rows, rle_column, labels)
    row_splits = read_table_splits(rows, split_column, is_lenient)

    rows_by_image, folder_by_split = _group_rows_by_image(
        index, rows, image_column, row_splits, folders
    )
    # A table without a single empty mask lists only the images that contain something.
    omits_empty = len(set(row_splits)) == 1 and all(len(runs) > 0 for runs in runs_by_row)
    _add_unlisted_images(index, rows_by_image, folder_by_split, omits_empty, settings.unannotated)

    if keeps_objects:
        runs_by_row = [
            np.column_stack([runs, np.full(len(runs), row)]) for row, runs in enumerate(runs_by_row)
        ]
    no_runs = np.zeros((0, 3 + keeps_objects), np.int64)
    masks = [
        np.vstack([no_runs, *(runs_by_row[row] for row in image_rows)])
        for image_rows in rows_by_image.values()
    ]
    if not keeps_objects:
        _warn_of_overlapping_classes(masks, rows.tables[0].path)

    layout = _describe_layout(index.root, rows, rle_column, rows_by_image)
    locations = [
        rows.get_location(image_rows[0]) if image_rows else str(index.root / path)
        for (_, path), image_rows in rows_by_image.items()
    ]
    examples = replace(
        build_examples_from_files(index.root, layout, [[path] for _, path in rows_by_image]),
        annotations=MaskRunLengths(to_object_array(masks), settings.run_order == "rows"),
        classes={"mask": ("background", *(name or "foreground" for name in class_names))},
        table_conventions={"image_column": image_column, "id_column": image_column},
        locations=(to_object_array(locations), to_object_array([""] * len(locations))),
    )
    listing = Listing(
        examples,
        annotated_splits=to_object_array([split for split, _ in rows_by_image]),
        image_sets=IMAGE_SETS,
        errors=_group_errors_by_image(rows_by_image, row_errors),
    )
    return listing, rows, [image_column, rle_column]


def _group_rows_by_image(
    index: FileIndex, rows: Rows, image_column: str, row_splits: np.ndarray, folders: list[Path]
) -> tuple[RowsByImage, dict[str | None, Path]]:
    """Return the table rows of each image, and which of `folders` holds each split's images."""
    rows_by_image: RowsByImage = defaultdict(list)
    folder_by_split = {}
    for split in dict.fromkeys(row_splits):
        split_rows = np.flatnonzero(row_splits == split)
        sample = table_images.sample_names(rows, image_column, split_rows, ListSettings())
        folder = table_images.find_image_folder(
            index, sample, split or "train", folders, "image_dir"
        )
        folder_by_split[split] = folder

        names = rows.get_column(image_column)[split_rows]
        on_error = rows.make_error_reporter(split_rows)
        paths = index.lookup.resolve_names(folder, names, index.root, on_error)
        for row, path in zip(split_rows.tolist(), paths, strict=True):
            rows_by_image[split, path].append(row)
    return rows_by_image, folder_by_split


def _add_unlisted_images(
    index: FileIndex,
    rows_by_image: RowsByImage,
    folder_by_split: dict[str | None, Path],
    omits_empty: bool,
    unannotated: str | None,
) -> None:
    """Add the images that have no table row to `rows_by_image` as empty, or log them as unused.

    They are empty with dataset.unannotated=empty, or by default if the table omits empty masks
    and their folder is named train.
    """
    may_be_empty = omits_empty and not unannotated
    seen_paths = {path for _, path in rows_by_image}
    for split, folder in folder_by_split.items():
        names = sorted(index.list_folder(folder).images)
        paths = [to_relative_path(folder / name, index.root) for name in names]
        unlisted = [path for path in paths if path not in seen_paths]
        seen_paths.update(unlisted)

        if unannotated == "empty" or (may_be_empty and _is_train_folder(index.root, folder)):
            for path in unlisted:
                rows_by_image[split, path] = []
        elif may_be_empty and unlisted:  # The folder may hold the test images too.
            cause = f"not used: {len(unlisted):,} image(s) have no row."
            remedy = "If they are empty, give each a row, or set dataset.unannotated=empty."
            warn(f"{cause} {remedy}", kind="unlabelled", where=folder)
        else:
            first_paths = format_list(unlisted[:3])
            index.leftovers.count_left_out(
                "image(s)", "as they have no row", first_paths, len(unlisted)
            )


def _is_train_folder(root: Path, folder: Path) -> bool:
    """Return whether any folder on the path from the root to this one is named as train."""
    parts = Path(to_relative_path(f"{folder}/", root)).parts
    return any(find_split_in_name(part) == "train" for part in parts)


def _warn_of_overlapping_classes(masks: list[np.ndarray], table_path: Path) -> None:
    """Warn if any mask gives some pixels two classes."""
    count = sum(_has_overlapping_classes(runs) for runs in masks)
    if count:
        cause = (
            f"classes overlap in {count:,} image(s). A pixel can have only one class, so the later "
            "class wins."
        )
        warn(cause, kind="overlapping classes", where=table_path)


def _has_overlapping_classes(runs: np.ndarray) -> bool:
    """Return whether any of [runs, 3] starts inside the previous run and has another class."""
    starts, ends, class_indices = runs[runs[:, 0].argsort()].T
    return bool(((starts[1:] < ends[:-1]) & (class_indices[1:] != class_indices[:-1])).any())


def _describe_layout(root: Path, rows: Rows, rle_column: str, rows_by_image: RowsByImage) -> str:
    """Return the words for the log that say which table and column the masks come from."""
    layout = (
        f"the run lengths in {to_relative_path(rows.tables[0].path, root)}, column {rle_column}"
    )
    unlisted_count = sum(not image_rows for image_rows in rows_by_image.values())
    if unlisted_count:
        layout += f", and {unlisted_count:,} images that it leaves out, as empty"
    return layout


def _group_errors_by_image(
    rows_by_image: RowsByImage, row_errors: dict[int, DataError]
) -> dict[int, list[DataError]]:
    """Return the errors of each image that has any, by the image's position in the listing."""
    errors_by_image = {}
    for position, image_rows in enumerate(rows_by_image.values()):
        errors = [row_errors[row] for row in image_rows if row in row_errors]
        if errors:
            errors_by_image[position] = errors
    return errors_by_image
