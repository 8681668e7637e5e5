"""Which column of a table names the images, and which folder they lie in."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pipelines.core import UserError
from pipelines.core.names import split_in
from pipelines.data.index import FileIndex
from pipelines.data.layouts.lists import ListSettings, without_prefix
from pipelines.data.layouts.rows import Rows
from pipelines.io.folders import EXTENSIONS

USUAL_NAME = re.compile(
    r"(image|img|file|photo|picture|f|)[ _-]?(path|name|id|file|filename|)s?", re.I
)
CELLS_TRIED = 20
MOST_FOLDERS_TRIED = 50


def sample_names(rows: Rows, column: str, chosen: np.ndarray, settings: ListSettings) -> list[str]:
    """Return a few cells from all over these rows."""
    cells = rows.column(column)[chosen[:: max(1, len(chosen) // CELLS_TRIED)]]
    return list(without_prefix(cells, settings))


def holds_most(index: FileIndex, folder: Path, names: Sequence[str]) -> bool:
    """Return whether half or more of the names are files in the folder."""
    present = sum(index.lookup.is_in_folder(folder, name) for name in names)
    return 2 * present >= max(len(names), 1)


def folders_in(index: FileIndex, top: Path) -> list[Path]:
    """Return a folder, and those up to two levels below it unless they are very many."""
    folders, level = [top], [top]
    for _ in range(2):
        level = [inner for folder in level for inner in index.subfolders(folder)]
        if len(level) > MOST_FOLDERS_TRIED:
            break
        folders += level
    return folders


def find_image_column(
    index: FileIndex,
    rows: Rows,
    candidates: list[str],
    folders: list[Path],
    settings: ListSettings,
    remedy: str = "Set dataset.image_column.",
) -> str:
    """Return the one column that is left after the strongest clues that any column has."""
    first_table = np.arange(rows.counts[0])
    cells = {name: sample_names(rows, name, first_table, settings) for name in candidates}

    def names_files(name: str) -> bool:
        is_varied = 2 * len(set(cells[name])) > len(cells[name])  # unlike classes called 0 and 1
        return is_varied and any(holds_most(index, folder, cells[name]) for folder in folders)

    clues = (
        rows.tables[0].embedded.__contains__,
        lambda name: any(cell.lower().endswith(EXTENSIONS) for cell in cells[name]),
        names_files,
        USUAL_NAME.fullmatch,
    )
    remaining = list(candidates)
    for clue in clues:
        matching = list(filter(clue, remaining))
        if len(matching) == 1:
            return matching[0]
        remaining = matching or remaining
    raise UserError(f"{rows.listing} Which names the images? {remedy}")


def find_image_folder(
    index: FileIndex, names: list[str], split: str, folders: list[Path], setting: str = "image_root"
) -> Path:
    """Return the folder that holds a split's images. The first of `folders` is above the rest."""
    if len(folders) == 1 or holds_most(index, folders[0], names):
        return folders[0]
    holders = [folder for folder in folders if holds_most(index, folder, names)]
    named = [f for f in holders if split in map(split_in, f.relative_to(folders[0]).parts)]
    best = named or holders
    if len(best) == 1:
        return best[0]
    place = f"not in {folders[0]} or a folder in it"
    if best:
        place = "in " + " and in ".join(map(str, best))
    raise UserError(f"The {split} images, such as {names[0]}, are {place}. Set dataset.{setting}.")
