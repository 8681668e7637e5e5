"""Adding the labels in a list's or a table's columns to its examples."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pipelines.core import UserError
from pipelines.data.examples import Examples
from pipelines.data.labels import cells, repeats
from pipelines.data.labels.classes import merge_similar_classes
from pipelines.data.layouts.lists import NAMED_DELIMITERS
from pipelines.data.layouts.rows import Rows
from pipelines.data.settings import DatasetSettings
from pipelines.data.splits.predefined import SplitRows

# A column that says whether the tag in its row is present or absent.
PRESENCE_COLUMN = re.compile(r"confidence|(is_)?(present|positive)|value", re.I)


@dataclass(frozen=True, kw_only=True)
class LabelSettings(DatasetSettings):
    """The settings that say how the label cells of a list or a table are read."""

    tag_separator: str | None = None
    mixed_labels: bool = False
    repeated_images: Literal["keep"] | None = None


def add_labels(
    split_rows: SplitRows,
    rows: Rows,
    columns: list[str],
    field: cells.LabelField,
    settings: LabelSettings,
) -> Examples:
    """Return the examples with `field` parsed from these columns of the rows.

    Similar class names are checked or merged, and so are several rows for the same image.
    """
    examples, row_indices = split_rows
    first_rows = _find_first_rows(examples, settings)
    has_row_per_tag = False
    if first_rows is not None:
        _, positions = rows.find_distinct_cells(columns[0], row_indices)
        has_row_per_tag = bool((positions != positions[first_rows]).any())
    if has_row_per_tag and field == "tags":
        _reject_negative_tags(rows, columns, row_indices)

    separator = NAMED_DELIMITERS.get(settings.tag_separator or "", settings.tag_separator)
    options = cells.LabelOptions(separator, settings.mixed_labels, has_row_per_tag)
    labels, names = cells.PARSERS[field](rows, columns, row_indices, options)

    conventions = examples.table_conventions | {"labels": columns}
    if field == "tags":
        tag_cells, _ = rows.find_distinct_cells(columns[0], row_indices)
        conventions["tag_separator"] = cells.choose_tag_separator(tag_cells, options)
    examples = examples.with_columns(**{field: labels})
    examples = replace(examples, classes={field: names}, table_conventions=conventions)

    if field == "label":
        is_readable = labels != cells.UNREADABLE_LABEL
        if not is_readable.all():
            examples = examples.take(np.flatnonzero(is_readable))
            first_rows = _find_first_rows(examples, settings)

    are_names_declared = len(columns) > 1 or columns[0] in rows.tables[0].class_names
    if field != "value" and not are_names_declared:
        examples = merge_similar_classes(examples, field, settings.similar_classes)
    return repeats.resolve_repeated_images(examples, field, first_rows)


def _find_first_rows(examples: Examples, settings: LabelSettings) -> np.ndarray | None:
    """Return the first row with each row's image, or None if each row is its own example."""
    if settings.repeated_images:
        return None
    return repeats.find_first_rows(examples)


def _reject_negative_tags(rows: Rows, columns: list[str], row_indices: np.ndarray) -> None:
    """Raise a `UserError` if a column marks some rows' tags as absent from the image.

    Open Images has such rows, with a Confidence of 0.
    """
    for name in rows.names:
        if name not in columns and PRESENCE_COLUMN.fullmatch(name):
            presence_cells, _ = rows.find_distinct_cells(name, row_indices)
            flags = {cell.lower().removesuffix(".0") for cell in presence_cells}
            if flags & cells.FALSE_WORDS:
                raise UserError(
                    f"In some rows, {name} says that the image lacks the tag. Delete those rows."
                )
