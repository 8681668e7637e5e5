"""Listing images with the labels that their folders, their table or their dataset give them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipelines.core import log
from pipelines.core.names import format_list, format_tags
from pipelines.data.data import Data
from pipelines.data.index import FileIndex
from pipelines.data.labels.cells import LABEL_COLUMN_NAME, NON_LABEL_COLUMN_NAME, normalize_label
from pipelines.data.layouts.class_folders import find_folder_labels
from pipelines.data.layouts.rows import Rows
from pipelines.data.opening import list_data, open_indexes
from pipelines.data.reader import Reader
from pipelines.datasets import Dataset
from pipelines.inference.dataset_inputs import (
    choose_list_settings,
    get_band_folders,
    open_input_table,
)
from pipelines.inference.inputs import (
    is_list_file,
    list_images,
    name_rows,
    read_input_list,
    resolve_input_path,
)
from pipelines.io.decoding import File
from pipelines.io.stored import StoredImage
from pipelines.output_types.base import NamedInputs
from pipelines.runs.experiment import Experiment

NAME_COLUMN_REMEDY = "To name one, add dataset=image_table dataset.label_column=NAME."


class LabelledImages(NamedTuple):
    """The name and source of each image, and its label, which is "" if it has none."""

    inputs: NamedInputs
    labels: list[str]


def list_input(path: Path, dataset: Dataset, overrides: Sequence[str]) -> LabelledImages:
    """List what `input=` names. Labels come from class folders, or from a table's column."""
    path = resolve_input_path(path)
    table = open_input_table(dataset, overrides, path)
    if table:
        columns = table.label_columns or _guess_label_column(table.rows, table.unused_columns)
        return LabelledImages(name_rows(table.list_all_images()), _read_labels(table.rows, columns))

    if is_list_file(path):
        examples, rows = read_input_list(path, choose_list_settings(dataset, overrides))
        columns = _guess_label_column(rows, rows.names[1:])
        return LabelledImages(name_rows(examples), _read_labels(rows, columns))

    band_folders = get_band_folders(dataset)
    inputs = list_images(path, band_folders)
    labels = find_folder_labels(FileIndex(path)) if path.is_dir() and not band_folders else {}
    return LabelledImages(inputs, [labels.get(name, "") for name, _ in inputs])


def list_dataset(experiment: Experiment) -> LabelledImages:
    """List every split of the configured dataset, with each example's class or tags."""
    dataset = experiment.build_dataset()
    indexes = open_indexes(dataset, experiment.resolve_roots(dataset), experiment.loader)
    data = list_data(dataset, indexes, is_for_scoring=True).for_evaluation()
    table, schema = data.table, data.schema

    labels = [""] * len(table)
    if schema.class_field and schema.classes:
        labels = [schema.classes[label] for label in data.labels]
    elif "tags" in table.columns:
        labels = [
            format_tags(tags, schema.get_entry_names("tags")) for tags in table.columns["tags"]
        ]

    rows = list(range(len(table)))
    if table.corners is not None:  # A scene has a row for each tile, and is one image here.
        rows = np.flatnonzero((table.corners <= 0).all(axis=1)).tolist()
    names = table.columns.get("path", table.names)
    inputs: NamedInputs = [(str(names[row]), partial(_load_input_image, data, row)) for row in rows]
    return LabelledImages(inputs, [labels[row] for row in rows])


def _load_input_image(data: Data, row: int) -> File | StoredImage:
    """Return a row's image file, or its pixels if only the dataset can unpack them."""
    table = data.table
    has_own_records = table.containers and type(data.reader).load is not Reader.load
    if table.sources or has_own_records:
        return StoredImage.from_array(np.asarray(data.load(row)[data.schema.image_names[0]]))
    return data.reader.get_encoded_image(table, row)


def _guess_label_column(rows: Rows, candidates: Sequence[str]) -> list[str]:
    """Return the one candidate column that is named as a label, or the only one. Else return []."""
    headings = {name: rows.get_heading(name) for name in candidates}
    columns = [name for name in candidates if LABEL_COLUMN_NAME.fullmatch(headings[name])]
    if not columns:
        columns = [
            name for name in candidates if not NON_LABEL_COLUMN_NAME.fullmatch(headings[name])
        ]
    return columns if len(columns) == 1 else []


def _read_labels(rows: Rows, columns: Sequence[str]) -> list[str]:
    """Return each row's cells in these columns as one text."""
    if not columns:
        log.info("No column was taken for labels. %s", NAME_COLUMN_REMEDY)
        return [""] * len(rows)
    log.info("Labels are from %s.", format_list([rows.get_heading(name) for name in columns]))
    cells = zip(*(rows.get_column(name).tolist() for name in columns), strict=True)
    return [" ".join(map(normalize_label, row)).strip() for row in cells]
