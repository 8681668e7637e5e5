"""Detects which column of a table names the images, and which folder holds them."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pipelines.core import UserError
from pipelines.core.names import find_split_in_name
from pipelines.data.index import FileIndex
from pipelines.data.layouts.lists import ListSettings, remove_path_prefix
from pipelines.data.layouts.rows import Rows
from pipelines.io.folders import IMAGE_EXTENSIONS

IMAGE_COLUMN_NAME = re.compile(
    r"(image|img|file|photo|picture|f|)[ _-]?(path|name|id|file|filename|)s?", re.I
)
NUM_SAMPLED_CELLS = 20
MAX_FOLDER_DEPTH = 2
MAX_FOLDERS_PER_LEVEL = 50


def sample_names(
    rows: Rows, column: str, row_indices: np.ndarray, settings: ListSettings
) -> list[str]:
    """Return a few evenly spaced cells of a column in these rows, without dataset.strip_prefix."""
    step = max(1, len(row_indices) // NUM_SAMPLED_CELLS)
    cells = rows.get_column(column)[row_indices[::step]]
    return list(remove_path_prefix(cells, settings))


def has_most_images(index: FileIndex, folder: Path, names: Sequence[str]) -> bool:
    """Return whether at least half of these image names, and at least one, are in the folder."""
    present_count = sum(index.lookup.is_in_folder(folder, name) for name in names)
    return 2 * present_count >= max(len(names), 1)


def list_nearby_folders(index: FileIndex, top_folder: Path) -> list[Path]:
    """Return a folder and its subfolders down to two levels, stopping at a level with very many."""
    folders = [top_folder]
    level = [top_folder]
    for _ in range(MAX_FOLDER_DEPTH):
        level = [subfolder for folder in level for subfolder in index.list_subfolders(folder)]
        if len(level) > MAX_FOLDERS_PER_LEVEL:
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
    """Return the candidate column that names the images. Raise an error if that is ambiguous.

    Tests are applied from the strongest to the weakest, until exactly one column passes.
    """
    first_table_rows = np.arange(rows.counts[0])
    samples = {name: sample_names(rows, name, first_table_rows, settings) for name in candidates}

    def has_embedded_images(column: str) -> bool:
        """Return whether a column holds image bytes, as in Parquet."""
        return column in rows.tables[0].embedded_columns

    def has_image_extensions(column: str) -> bool:
        """Return whether any sampled cell of a column ends in an image extension."""
        return any(cell.lower().endswith(IMAGE_EXTENSIONS) for cell in samples[column])

    def has_existing_files(column: str) -> bool:
        """Return whether a column's cells are varied, and most of them name image files."""
        cells = samples[column]
        # Classes called 0 and 1 repeat, and must not be mistaken for the files 0.jpg and 1.jpg.
        is_varied = 2 * len(set(cells)) > len(cells)
        return is_varied and any(has_most_images(index, folder, cells) for folder in folders)

    def has_typical_name(column: str) -> bool:
        """Return whether a column has a usual name for images, such as `filename`."""
        return IMAGE_COLUMN_NAME.fullmatch(column) is not None

    tests: list[Callable[[str], bool]] = [
        has_embedded_images,
        has_image_extensions,
        has_existing_files,
        has_typical_name,
    ]
    remaining = candidates
    for test in tests:
        passing = [column for column in remaining if test(column)]
        if len(passing) == 1:
            return passing[0]
        if passing:
            remaining = passing
    raise UserError(f"{rows.columns_description} Which names the images? {remedy}")


def find_image_folder(
    index: FileIndex, names: list[str], split: str, folders: list[Path], setting: str = "image_root"
) -> Path:
    """Return which of `folders` holds a split's images, given a sample of their names.

    The first folder contains the others, and is preferred. Next is a folder named after the split.
    If there is none, or a tie, an error tells the user to set `setting`.
    """
    top_folder = folders[0]
    if len(folders) == 1 or has_most_images(index, top_folder, names):
        return top_folder

    candidates = [folder for folder in folders if has_most_images(index, folder, names)]
    named_after_split = [
        folder
        for folder in candidates
        if any(find_split_in_name(part) == split for part in folder.relative_to(top_folder).parts)
    ]
    if named_after_split:
        candidates = named_after_split
    if len(candidates) == 1:
        return candidates[0]

    if candidates:
        location = " and ".join(f"in {folder}" for folder in candidates)
    else:
        location = f"not in {top_folder} or a folder in it"
    raise UserError(
        f"The {split} images, such as {names[0]}, are {location}. Set dataset.{setting}."
    )
