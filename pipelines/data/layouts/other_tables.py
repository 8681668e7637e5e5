"""Checks for unread tables, beside the ones that were read, that label more training images."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pipelines.core.errors import UserError, collect_errors
from pipelines.core.names import find_split_in_name
from pipelines.data.examples import Examples, to_relative_path
from pipelines.data.index import FileIndex
from pipelines.data.layouts.rows import TABLE_ENDINGS, Rows
from pipelines.data.splits.folders import detect_path_split
from pipelines.io.cells import Syntax

MAX_TABLE_LINE_LENGTH = 1 << 28  # The run lengths of a whole-slide image's mask are a single cell.
MAX_NAMES_TRIED = 20
MAX_PARENTS_TRIED = 20
MAX_FOLDERS_TRIED = 40
MAX_SAMPLED_FILES = 100


def account_for_other_tables(
    index: FileIndex,
    rows: Rows,
    columns: Sequence[str],
    examples: Examples,
    table_setting: str | None,
    remedy: str,
) -> None:
    """Report an error for each unread table with the same columns that labels new training images.

    Other unread tables are only counted in the log. `columns` are the image column and then the
    label columns. `table_setting` is the setting with which the user named the tables, if any.
    In `remedy`, the word OTHER is replaced with the unread table's path.
    """
    folders = {table.path.parent for table in rows.tables if table.path.is_relative_to(index.root)}
    paths = [path for folder in sorted(folders) for path in index.list_other_files(folder)]
    for path in paths:
        is_table = path.suffix.lower() in TABLE_ENDINGS and "submission" not in path.name.lower()
        if not is_table or index.is_claimed(path):
            continue

        name = to_relative_path(path, index.root)
        if table_setting:
            index.leftovers.count_left_out("table(s)", f"by {table_setting}", name)
            continue

        image = _find_new_image(index, path, rows, columns, examples)
        if image:
            cause = (
                "this table is not read, and it labels images that no other table does, "
                f"such as {image}."
            )
            index.leftovers.reject_unread(name, cause, path, remedy.replace("OTHER", name))
        else:
            index.leftovers.count_left_out(
                "table(s)", "as they label no further training image", name
            )


def _find_new_image(
    index: FileIndex, path: Path, rows: Rows, columns: Sequence[str], examples: Examples
) -> str | None:
    """Return an existing image outside test that only the table at `path` labels, or None."""
    # The table may be of any kind, so an error only means that it labels nothing.
    with suppress(UserError), collect_errors():
        names = _read_new_names(path, rows, columns)
        for folder in _list_likely_image_folders(index, examples):
            for name in names:
                if not index.lookup.is_in_folder(folder, name):
                    continue
                if detect_path_split(os.path.dirname(name)) == "test":
                    continue
                file = to_relative_path(
                    folder / index.lookup.resolve_name(folder, name)[0], index.root
                )
                if file not in examples.files[0]:
                    return name
    return None


def _read_new_names(path: Path, rows: Rows, columns: Sequence[str]) -> list[str]:
    """Return the first few image names that have a label in a table and are not in `rows`.

    Raise a `UserError` if the table lacks one of the columns.
    """
    unread_rows = Rows({None: [path]}, Syntax(), MAX_TABLE_LINE_LENGTH)
    names, *label_columns = [
        unread_rows.get_column(unread_rows.resolve_column(column, "")).tolist()
        for column in columns
    ]
    known_names = set(rows.get_column(columns[0]).tolist())
    new_names = [
        name
        for name, *labels in zip(names, *label_columns, strict=True)
        if any(labels) and name not in known_names
    ]
    return new_names[:MAX_NAMES_TRIED]


def _list_likely_image_folders(index: FileIndex, examples: Examples) -> list[Path]:
    """Return the folders that may hold more training images, starting with train's own."""
    train_files = examples.files[0][examples.find_rows("train")]
    sampled_files = train_files[:: len(train_files) // MAX_SAMPLED_FILES + 1]
    parents = {parent for file in sampled_files for parent in Path(file).parents}
    folders = [index.root / parent for parent in sorted(parents)[:MAX_PARENTS_TRIED]]

    # Images that were collected later often have a folder of their own.
    for folder in index.list_subfolders(index.root):
        if find_split_in_name(folder.name) != "test":
            folders.append(folder)
    return folders[:MAX_FOLDERS_TRIED]
