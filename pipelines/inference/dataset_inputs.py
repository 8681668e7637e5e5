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


def list_dataset_images(dataset: Dataset, overrides: Sequence[str], path: Path) -> NamedInputs:
    """Return the images in a folder, those that a list or table names, or a single image file."""
    # The run's saved settings describe its own lists, so they are cleared unless overridden now.
    overridden_keys = {
        get_override_key(override).removeprefix("dataset.") for override in overrides
    }
    list_keys = {"image_root", "delimiter", "strip_prefix"}
    cleared_settings: dict[str, Any] = dict.fromkeys(list_keys - overridden_keys)

    is_table = path.suffix.lower() in TABLE_ENDINGS and not path.is_dir()
    if isinstance(dataset, TableSettings) and is_table:
        column_keys = {"label_column", "split_column", "group_column", "image_column"}
        cleared_settings |= dict.fromkeys(column_keys - overridden_keys)
        split = find_split_in_name(path.stem) or "test"
        settings = replace(dataset, **cleared_settings)
        layout = TableLayout(FileIndex(path.parent), {split: [path]}, settings)
        return name_rows(layout.list_all_images())

    list_settings = None
    if isinstance(dataset, ListSettings) and not isinstance(dataset, TableSettings):
        list_settings = replace(dataset, **cleared_settings)
    return list_images(path, get_band_folders(dataset), list_settings)


def get_band_folders(dataset: Dataset) -> list[Path]:
    """Return the folders of a dataset that has one for each band, and else an empty list."""
    if isinstance(dataset, ImageMasks) and len(dataset.image_dirs) > 1:
        return dataset.image_dirs
    return []
