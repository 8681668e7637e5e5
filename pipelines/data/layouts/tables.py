"""The layout of tables, such as a CSV or Parquet file with a row for each image."""

import re
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Literal, cast

import numpy as np

from pipelines.core import UserError
from pipelines.core.names import SPLITS, format_list
from pipelines.data.examples import Examples, to_object_array, to_relative_path, to_utf8_column
from pipelines.data.index import FileIndex
from pipelines.data.layouts import table_images
from pipelines.data.layouts.lists import (
    ListSettings,
    build_syntax,
    find_configured_lists,
    remove_path_prefix,
)
from pipelines.data.layouts.rows import TABLE_ENDINGS, Rows, TablesBySplit
from pipelines.data.splits.files import are_shards_of_one_table, choose_tables
from pipelines.data.splits.predefined import Listing, find_split_column, read_table_splits
from pipelines.io import roots
from pipelines.io.cells import INDEX_COLUMN_NAME, SUMMARY_ROW_LABEL, describe_summary_row
from pipelines.io.folders import IMAGE_EXTENSIONS

ID_COLUMN = re.compile(r"((image|img|photo|row|sample)[ _-]?)?id", re.I)
NUM_SUMMARY_ROWS = 5  # This many rows at the end of a table are checked for a row of totals.


@dataclass(frozen=True, kw_only=True)
class TableSettings(ListSettings):
    """The settings that choose a table's columns and its images' folders.

    conf/dataset/image_table.yaml explains them.
    """

    image_root: Path | list[Path] | dict[Literal["train", "val", "test"], Path] | None = None
    image_column: str | None = None
    label_column: str | list[str] | None = None
    split_column: str | None = None


def detect_tables(index: FileIndex, configured_splits: list[str]) -> dict[str | None, list[Path]]:
    """Return the tables in the root, or else those one level down, by the split in their names.

    If a split has several tables that are not shards of one table, the best-named one is kept, and
    a tie raises an error. No choice is made for `configured_splits`, whose tables a setting names.
    """
    subfolders = index.list_subfolders(index.root)
    paths = _list_table_files(index, [index.root])
    if not paths:
        paths = _list_table_files(index, subfolders)
    return choose_tables(paths, index.root, configured_splits)


def _list_table_files(index: FileIndex, folders: list[Path]) -> list[Path]:
    """Return the table files directly inside these folders, except for sample submissions."""
    return [
        path
        for folder in folders
        for path in index.list_other_files(folder)
        if path.suffix.lower() in TABLE_ENDINGS and "submission" not in path.name.lower()
    ]


def find_tables(index: FileIndex, settings: TableSettings) -> TablesBySplit:
    """Return the tables to read for each split, from the settings or else from their file names.

    If there is no table for train, the table that names no split is used. An error is raised
    unless there is exactly one such table, which may be in several shards.
    """
    configured = find_configured_lists(index.root, settings)
    detected = detect_tables(index, list(configured))

    tables: dict[str | None, list[Path]] = {}
    if "train" not in configured and "train" not in detected:
        configured_paths = [path for paths in configured.values() for path in paths]
        candidates = [path for path in detected.get(None, []) if path not in configured_paths]
        if not are_shards_of_one_table(candidates):
            remedy = "Correct dataset.root, or set dataset.train_list."
            if candidates:
                names = ", ".join(path.name for path in candidates)
                remedy = f"Which of {names} is it? Set dataset.train_list."
            raise UserError(f"{index.root} has no table named train. {remedy}")
        tables[None] = candidates

    configured_train = configured.get("train", [])
    for split in SPLITS:
        if split in configured:
            tables[split] = configured[split]
        else:
            tables[split] = [
                path for path in detected.get(split, []) if path not in configured_train
            ]

    if not tables.get(None) and not tables["train"]:
        raise UserError("dataset.train_list names no table.")
    return tables


class TableLayout:
    """Reads a dataset's tables, and decides which columns hold its images, ids, groups and splits.

    `group_column` and `split_column` are "" if there is no such column.
    """

    def __init__(self, index: FileIndex, tables: TablesBySplit, settings: TableSettings) -> None:
        """Read the tables, and find their columns of images, splits and groups."""
        self.index = index
        self.root = index.root
        self.settings = settings

        syntax = build_syntax(settings)
        if syntax.delimiter and len(syntax.delimiter) > 1:
            raise UserError("A table's dataset.delimiter must be one character, or its name.")
        self.rows = Rows(tables, syntax, settings.max_line_length)
        index.claim(table.path for table in self.rows.tables)
        if not self.rows.counts[0]:
            raise UserError(f"{self.rows.tables[0].path} has no rows.")

        # The columns that hold the images' bytes, as in Hugging Face's Parquet files.
        self.embedded_columns = self.rows.tables[0].embedded_columns
        # The columns that have no purpose yet, and so may hold labels.
        self.unused_columns = [
            name for name in self.rows.names if not INDEX_COLUMN_NAME.fullmatch(name)
        ]

        label_names = settings.label_column or []
        if isinstance(settings.label_column, str):
            label_names = [settings.label_column]
        self.label_columns = [self._claim_column(name, "label_column") for name in label_names]
        self.group_column = self._claim_column(settings.group_column, "group_column")
        self.split_column = self._claim_column(settings.split_column, "split_column")

        image_column = settings.image_column
        if not image_column:
            folders = self._list_image_folders(self.rows.splits[0])
            image_column = table_images.find_image_column(
                index, self.rows, self.unused_columns, folders, settings
            )
        self.image_column = self._claim_column(image_column, "image_column")
        self.id_column = next(filter(ID_COLUMN.fullmatch, self.unused_columns), self.image_column)

    def read_predefined_splits(self, is_lenient: bool) -> np.ndarray:
        """Return each row's split from its table's name and the split column, or None.

        This detects `split_column` if it is not set, and raises an error for a row of totals.
        """
        self._check_no_summary_rows()
        if not self.split_column:
            detected_column = find_split_column(self.rows, self.unused_columns)
            self.split_column = self._claim_column(detected_column, "split_column")
        return read_table_splits(self.rows, self.split_column or None, is_lenient)

    def list_rows(self, splits: np.ndarray, row_indices: np.ndarray) -> Listing:
        """List these rows with their images and groups, but no labels. `splits` covers all rows."""
        rows = self.rows
        table_names = format_list(
            [to_relative_path(table.path, self.root) for table in rows.tables]
        )
        examples = Examples(
            root=self.root,
            layout=f"the table(s) {table_names}.\nColumns: images from {self.image_column}",
            names=to_object_array([]),
            files=(),
            ids=rows.get_column(self.id_column)[row_indices],
            locations=(rows.locations[0][row_indices], rows.locations[1][row_indices]),
            table_conventions={"image_column": self.image_column, "id_column": self.id_column},
        )

        row_splits = splits[row_indices]
        if self.image_column in self.embedded_columns:
            examples = self._add_embedded_images(examples, row_indices, row_splits)
        else:
            examples = self._add_image_files(examples, row_indices, row_splits)

        if self.group_column:
            groups, group_indices = rows.find_distinct_cells(self.group_column, row_indices)
            examples = replace(examples, groups=to_object_array(groups)[group_indices])
        examples = examples.with_columns(path=to_utf8_column(examples.names))
        return Listing(examples, annotated_splits=row_splits)

    def list_all_images(self) -> Examples:
        """List every row of the tables with its image, for `predict`."""
        return self.list_rows(self.rows.splits, np.arange(len(self.rows))).examples

    def _add_image_files(
        self, examples: Examples, row_indices: np.ndarray, splits: np.ndarray
    ) -> Examples:
        """Return the examples with the name and path of each row's image file.

        The images' folder is found separately for each split and for each folder of tables.
        """
        rows = self.rows
        names = np.empty(len(row_indices), object)
        # The paths share the names' array, to save memory, until an image is outside the root.
        files = names

        table_folders = [table.path.parent for table in rows.tables]
        for split, table_folder in product(dict.fromkeys(splits), dict.fromkeys(table_folders)):
            is_table_in_folder = np.array([folder == table_folder for folder in table_folders])
            is_selected = (splits == split) & is_table_in_folder[rows.table_indices[row_indices]]
            if not is_selected.any():
                continue

            selected_rows = row_indices[is_selected]
            folder = self._find_image_folder(selected_rows, split, table_folder)
            # Names are those that image_folder would give, and do not change if the data moves.
            base = self.root if folder.is_relative_to(self.root) else folder
            cells = remove_path_prefix(
                rows.get_column(self.image_column)[selected_rows], self.settings
            )
            on_error = rows.make_error_reporter(selected_rows)
            names[is_selected] = self.index.lookup.resolve_names(folder, cells, base, on_error)

            if base != self.root or files is not names:
                files = files.copy()
                files[is_selected] = [
                    to_relative_path(base / name, self.root) for name in names[is_selected]
                ]
        return replace(examples, names=names, files=(files,))

    def _find_image_folder(
        self, row_indices: np.ndarray, split: str | None, table_folder: Path
    ) -> Path:
        """Return the folder that holds these rows' images.

        The table's own folder is preferred, because each folder may have a table and a 0.jpg.
        """
        names = table_images.sample_names(self.rows, self.image_column, row_indices, self.settings)
        folders = self._list_image_folders(split)
        if len(folders) > 1 and self.root in table_folder.parents:
            nearby_folders = [
                folder
                for folder in table_images.list_nearby_folders(self.index, table_folder)
                if table_images.has_most_images(self.index, folder, names)
            ]
            if nearby_folders:
                folders = nearby_folders
        return table_images.find_image_folder(self.index, names, split or "train", folders)

    def _add_embedded_images(
        self, examples: Examples, row_indices: np.ndarray, splits: np.ndarray
    ) -> Examples:
        """Return the examples with each row's image as a record in its Parquet file."""
        from pipelines.io.parquet import open_embedded_images

        rows = self.rows
        table_paths = [table.path for table in rows.tables]
        table_indices = rows.table_indices[row_indices]
        records = rows.locations[1][row_indices] - 1  # Row numbers count from 1.
        max_bytes = self.settings.max_record_bytes
        shards = {
            table_index: open_embedded_images(
                table_paths[table_index], self.image_column, max_bytes
            )
            for table_index in set(table_indices)
        }

        cells = rows.get_column(self.image_column)[row_indices]
        names = to_object_array(
            [
                cell or f"{table_paths[table_index].name}#{record}"
                for cell, table_index, record in zip(cells, table_indices, records, strict=True)
            ]
        )
        table_files = [to_relative_path(path, self.root) for path in table_paths]
        files = to_object_array(table_files)[table_indices]
        for row, (table_index, record) in enumerate(zip(table_indices, records, strict=True)):
            if shards[table_index].is_empty(record):  # The row has only the name of an image file.
                folder = self._list_image_folders(splits[row])[0]
                files[row] = to_relative_path(folder / names[row], self.root)
                records[row] = -1

        return replace(
            examples,
            names=names,
            files=(files,),
            records=records,
            containers={table_files[table_index]: shard for table_index, shard in shards.items()},
            image_key=self.image_column,
        )

    def _check_no_summary_rows(self) -> None:
        """Raise an error for a row of totals at a table's end, which could pass for labels."""
        if self.image_column in self.embedded_columns:
            return

        rows = self.rows
        table_ends = np.cumsum(rows.counts)
        last_rows = np.unique((table_ends[:, None] - np.arange(1, NUM_SUMMARY_ROWS + 1)).clip(0))
        image_cells = rows.get_column(self.image_column)[last_rows]
        first_cells = rows.get_column(rows.names[0])[last_rows]
        for row, image, first_cell in zip(last_rows, image_cells, first_cells, strict=True):
            title = image or first_cell
            if not SUMMARY_ROW_LABEL.fullmatch(title):
                continue
            # An image may really be called "total".
            folders = self._list_image_folders(rows.splits[row])
            if not any(self.index.lookup.is_in_folder(folder, image) for folder in folders):
                raise rows.make_error(row, describe_summary_row(title))

    def _list_image_folders(self, split: str | None) -> list[Path]:
        """Return the folders that may hold a split's images: dataset.image_root, or likely ones."""
        image_root = self._get_image_root(split or "train")
        if image_root:
            return [
                roots.resolve_local_folder(self.root / image_root.expanduser(), IMAGE_EXTENSIONS)
            ]

        table_folders = {
            table.path.parent for table in self.rows.tables if table.path.is_relative_to(self.root)
        }
        folders = [*table_images.list_nearby_folders(self.index, self.root), *sorted(table_folders)]
        return list(dict.fromkeys(folders))

    def _get_image_root(self, split: str) -> Path | None:
        """Return a split's dataset.image_root, which may be one path, a list or a dict by split."""
        image_root = self.settings.image_root
        if isinstance(image_root, list):
            return dict(zip(SPLITS, image_root, strict=False)).get(split)
        if isinstance(image_root, dict):
            return cast(dict[str, Path], image_root).get(split)
        return image_root

    def _claim_column(self, name: str | None, setting: str) -> str:
        """Mark the column that a setting names as used, and return its exact name or ""."""
        if not name:
            return ""
        column = self.rows.resolve_column(name, setting)
        self.unused_columns = [
            other_column for other_column in self.unused_columns if other_column != column
        ]
        return column
