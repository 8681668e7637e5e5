"""Listing inputs by a dataset's own conventions for tables, lists and folders of bands."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipelines.config.grammar import get_override_key
from pipelines.core.names import find_split_in_name
from pipelines.data.index import FileIndex
from pipelines.data.layouts.lists import ListSettings
from pipelines.data.layouts.rows import TABLE_ENDINGS
from pipelines.data.layouts.tables import TableLayout, TableSettings
from pipelines.datasets import Dataset, ImageMasks
from pipelines.inference.inputs import list_images, name_rows
from pipelines.output_types.base import NamedInputs

LIST_KEYS = {"image_root", "delimiter", "strip_prefix"}
COLUMN_KEYS = {"label_column", "split_column", "group_column", "image_column"}


def list_dataset_images(dataset: Dataset, overrides: Sequence[str], path: Path) -> NamedInputs:
    """Return the images in a folder, those that a list or table names, or a single image file."""
    table = open_input_table(dataset, overrides, path)
    if table:
        return name_rows(table.list_all_images())
    return list_images(path, get_band_folders(dataset), choose_list_settings(dataset, overrides))


def open_input_table(dataset: Dataset, overrides: Sequence[str], path: Path) -> TableLayout | None:
    """Return the table at a path, or None if it is no table or the dataset does not read tables."""
    is_table = path.suffix.lower() in TABLE_ENDINGS and not path.is_dir()
    if not (isinstance(dataset, TableSettings) and is_table):
        return None
    settings = replace(dataset, **_clear_settings(LIST_KEYS | COLUMN_KEYS, overrides))
    split = find_split_in_name(path.stem) or "test"
    return TableLayout(FileIndex(path.parent), {split: [path]}, settings)


def choose_list_settings(dataset: Dataset, overrides: Sequence[str]) -> ListSettings | None:
    """Return the settings for reading an input list, or None if the dataset reads no lists."""
    if isinstance(dataset, ListSettings) and not isinstance(dataset, TableSettings):
        return replace(dataset, **_clear_settings(LIST_KEYS, overrides))
    return None


def _clear_settings(keys: set[str], overrides: Sequence[str]) -> dict[str, Any]:
    """Return None for each key that is not overridden. Saved values describe the run's own data."""
    overridden = {get_override_key(override).removeprefix("dataset.") for override in overrides}
    return dict.fromkeys(keys - overridden)


def get_band_folders(dataset: Dataset) -> list[Path]:
    """Return the folders of a dataset that has one for each band, and else an empty list."""
    if isinstance(dataset, ImageMasks) and len(dataset.image_dirs) > 1:
        return dataset.image_dirs
    return []
