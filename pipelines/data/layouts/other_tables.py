"""Tables beside those that were read, with labels for further images."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pipelines.core.errors import UserError, collecting
from pipelines.core.names import split_in
from pipelines.data.examples import Examples, relative
from pipelines.data.index import FileIndex
from pipelines.data.layouts.rows import TABLE_ENDINGS, Rows
from pipelines.data.splits.folders import split_in_path
from pipelines.io.cells import Syntax

LONGEST_LINE = 1 << 28  # A whole slide's mask is one cell.
NAMES_TRIED = 20
FOLDERS_TRIED = 20


def account_for_other_tables(
    index: FileIndex,
    rows: Rows,
    columns: Sequence[str],
    examples: Examples,
    chosen_by: str | None,
    remedy: str,
) -> None:
    """Stop at an unread table that has the same columns, and labels other training images.

    `columns` are that of the images and then those of the labels. `chosen_by` is the setting with
    which the user named the tables, if there is one.
    """
    folders = {table.path.parent for table in rows.tables if table.path.is_relative_to(index.root)}
    paths = [path for folder in sorted(folders) for path in index.other_files(folder)]
    for path in paths:
        is_table = path.suffix.lower() in TABLE_ENDINGS and "submission" not in path.name.lower()
        if not is_table or index.is_claimed(path):
            continue
        name = relative(path, index.root)
        if chosen_by:
            index.leftovers.count("table(s)", f"by {chosen_by}", name)
        elif image := _first_new_image(index, path, rows, columns, examples):
            cause = f"this table is not read, and it labels images that no other does, as {image}."
            index.leftovers.refuse(name, cause, path, remedy.replace("OTHER", name))
        else:
            index.leftovers.count("table(s)", "as they label no further training image", name)


def _first_new_image(
    index: FileIndex, path: Path, rows: Rows, columns: Sequence[str], examples: Examples
) -> str | None:
    with suppress(UserError), collecting():  # It may be any kind of table.
        other = Rows({None: [path]}, Syntax(), LONGEST_LINE)
        names, *labels = (other.column(other.named(name, "")).tolist() for name in columns)
        known = set(rows.column(columns[0]).tolist())
        labelled = (name for name, *cells in zip(names, *labels, strict=True) if any(cells))
        new = [name for name in labelled if name not in known][:NAMES_TRIED]
        files = examples.files[0][examples.rows_of("train")]
        parents = {
            parent for file in files[:: len(files) // 100 + 1] for parent in Path(file).parents
        }
        # A second batch often has a folder of its own.
        folders = [index.root / parent for parent in sorted(parents)[:FOLDERS_TRIED]]
        folders += [
            folder for folder in index.subfolders(index.root) if split_in(folder.name) != "test"
        ]
        for folder in folders[: 2 * FOLDERS_TRIED]:
            for name in new:
                is_there = index.lookup.is_in_folder(folder, name)
                if is_there and split_in_path(os.path.dirname(name)) != "test":
                    file = relative(folder / index.lookup.in_folder(folder, name)[0], index.root)
                    if file not in examples.files[0]:
                        return name
    return None
