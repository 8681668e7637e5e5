"""The layout of lists: text files in which each line starts with the path of an image."""

import glob
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt

from pipelines.core import DataError, UserError, report
from pipelines.core.names import SPLITS, choose_path_for_split, format_list, parse_split_name
from pipelines.data.examples import Examples, to_object_array, to_relative_path
from pipelines.data.index import FileIndex
from pipelines.data.layouts.rows import Rows, TablesBySplit
from pipelines.data.settings import DatasetSettings
from pipelines.data.splits.predefined import Listing, find_split_column, read_table_splits
from pipelines.io import roots
from pipelines.io.cells import Syntax
from pipelines.io.folders import IMAGE_EXTENSIONS, suggest_subfolders
from pipelines.io.tables import Table
from pipelines.io.text import MAX_LINE_LENGTH

Lists = str | list[str] | None  # one or several file names, each of which may contain *
NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True, kw_only=True)
class ListSettings(DatasetSettings):
    """The settings of datasets that are read from lists or tables.

    conf/dataset/_lists.yaml explains them.
    """

    train_list: Lists = None
    val_list: Lists = None
    test_list: Lists = None
    image_root: Any = None
    strip_prefix: str | None = None
    delimiter: Annotated[str, Field(min_length=1)] | None = None
    max_line_length: PositiveInt = MAX_LINE_LENGTH


def build_syntax(settings: ListSettings) -> Syntax:
    """Return the syntax for parsing lines with dataset.delimiter, which may be a name like tab."""
    return Syntax(delimiter=NAMED_DELIMITERS.get(settings.delimiter or "", settings.delimiter))


def remove_path_prefix(names: Sequence[str] | np.ndarray, settings: ListSettings) -> np.ndarray:
    """Return the names as an array, with dataset.strip_prefix removed from the front of each."""
    if not settings.strip_prefix:
        return names if isinstance(names, np.ndarray) else to_object_array(names)
    prefix = settings.strip_prefix.replace("\\", "/").rstrip("/") + "/"
    return to_object_array([name.replace("\\", "/").removeprefix(prefix) for name in names])


def find_configured_lists(root: Path, settings: ListSettings) -> dict[str, list[Path]]:
    """Return the files that dataset.train_list, val_list and test_list name, for those set."""
    lists = {}
    for split in SPLITS:
        setting = getattr(settings, f"{split}_list")
        if setting is not None:
            names = [setting] if isinstance(setting, str) else setting
            lists[split] = [path for name in names for path in _expand_pattern(root, name)]
    return lists


def find_lists(
    index: FileIndex, settings: ListSettings, endings: tuple[str, ...] = (".txt",)
) -> TablesBySplit:
    """Return each split's list files. Raise an error if train has none.

    A split with no setting uses the file in the root that has its name and one of the `endings`.
    """
    configured = find_configured_lists(index.root, settings)
    train_lists = configured.get("train", [])
    candidates = [path for path in index.list_other_files(index.root) if path not in train_lists]

    lists: dict[str | None, list[Path]] = {}
    for split in SPLITS:
        if split in configured:
            lists[split] = configured[split]
        else:
            lists[split] = _find_default_list(candidates, split, endings)

    if not lists["train"]:
        default_name = f"train{endings[0]}"
        hint = suggest_subfolders(index.root, default_name)
        raise UserError(
            f"{index.root} has no {default_name}. Correct dataset.root, or set "
            f"dataset.train_list.{hint}"
        )
    return lists


def read_lists(
    index: FileIndex,
    lists: TablesBySplit,
    settings: ListSettings,
    check_header: Callable[[list[str]], None] = lambda header: None,
    num_paths: int = 1,
    ends_with_a_name: bool = False,
    is_lenient: bool = False,
) -> tuple[Listing, Rows]:
    """Read list files, and return a listing with a row for each line, and all the lines' cells.

    Each line starts with `num_paths` file paths. `check_header` may reject a list's header with a
    `DataError`. `ends_with_a_name` means that spaces in the last cell may be part of it. With
    `is_lenient`, a split column in which some cell names no split is ignored.
    """
    list_files = [path for split_lists in lists.values() for path in split_lists]
    index.claim(list_files)
    image_root = roots.resolve_local_folder(
        index.root / (settings.image_root or "."), IMAGE_EXTENSIONS
    )
    # Without dataset.image_root, a list's paths may also be relative to the list's own folder.
    list_folders = [image_root if settings.image_root else path.parent for path in list_files]

    def is_existing_image(cell: str) -> bool:
        """Return whether a list's cell names an existing image file."""
        [name] = remove_path_prefix([cell.strip("\"'")], settings)
        return any(
            index.lookup.is_in_folder(folder, name) for folder in {image_root, *list_folders}
        )

    syntax = replace(
        build_syntax(settings),
        path_count=num_paths,
        file_exists=is_existing_image,
        ends_with_a_name=ends_with_a_name,
    )
    rows = Rows(lists, syntax, settings.max_line_length)
    _check_headers(rows, check_header)

    raw_columns = [
        to_object_array(
            [cell.replace("\\", "/") for cell in rows.get_column(f"column_{position + 1}")]
        )
        for position in range(num_paths)
    ]
    path_columns = [remove_path_prefix(column, settings) for column in raw_columns]
    base_folders = _choose_base_folders(index, rows, path_columns[0], image_root, list_folders)
    files = tuple(_resolve_paths(index, rows, column, base_folders) for column in path_columns)

    if set(base_folders) == {image_root}:
        # Names keep any prefix, so that setting dataset.strip_prefix keeps the held-out part.
        names = raw_columns[0]
        displayed_paths = path_columns[0]
    else:
        # Each list's folder may have its own 0.jpg, so names must include the folder.
        names = displayed_paths = files[0]

    descriptions = [_describe_list(table, index.root) for table in rows.tables]
    examples = Examples(
        root=index.root,
        layout=f"the list(s) {format_list(descriptions)}",
        names=names,
        files=files,
        columns={"path": displayed_paths},
        locations=rows.locations,
    )
    split_column = find_split_column(rows, rows.names[num_paths:])
    splits = read_table_splits(rows, split_column, is_lenient)
    return Listing(examples, annotated_splits=splits), rows


def _check_headers(rows: Rows, check_header: Callable[[list[str]], None]) -> None:
    """Call `check_header` on each list's header, and report its error with the file and line."""
    for table in rows.tables:
        if not table.header:
            continue
        try:
            check_header(table.header)
        except DataError as error:
            report(error.with_location(f"{table.path}, line {table.header_row}"))


def _choose_base_folders(
    index: FileIndex, rows: Rows, names: np.ndarray, image_root: Path, list_folders: list[Path]
) -> list[Path]:
    """Return the folder that each list's paths are relative to.

    That is `image_root`, unless the list's first image exists only in the list's own folder.
    """
    base_folders = [image_root] * len(list_folders)
    list_indices, first_rows = np.unique(rows.table_indices, return_index=True)
    for list_index, first_row in zip(list_indices, first_rows, strict=True):
        name = names[first_row]
        list_folder = list_folders[list_index]
        is_beside_list = index.lookup.is_in_folder(list_folder, name)
        if is_beside_list and not index.lookup.is_in_folder(image_root, name):
            base_folders[list_index] = list_folder
    return base_folders


def _expand_pattern(root: Path, name: str) -> list[Path]:
    """Return the files that match a name with *, or else the name's own path under the root."""
    path = root / Path(name).expanduser()
    if "*" in name:
        pattern = glob.escape(str(path)).replace("[*]", "*")  # Only * is a wildcard.
        matches = sorted(glob.glob(pattern, recursive=True))
        if matches:
            return [Path(match) for match in matches]
    return [path]


def _find_default_list(files: list[Path], split: str, endings: tuple[str, ...]) -> list[Path]:
    """Return the one file that is named after a split, or none. Earlier endings are preferred."""
    for ending in endings:
        stems = {}
        for path in files:
            stem = path.name[: -len(ending)]
            if path.name.lower().endswith(ending) and parse_split_name(stem) == split:
                stems[path] = stem
        if stems:
            return choose_path_for_split(stems, split, f"Choose with dataset.{split}_list.")
    return []


def _resolve_paths(
    index: FileIndex, rows: Rows, names: np.ndarray, base_folders: list[Path]
) -> np.ndarray:
    """Return the path for each row's name, which is relative to the base folder of its list."""
    paths_by_list = []
    for folder, end, count in zip(base_folders, np.cumsum(rows.counts), rows.counts, strict=True):
        list_rows = np.arange(end - count, end)
        # A single list may have millions of rows, so it is not copied.
        list_names = names if count == len(names) else names[list_rows]
        on_error = rows.make_error_reporter(list_rows)
        paths_by_list.append(index.lookup.resolve_names(folder, list_names, index.root, on_error))
    return paths_by_list[0] if len(paths_by_list) == 1 else np.concatenate(paths_by_list)


def _describe_list(table: Table, root: Path) -> str:
    """Return a list's path for the log, with the line of its header if it has one."""
    path = to_relative_path(table.path, root)
    if table.header_row:
        return f"{path} (header on line {table.header_row})"
    return path
