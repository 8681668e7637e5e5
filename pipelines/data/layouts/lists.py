"""Lists: text files in which each line starts with the path of an image."""

import glob
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt

from pipelines.core import DataError, UserError, report
from pipelines.core.names import SPLITS, closest_named, some, split_named
from pipelines.data.examples import Examples, relative, texts
from pipelines.data.index import FileIndex
from pipelines.data.layouts.rows import Rows, TablesBySplit
from pipelines.data.settings import DatasetSettings
from pipelines.data.splits.stated import Listing, find_split_column, stated_by_tables
from pipelines.io import roots
from pipelines.io.cells import Syntax
from pipelines.io.folders import EXTENSIONS, one_level_down
from pipelines.io.tables import Table
from pipelines.io.text import MAX_LINE_LENGTH

Lists = str | list[str] | None
NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True, kw_only=True)
class ListSettings(DatasetSettings):
    """What lists and tables share. conf/dataset/_lists.yaml explains the settings."""

    train_list: Lists = None
    val_list: Lists = None
    test_list: Lists = None
    image_root: Any = None
    strip_prefix: str | None = None
    delimiter: Annotated[str, Field(min_length=1)] | None = None
    max_line_length: PositiveInt = MAX_LINE_LENGTH


def syntax_of(settings: ListSettings) -> Syntax:
    return Syntax(delimiter=NAMED_DELIMITERS.get(settings.delimiter or "", settings.delimiter))


def without_prefix(names: Sequence[str] | np.ndarray, settings: ListSettings) -> np.ndarray:
    """Cut dataset.strip_prefix from the front of each name."""
    if not settings.strip_prefix:
        return names if isinstance(names, np.ndarray) else texts(names)
    prefix = settings.strip_prefix.replace("\\", "/").rstrip("/") + "/"
    return texts([name.replace("\\", "/").removeprefix(prefix) for name in names])


def named_lists(root: Path, settings: ListSettings) -> dict[str, list[Path]]:
    """Return the files that dataset.train_list and the like name, for the splits that have one."""
    lists = {}
    for split in SPLITS:
        setting = getattr(settings, f"{split}_list")
        if setting is not None:
            names = [setting] if isinstance(setting, str) else setting
            lists[split] = [path for name in names for path in _expand(root, name)]
    return lists


def find_lists(
    index: FileIndex, settings: ListSettings, endings: tuple[str, ...] = (".txt",)
) -> TablesBySplit:
    """Return each split's lists. A usual name is the split's name and then one of the endings."""
    named = named_lists(index.root, settings)
    free = [path for path in index.other_files(index.root) if path not in named.get("train", [])]
    lists: dict[str | None, list[Path]] = {
        split: named[split] if split in named else _usual_list(free, split, endings)
        for split in SPLITS
    }
    if not lists["train"]:
        usual = f"train{endings[0]}"
        raise UserError(
            f"{index.root} has no {usual}. Mend dataset.root, or set dataset.train_list."
            + one_level_down(index.root, usual)
        )
    return lists


def read_lists(
    index: FileIndex,
    lists: TablesBySplit,
    settings: ListSettings,
    check_header: Callable[[list[str]], None] = lambda header: None,
    paths: int = 1,
    ends_with_a_name: bool = False,
    is_lenient: bool = False,
) -> tuple[Listing, Rows]:
    """Return a row for each line with its first `paths` files, and all the lines' cells."""
    root, lookup = index.root, index.lookup
    files = [path for split_lists in lists.values() for path in split_lists]
    index.claim(files)
    image_root = roots.local_folder(root / (settings.image_root or "."), EXTENSIONS)
    # Without dataset.image_root, a list's paths may also start at its own folder.
    list_folders = [image_root if settings.image_root else path.parent for path in files]

    def exists(cell: str) -> bool:
        [name] = without_prefix([cell.strip("\"'")], settings)
        return any(lookup.is_in_folder(folder, name) for folder in {image_root, *list_folders})

    syntax = replace(
        syntax_of(settings), paths=paths, exists=exists, ends_with_a_name=ends_with_a_name
    )
    rows = Rows(lists, syntax, settings.max_line_length)
    for table in rows.tables:
        try:
            if table.header:
                check_header(table.header)
        except DataError as error:
            report(error.at(f"{table.path}, line {table.header_row}"))
    columns = (rows.column(f"column_{position + 1}") for position in range(paths))
    written = [texts([cell.replace("\\", "/") for cell in column]) for column in columns]
    names = [without_prefix(column, settings) for column in written]
    folders = [image_root] * len(files)
    for number, first_row in zip(*np.unique(rows.owners, return_index=True), strict=True):
        name, beside = names[0][first_row], list_folders[number]
        if lookup.is_in_folder(beside, name) and not lookup.is_in_folder(image_root, name):
            folders[number] = beside
    located = tuple(_locate(index, rows, column, folders) for column in names)
    if set(folders) != {image_root}:  # Each list may have a 0.jpg of its own.
        written[0] = names[0] = located[0]
    examples = Examples(
        root=root,
        layout=f"the list(s) {some([_describe(table, root) for table in rows.tables])}",
        names=written[0],  # These keep any prefix, so that stripping it keeps the held-out part.
        files=located,
        columns={"path": names[0]},
        places=rows.places,
    )
    stated = stated_by_tables(rows, find_split_column(rows, rows.names[paths:]), is_lenient)
    return Listing(examples, stated=stated), rows


def _expand(root: Path, name: str) -> list[Path]:
    path = root / Path(name).expanduser()
    pattern = glob.escape(str(path)).replace("[*]", "*")
    matches = sorted(glob.glob(pattern, recursive=True)) if "*" in name else []
    return list(map(Path, matches)) or [path]


def _usual_list(files: list[Path], split: str, endings: tuple[str, ...]) -> list[Path]:
    for ending in endings:
        stems = {p: p.name[: -len(ending)] for p in files if p.name.lower().endswith(ending)}
        if matching := {path: stem for path, stem in stems.items() if split_named(stem) == split}:
            return closest_named(matching, split, f"Choose with dataset.{split}_list.")
    return []


def _locate(index: FileIndex, rows: Rows, names: np.ndarray, folders: list[Path]) -> np.ndarray:
    """Return the path of each name, which starts at the folder of its list."""
    parts = []
    for folder, end, count in zip(folders, np.cumsum(rows.counts), rows.counts, strict=True):
        own_rows = np.arange(end - count, end)
        report_doubt = rows.reporter(own_rows)
        own_names = names if count == len(names) else names[own_rows]
        parts.append(index.lookup.all_in_folder(folder, own_names, index.root, report_doubt))
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _describe(table: Table, root: Path) -> str:
    header = f" (headed by line {table.header_row})" if table.header_row else ""
    return relative(table.path, root) + header
